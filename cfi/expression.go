package cfi

import "math/bits"

// A rule may be a program for a stack machine, which a debugger runs on real register
// values. We have none, so we run it on symbols instead. An entry of the stack is a
// constant, or a register plus an offset, perhaps loaded from memory. An operation
// that leaves this form makes the whole expression opaque.

// Value is a rule in closed form: a register or the CFA, plus Offset, loaded
// from memory if Deref is set.
type Value struct {
	FromCFA bool
	Deref   bool
	Reg     uint16 // if not FromCFA
	Offset  int64
}

// Reduce returns the value that a rule of the current FDE has at pc. It reports
// false for rules without a value and for expressions with no closed form.
//
// Linkers describe a PLT with an expression on the low bits of the program
// counter. For such a rule, period is the number of bytes, at most 128, after
// which the value repeats. Otherwise it is 0.
func (e *Evaluator) Reduce(rule Rule, pc uint64) (v Value, period int, ok bool) {
	switch rule.Kind {
	case AtCFA, CFAPlus:
		return Value{FromCFA: true, Deref: rule.Kind == AtCFA, Offset: rule.Offset}, 0, true
	case RegisterPlus:
		return Value{Reg: rule.Reg, Offset: rule.Offset}, 0, true
	case AtExpression, ValueExpression:
		t, period, ok := e.interpretOnce(rule, pc)
		if !ok || t.base != fromRegister && t.base != fromCFA || t.deref && rule.Kind == AtExpression {
			return Value{}, 0, false
		}
		return Value{FromCFA: t.base == fromCFA, Deref: t.deref || rule.Kind == AtExpression, Reg: t.reg, Offset: t.offset}, period, true
	}
	return Value{}, 0, false
}

const (
	maxPeriod         = 128
	maxExpressionSize = 128 // keeps the cost of a row constant
	maxPeriodicSize   = 32  // such an expression runs for every byte of its period
	maxStackDepth     = 16
	maxMemos          = 4096
)

// A rule may stay in force for any number of rows, or vary with every byte of a
// PLT, so the Evaluator remembers what each expression gave.
type (
	memoKey struct {
		section *Section
		at      int64
		phase   int // pc modulo maxPeriod, or anyPhase
	}
	memo struct {
		result term
		period int
		ok     bool
	}
)

const anyPhase = -1

func (e *Evaluator) interpretOnce(rule Rule, pc uint64) (result term, period int, ok bool) {
	general := memoKey{e.cie.section, rule.Offset, anyPhase}
	specific := memoKey{e.cie.section, rule.Offset, int(pc % maxPeriod)}
	m, known := e.memos[general]
	if !known {
		m, known = e.memos[specific]
	}
	if known {
		return m.result, m.period, m.ok
	}
	if e.memos == nil {
		e.memos = map[memoKey]memo{}
	} else if len(e.memos) == maxMemos {
		clear(e.memos)
	}
	m.result, m.period, m.ok = e.interpret(rule, pc)
	if m.period == 0 {
		e.memos[general] = m
	} else {
		e.memos[specific] = m
	}
	return m.result, m.period, m.ok
}

type termBase uint8

const (
	constant termBase = iota
	fromRegister
	fromCFA
	fromPC
)

// term is a symbolic entry of the expression stack.
type term struct {
	base   termBase
	deref  bool
	reg    uint16
	offset int64
}

// The DW_OP opcodes that can keep a closed form.
const (
	dwDeref      = 0x06
	dwConst1u    = 0x08
	dwConst8s    = 0x0f
	dwConstu     = 0x10
	dwConsts     = 0x11
	dwDup        = 0x12
	dwDrop       = 0x13
	dwOver       = 0x14
	dwSwap       = 0x16
	dwAnd        = 0x1a
	dwMinus      = 0x1c
	dwMul        = 0x1e
	dwNeg        = 0x1f
	dwNot        = 0x20
	dwOr         = 0x21
	dwPlus       = 0x22
	dwPlusUconst = 0x23
	dwShl        = 0x24
	dwShr        = 0x25
	dwShra       = 0x26
	dwXor        = 0x27
	dwEq         = 0x29
	dwGe         = 0x2a
	dwGt         = 0x2b
	dwLe         = 0x2c
	dwLt         = 0x2d
	dwNe         = 0x2e
	dwLit0       = 0x30
	dwLit31      = 0x4f
	dwBreg0      = 0x70
	dwBreg31     = 0x8f
	dwBregx      = 0x92
	dwDerefSize  = 0x94
	dwNop        = 0x96
)

type machine struct {
	code   decoder
	stack  [maxStackDepth]term
	depth  int
	config *Config
	pc     uint64
	period int
	opaque bool
}

func (e *Evaluator) interpret(rule Rule, pc uint64) (result term, period int, ok bool) {
	s := e.cie.section
	if rule.Offset < 0 || rule.Offset >= int64(len(s.data)) {
		return result, 0, false
	}
	d := s.decoder(int(rule.Offset), min(len(s.data), int(rule.Offset)+maxExpressionSize))
	m := machine{code: decoder{data: d.bytes(d.uleb()), order: s.order}, config: &s.config, pc: pc}
	// A register's expression starts with the CFA on the stack. The CFA's own
	// does not, and callers reject a CFA that is defined by itself.
	m.push(term{base: fromCFA})
	for m.code.at < len(m.code.data) && !m.opaque {
		m.step(byte(m.code.uint(1)))
	}
	result = m.pop()
	if m.period != 0 && len(m.code.data) > maxPeriodicSize {
		return result, 0, false
	}
	return result, m.period, !m.opaque && d.err == nil && m.code.err == nil
}

func (m *machine) push(t term) {
	if m.depth == len(m.stack) {
		m.opaque = true
		return
	}
	m.stack[m.depth] = t
	m.depth++
}

func (m *machine) pop() term {
	if m.depth == 0 {
		m.opaque = true
		return term{}
	}
	m.depth--
	return m.stack[m.depth]
}

func (m *machine) step(op byte) {
	d := &m.code
	switch {
	case op >= dwLit0 && op <= dwLit31:
		m.push(term{offset: int64(op - dwLit0)})
	case op >= dwBreg0 && op <= dwBreg31:
		m.pushRegister(uint16(op-dwBreg0), d.sleb())
	case op == dwBregx:
		m.pushRegister(register(d.uleb()), d.sleb())
	case op >= dwConst1u && op <= dwConst8s:
		if size := 1 << ((op - dwConst1u) / 2); op&1 == 0 {
			m.push(term{offset: int64(d.uint(size))})
		} else {
			m.push(term{offset: d.int(size)})
		}
	case op == dwConstu:
		m.push(term{offset: int64(d.uleb())})
	case op == dwConsts:
		m.push(term{offset: d.sleb()})
	case op == dwNop:
	default:
		m.operate(op, m.pop())
	}
}

func (m *machine) pushRegister(reg uint16, offset int64) {
	if m.config.PC != 0 && reg == m.config.PC {
		m.push(term{base: fromPC, offset: offset})
	} else {
		m.push(term{base: fromRegister, reg: reg, offset: offset})
	}
}

func (m *machine) operate(op byte, top term) {
	switch op {
	case dwDrop:
	case dwDup:
		m.push(top)
		m.push(top)
	case dwOver, dwSwap:
		below := m.pop()
		if op == dwOver {
			m.push(below)
		}
		m.push(top)
		m.push(below)
	case dwDeref, dwDerefSize:
		partial := op == dwDerefSize && m.code.uint(1) != 8
		m.opaque = m.opaque || partial || top.deref || top.base == constant || top.base == fromPC
		top.deref = true
		m.push(top)
	case dwPlusUconst:
		m.binary(dwPlus, top, term{offset: int64(m.code.uleb())})
	case dwNeg:
		m.binary(dwMinus, term{}, top)
	case dwNot:
		m.binary(dwXor, top, term{offset: -1})
	default:
		m.binary(op, m.pop(), top)
	}
}

func (m *machine) binary(op byte, a, b term) {
	if a.base == constant && (op == dwPlus || op == dwAnd) {
		a, b = b, a
	}
	switch {
	case b.base != constant:
		m.opaque = true
	case a.base == constant:
		var known bool
		a.offset, known = arithmetic(op, a.offset, b.offset)
		m.opaque = m.opaque || !known
	case (op == dwPlus || op == dwMinus) && (!a.deref || b.offset == 0):
		a.offset, _ = arithmetic(op, a.offset, b.offset)
	case op == dwAnd && a.base == fromPC && uint64(b.offset) < maxPeriod:
		// Loading keeps the low bits of an address, so they are known now.
		m.period = max(m.period, 1<<bits.Len64(uint64(b.offset)))
		a = term{offset: (int64(m.pc) + a.offset) & b.offset}
	default:
		m.opaque = true
	}
	m.push(a)
}

func arithmetic(op byte, a, b int64) (int64, bool) {
	switch op {
	case dwAnd:
		return a & b, true
	case dwOr:
		return a | b, true
	case dwXor:
		return a ^ b, true
	case dwPlus:
		return a + b, true
	case dwMinus:
		return a - b, true
	case dwMul:
		return a * b, true
	case dwShl:
		return a << uint64(b), true
	case dwShr:
		return int64(uint64(a) >> uint64(b)), true
	case dwShra:
		return a >> uint64(b), true
	case dwEq, dwNe, dwGe, dwGt, dwLe, dwLt:
		holds := [...]bool{a == b, a >= b, a > b, a <= b, a < b, a != b}[op-dwEq]
		if holds {
			return 1, true
		}
		return 0, true
	}
	return 0, false
}
