package cfi

import (
	"errors"
	"fmt"
	"math"
	"math/bits"
)

// Kind is the form of a Rule.
type Kind uint8

// The forms of a Rule.
const (
	Unspecified     Kind = iota // no instruction has named the register
	Same                        // it holds the caller's value
	Undefined                   // the caller's value is lost
	AtCFA                       // saved at CFA + Offset
	CFAPlus                     // the value is CFA + Offset
	RegisterPlus                // the value is Reg + Offset
	AtExpression                // saved at the address that an expression gives
	ValueExpression             // the value is what an expression gives
)

// Rule says how to find the CFA or the caller's value of a register.
// [Evaluator.Reduce] gives the meaning of an expression.
type Rule struct {
	Kind   Kind
	Reg    uint16 // DWARF number; 65535 stands for any from there up
	Offset int64  // for an expression, its place in the section
}

// Signing is the state of pointer authentication for the return address.
type Signing uint8

// The signing states, as in AArch64's RA_SIGN_STATE.
const (
	Unsigned     Signing = 0
	Signed       Signing = 1
	SignedWithPC Signing = 3
)

// Rules are the rules in force at one address.
type Rules struct {
	CFA, SP, FP, RA Rule
	Signing         Signing
}

// Row is a range of code over which the tracked rules do not change.
// Neighbouring rows may be equal.
type Row struct {
	Start, End uint64
	Rules
}

// state is what DW_CFA_remember_state saves.
type state struct {
	Rules
	// cfaOffset outlives a CFA expression. DWARF forbids going back to a register
	// without a new offset, but real code does, and unwinders keep the last one.
	cfaOffset int64
}

// Evaluator yields the rows of one FDE after another, without allocating for a
// row. The zero value is ready for Reset. It belongs to one goroutine.
type Evaluator struct {
	cie        *cie
	code       decoder
	state      state
	remembered []state
	inherited  []state // what the CIE remembered, below our own
	changed    bool    // an instruction has touched a tracked rule

	start, location, end uint64
	row                  Row
	rows                 int
	err                  error
}

// Reset starts on f.
func (e *Evaluator) Reset(f *FDE) {
	c := f.cie
	e.cie, e.code, e.err = c, c.section.decoder(int(f.code), int(f.end)), c.runErr
	e.state, e.remembered, e.inherited = c.initial, e.remembered[:0], c.remembered
	e.start, e.location, e.end, e.rows = f.Start, f.Start, f.Start+f.Size, 0
	e.row.End = f.Start
	if e.err == nil {
		e.advance()
	}
}

// Next moves to the next row. Rows are not empty, and follow each other without
// a gap from the start of the FDE to its end, or to the place of Err.
func (e *Evaluator) Next() bool {
	if e.row.End == e.location {
		return false
	}
	e.row.Start, e.row.End, e.row.Rules = e.row.End, e.location, e.state.Rules
	if e.rows++; e.rows >= maxFuncRows && e.location < e.end {
		e.fail(e.code.at, fmt.Errorf("the function has over %d rows", maxFuncRows))
	}
	// Most instructions are about other registers; the row goes on over those.
	for e.err == nil && e.location < e.end {
		if e.advance(); e.changed {
			break
		}
		e.row.End = e.location
	}
	return true
}

// Row returns the current row. It is valid until the next call of Next.
func (e *Evaluator) Row() *Row { return &e.row }

// Err returns the *Error that ended the rows early, if any.
func (e *Evaluator) Err() error { return e.err }

func (e *Evaluator) fail(at int, err error) {
	if e.err == nil {
		e.err = &Error{Offset: at, Err: err}
	}
}

// advance runs the instructions for the current location and moves to the next.
func (e *Evaluator) advance() {
	e.changed = false
	if next, advanced := e.run(); advanced {
		e.location = min(next, e.end)
	} else if e.err == nil {
		e.location = e.end
	}
}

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
	opNegateRAStateWithPC = 0x2c
	opNegateRAState       = 0x2d
	opGNUArgsSize         = 0x2e
	opGNUNegativeOffset   = 0x2f

	raSignState = 34 // AArch64's pseudo-register
)

// run executes instructions until one moves the location forward, and returns where to.
func (e *Evaluator) run() (next uint64, advanced bool) {
	d := &e.code
	for d.at < len(d.data) {
		at, op := d.at, d.data[d.at]
		d.at++
		next = e.location
		switch {
		case op >= opRestore:
			e.restore(uint64(op - opRestore))
		case op >= opOffset:
			if reg, offset := uint64(op-opOffset), d.uleb(); e.tracked(reg) {
				e.set(reg, Rule{Kind: AtCFA, Offset: e.factored(int64(offset))})
			}
		case op >= opAdvanceLoc:
			next = e.after(uint64(op - opAdvanceLoc))
		case op == opDefCFAOffset:
			e.setCFAOffset(int64(d.uleb()))
		case op == opNop:
		default:
			next = e.execute(op)
		}
		if d.err != nil {
			e.fail(at, d.err)
			return 0, false
		}
		if next != e.location {
			return next, true
		}
	}
	return 0, false
}

// execute runs one of the less common instructions and returns the location after it.
func (e *Evaluator) execute(op byte) uint64 {
	d := &e.code
	switch op {
	case opAdvanceLoc1, opAdvanceLoc2, opAdvanceLoc4:
		return e.after(d.uint(1 << (op - opAdvanceLoc1)))
	case opMIPSAdvanceLoc8:
		return e.after(d.uint(8))
	case opSetLoc:
		next := e.cie.section.pointer(d, e.cie.encoding, e.start)
		if next < e.location {
			d.fail(errors.New("DW_CFA_set_loc goes backwards"))
		}
		return next
	case opDefCFA:
		e.setCFA(d.uleb(), int64(d.uleb()))
	case opDefCFASF:
		e.setCFA(d.uleb(), e.factored(d.sleb()))
	case opDefCFARegister:
		e.setCFA(d.uleb(), e.state.cfaOffset)
	case opDefCFAOffsetSF:
		e.setCFAOffset(e.factored(d.sleb()))
	case opDefCFAExpression:
		e.state.CFA, e.changed = e.expression(ValueExpression), true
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
	default:
		e.executeRegisterRule(op)
	}
	return e.location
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
func (e *Evaluator) after(delta uint64) uint64 {
	high, bytes := bits.Mul64(delta, e.cie.codeAlign)
	if next := e.location + bytes; high == 0 && next >= e.location {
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
	e.state.CFA = Rule{Kind: RegisterPlus, Reg: register(reg), Offset: offset}
	e.state.cfaOffset, e.changed = offset, true
}

func (e *Evaluator) setCFAOffset(offset int64) {
	if e.state.cfaOffset = offset; e.state.CFA.Kind == RegisterPlus {
		e.state.CFA.Offset, e.changed = offset, true
	}
}

func (e *Evaluator) tracked(reg uint64) bool {
	c := &e.cie.section.config
	return reg == uint64(c.FP) || reg == uint64(e.cie.returnColumn) || reg == uint64(c.SP) || reg == raSignState
}

func (e *Evaluator) set(reg uint64, rule Rule) {
	e.assign(reg, &Rules{SP: rule, FP: rule, RA: rule, Signing: e.signingRule(reg, rule)})
}

func (e *Evaluator) restore(reg uint64) { e.assign(reg, &e.cie.initial.Rules) }

// assign takes from rules whatever reg stands for, which may be two things.
func (e *Evaluator) assign(reg uint64, rules *Rules) {
	c := &e.cie.section.config
	if reg == uint64(c.FP) {
		e.state.FP, e.changed = rules.FP, true
	}
	if reg == uint64(e.cie.returnColumn) {
		e.state.RA, e.changed = rules.RA, true
	}
	if reg == uint64(c.SP) {
		e.state.SP, e.changed = rules.SP, true
	}
	if reg == raSignState && c.SignsRA {
		e.state.Signing, e.changed = rules.Signing, true
	}
}

// signingRule reads a rule for RA_SIGN_STATE, which must be a constant.
func (e *Evaluator) signingRule(reg uint64, rule Rule) Signing {
	if reg != raSignState || !e.cie.section.config.SignsRA || e.code.err != nil || rule.Kind == Same {
		return Unsigned
	}
	if rule.Kind == ValueExpression {
		v, period, ok := e.interpret(rule, 0)
		if ok && period == 0 && v.base == constant && uint64(v.offset) <= uint64(SignedWithPC) {
			return Signing(v.offset)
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
		e.state.Signing ^= Signed
	default:
		e.state.Signing ^= SignedWithPC
	}
	e.changed = true
}

func (e *Evaluator) remember() {
	if len(e.remembered) == maxStateDepth {
		e.code.fail(fmt.Errorf("DW_CFA_remember_state nests deeper than %d", maxStateDepth))
		return
	}
	e.remembered = append(e.remembered, e.state)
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
	e.state, *stack, e.changed = (*stack)[n-1], (*stack)[:n-1], true
}
