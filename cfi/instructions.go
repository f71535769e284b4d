package cfi

import (
	"errors"
	"fmt"
	"math"
	"math/bits"
)

// The DW_CFA opcodes. The first three carry an operand in their low six bits.
const (
	opAdvanceLoc = 0x40
	opOffset     = 0x80
	opRestore    = 0xc0

	opNop                 = 0x00
	opSetLoc              = 0x01
	opAdvanceLoc1         = 0x02
	opAdvanceLoc2         = 0x03
	opAdvanceLoc4         = 0x04
	opOffsetExtended      = 0x05
	opRestoreExtended     = 0x06
	opUndefined           = 0x07
	opSameValue           = 0x08
	opRegister            = 0x09
	opRememberState       = 0x0a
	opRestoreState        = 0x0b
	opDefCFA              = 0x0c
	opDefCFARegister      = 0x0d
	opDefCFAOffset        = 0x0e
	opDefCFAExpression    = 0x0f
	opExpression          = 0x10
	opOffsetExtendedSF    = 0x11
	opDefCFASF            = 0x12
	opDefCFAOffsetSF      = 0x13
	opValOffset           = 0x14
	opValOffsetSF         = 0x15
	opValExpression       = 0x16
	opMIPSAdvanceLoc8     = 0x1d
	opSetRAState          = 0x2b
	opNegateRAStateWithPC = 0x2c
	opNegateRAState       = 0x2d
	opGNUArgsSize         = 0x2e
	opGNUNegativeOffset   = 0x2f

	raSignState = 34 // AArch64's pseudo-register
)

// run executes the instructions of one row. Once the location has moved, it goes
// on over those that touch no tracked rule, which is most, and stops before
// any other. It reports false if the instructions ran out first.
func (e *Evaluator) run() (stopped bool) {
	// The common instructions work on local copies, which stay in registers.
	data := e.code.data
	at := e.code.at
	tracked := e.cie.tracked
	start := e.row.Start
	location := e.row.Start
	for at < len(data) && location < e.end {
		op := data[at]
		short := at+1 < len(data) && data[at+1] < 0x80
		switch {
		case op&0xc0 == opAdvanceLoc:
			location = e.after(location, uint64(op&0x3f))
			at++
		case op == opDefCFAOffset && short && location == start:
			e.setCFAOffset(int64(data[at+1]))
			at += 2
		case op&0xc0 == opOffset && short && tracked>>(op&0x3f)&1 == 0:
			at += 2
		case op == opNop, op >= opRestore && tracked>>(op&0x3f)&1 == 0:
			at++
		case location != start:
			e.code.at = at
			e.row.End = location
			return true
		default:
			e.code.at = at + 1
			location = e.execute(op)
			if e.code.err != nil {
				e.fail(at, e.code.err)
				return true
			}
			at = e.code.at
		}
	}
	e.code.at = at
	e.row.End = location
	return at < len(data)
}

// execute runs one of the less common instructions and returns the location after it.
func (e *Evaluator) execute(op byte) uint64 {
	d := &e.code
	location := e.row.Start
	switch op & 0xc0 {
	case opOffset:
		e.set(uint64(op&0x3f), Rule{Kind: AtCFA, Offset: e.factored(int64(d.uleb()))})
		return location
	case opRestore:
		e.restore(uint64(op & 0x3f))
		return location
	}
	switch op {
	case opDefCFAOffset:
		e.setCFAOffset(int64(d.uleb()))
	case opAdvanceLoc1, opAdvanceLoc2, opAdvanceLoc4:
		return e.after(location, d.uint(1<<(op-opAdvanceLoc1)))
	case opMIPSAdvanceLoc8:
		return e.after(location, d.uint(8))
	case opSetLoc:
		next := e.cie.section.pointer(d, e.cie.encoding, e.start)
		if next < location {
			d.fail(errors.New("DW_CFA_set_loc goes backwards"))
		}
		return next
	case opDefCFA:
		e.setCFA(d.uleb(), int64(d.uleb()))
	case opDefCFASF:
		e.setCFA(d.uleb(), e.factored(d.sleb()))
	case opDefCFARegister:
		e.setCFA(d.uleb(), e.cfaOffset)
	case opDefCFAOffsetSF:
		e.setCFAOffset(e.factored(d.sleb()))
	case opDefCFAExpression:
		e.row.CFA = e.expression(ValueExpression)
	case opRememberState:
		e.remember()
	case opRestoreState:
		e.recall()
	case opRestoreExtended:
		e.restore(d.uleb())
	case opGNUArgsSize:
		d.uleb()
	case opNegateRAState, opNegateRAStateWithPC:
		e.negateSigning(op)
	case opSetRAState:
		e.setSigning(op)
	default:
		e.executeRegisterRule(op)
	}
	return location
}

func (e *Evaluator) executeRegisterRule(op byte) {
	d := &e.code
	switch op {
	case opOffsetExtended:
		e.set(d.uleb(), Rule{Kind: AtCFA, Offset: e.factored(int64(d.uleb()))})
	case opOffsetExtendedSF:
		e.set(d.uleb(), Rule{Kind: AtCFA, Offset: e.factored(d.sleb())})
	case opGNUNegativeOffset:
		e.set(d.uleb(), Rule{Kind: AtCFA, Offset: e.factored(-int64(d.uleb()))})
	case opValOffset:
		e.set(d.uleb(), Rule{Kind: CFAPlus, Offset: e.factored(int64(d.uleb()))})
	case opValOffsetSF:
		e.set(d.uleb(), Rule{Kind: CFAPlus, Offset: e.factored(d.sleb())})
	case opUndefined:
		e.set(d.uleb(), Rule{Kind: Undefined})
	case opSameValue:
		e.set(d.uleb(), Rule{Kind: Same})
	case opRegister:
		e.set(d.uleb(), Rule{Kind: RegisterPlus, Reg: register(d.uleb())})
	case opExpression:
		e.set(d.uleb(), e.expression(AtExpression))
	case opValExpression:
		e.set(d.uleb(), e.expression(ValueExpression))
	default:
		d.fail(unknownOpcode(op))
	}
}

func unknownOpcode(op byte) error { return fmt.Errorf("unknown opcode %#02x", op) }

func register(n uint64) uint16 { return uint16(min(n, math.MaxUint16)) }

// after returns the location delta code units on; an overflow lands past any end.
func (e *Evaluator) after(location, delta uint64) uint64 {
	high, bytes := bits.Mul64(delta, e.cie.codeAlign)
	if next := location + bytes; high == 0 && next >= location {
		return next
	}
	return math.MaxUint64
}

// factored wraps as address arithmetic does.
func (e *Evaluator) factored(n int64) int64 { return n * e.cie.dataAlign }

func (e *Evaluator) expression(kind Kind) Rule {
	at := e.code.at
	e.code.bytes(e.code.uleb())
	return Rule{Kind: kind, Offset: int64(at)}
}

func (e *Evaluator) setCFA(reg uint64, offset int64) {
	e.row.CFA = Rule{Kind: RegisterPlus, Reg: register(reg), Offset: offset}
	e.cfaOffset = offset
}

func (e *Evaluator) setCFAOffset(offset int64) {
	e.cfaOffset = offset
	if e.row.CFA.Kind == RegisterPlus {
		e.row.CFA.Offset = offset
	}
}

func (e *Evaluator) set(reg uint64, rule Rule) {
	e.assign(reg, &Rules{SP: rule, FP: rule, RA: rule, Signing: e.signingRule(reg, rule)})
}

func (e *Evaluator) restore(reg uint64) { e.assign(reg, &e.cie.initial.Rules) }

// assign takes from rules whatever reg stands for, which may be two things.
func (e *Evaluator) assign(reg uint64, rules *Rules) {
	c := &e.cie.section.config
	if reg == uint64(c.FP) {
		e.row.FP = rules.FP
	}
	if reg == uint64(e.cie.returnColumn) {
		e.row.RA = rules.RA
	}
	if reg == uint64(c.SP) {
		e.row.SP = rules.SP
	}
	if reg == raSignState && c.SignsRA {
		e.row.Signing = rules.Signing
	}
}

// signingStates are the values of RA_SIGN_STATE. The ABI first gave signing with
// the PC the value 3, and now gives it 2.
var signingStates = [...]Signing{Unsigned, Signed, SignedWithPC, SignedWithPC}

func (e *Evaluator) setSigning(op byte) {
	if !e.cie.section.config.SignsRA {
		e.code.fail(unknownOpcode(op))
		return
	}
	state := e.code.uleb()
	e.code.sleb() // where the signing instruction is, which no row can say
	if state >= uint64(len(signingStates)) {
		e.code.fail(fmt.Errorf("unknown signing state %d", state))
		return
	}
	e.row.Signing = signingStates[state]
}

// signingRule reads a rule for RA_SIGN_STATE, which must be a constant.
func (e *Evaluator) signingRule(reg uint64, rule Rule) Signing {
	if reg != raSignState || !e.cie.section.config.SignsRA || e.code.err != nil || rule.Kind == Same {
		return Unsigned
	}
	if rule.Kind == ValueExpression {
		v, period, ok := e.interpret(rule, 0)
		if ok && period == 0 && v.base == constant && uint64(v.offset) < uint64(len(signingStates)) {
			return signingStates[v.offset]
		}
	}
	e.code.fail(errors.New("the return address's signing state is not a constant"))
	return Unsigned
}

func (e *Evaluator) negateSigning(op byte) {
	switch {
	case !e.cie.section.config.SignsRA:
		e.code.fail(unknownOpcode(op))
	case op == opNegateRAState:
		e.row.Signing ^= Signed
	default:
		e.row.Signing ^= SignedWithPC
	}
}

func (e *Evaluator) remember() {
	if len(e.remembered) == maxStateDepth {
		e.code.fail(fmt.Errorf("DW_CFA_remember_state nests deeper than %d", maxStateDepth))
		return
	}
	e.remembered = append(e.remembered, state{e.row.Rules, e.cfaOffset})
}

func (e *Evaluator) recall() {
	stack := &e.remembered
	if len(*stack) == 0 {
		stack = &e.inherited
	}
	n := len(*stack)
	if n == 0 {
		e.code.fail(errors.New("DW_CFA_restore_state has nothing to restore"))
		return
	}
	e.row.Rules = (*stack)[n-1].Rules
	e.cfaOffset = (*stack)[n-1].cfaOffset
	*stack = (*stack)[:n-1]
}
