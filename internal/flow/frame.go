package flow

import (
	"cmp"

	"github.com/sframegen/sframegen/internal/arch/decode"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/sframe"
)

// Row is what has been proved about some instructions: their frame, or why SFrame cannot say it.
type Row struct {
	sframe.Frame
	KeyB   bool
	Reason string
	// With a Reason, only [Trace] fills in the frame, if a tracer can still use it. FP may then be
	// Undefined, and Addend is added to a CFA that has been loaded.
	Addend int32
}

// forTable returns the row without what no table can say.
func (r Row) forTable() Row {
	if r.Reason != "" {
		return Row{Reason: r.Reason}
	}
	return r
}

// Stretch is a run of instructions with one row.
type Stretch struct {
	Start, End uint64
	Row
	StartsFunction bool // as far as is known
}

// entrySP returns SP at a function's first instruction.
func (c *Code) entrySP() value { return value{cfa, int32(c.machine.FixedRA)} }

// withEntryValues returns a state in which each register holds what it held at the start.
func (c *Code) withEntryValues() (s state) {
	for r := range c.machine.NumRegisters {
		s.put(r, entryValue(r))
	}
	return s
}

// entry is how things are at a function's first instruction.
type entry struct {
	state state
	frame sframe.Frame
}

func (c *Code) newEntry() entry {
	s := c.withEntryValues()
	s.put(c.sp, c.entrySP())
	if c.machine.HasLinkRegister {
		s.put(c.ra, value{symbol: returnAddress})
	} else {
		s.remember(c.entrySP(), value{symbol: returnAddress})
	}
	return entry{s, c.rowOf(&s).Frame}
}

// hasNoFrame reports whether a return through via would reach the caller, with its stack.
func (c *Code) hasNoFrame(s *state, via decode.Reg) bool {
	target := s.load(c.entrySP())
	if c.machine.HasLinkRegister {
		target = s.regs[via]
	}
	return s.regs[c.sp] == c.entrySP() && target == value{symbol: returnAddress}
}

func registerPlus(r decode.Reg, offset int32) sframe.Rule {
	return sframe.Rule{Base: sframe.Register, Reg: uint16(r), Offset: offset}
}

func (c *Code) rowOf(s *state) (row Row) {
	c.describe(&row, s)
	return row
}

// describe chooses among the ways to say a state. It prefers what compilers say, and
// what a tracer can use in an outer frame, where only SP and FP are known.
func (c *Code) describe(row *Row, s *state) {
	*row = Row{}
	c.describeCFA(row, s)
	if row.CFA.Base != sframe.Register {
		return
	}
	var content value
	row.RA, content = c.find(s, returnAddress, c.ra)
	row.KeyB = content.offset == decode.SignedWithKeyB
	row.SignedRA = c.machine.SignsRA && (row.KeyB || content.offset == decode.SignedWithKeyA)
	if content.symbol == unknown || content.offset != 0 && !row.SignedRA {
		*row = Row{Reason: cmp.Or(row.Reason, reason.RARule)}
		return
	}
	row.FP, content = c.find(s, entryValue(c.fp).symbol, c.fp)
	if content != entryValue(c.fp) {
		row.FP = sframe.Rule{Base: sframe.Undefined}
		row.Reason = cmp.Or(row.Reason, reason.FPRule)
	}
}

// describeCFA gives an empty row its CFA, or a reason.
func (c *Code) describeCFA(row *Row, s *state) {
	sp, fp := s.regs[c.sp], s.regs[c.fp]
	// A function with a frame pointer may move SP on a path that was not followed.
	hasFrameRecord := fp.symbol == cfa && s.load(fp) == entryValue(c.fp) && !s.slotAt(fp).isFreed &&
		s.load(fp.plus(slotSize)).symbol == returnAddress
	switch {
	case sp.symbol == cfa && !hasFrameRecord:
		row.CFA = registerPlus(c.sp, -sp.offset)
	case fp.symbol == cfa:
		row.CFA = registerPlus(c.fp, -fp.offset)
	default:
		*row = c.cfaOfRealigned(s)
	}
}

// cfaOfRealigned is describeCFA where neither SP nor FP lies at a known distance from the CFA.
func (c *Code) cfaOfRealigned(s *state) Row {
	withCFA := func(rule sframe.Rule) Row { return Row{Frame: sframe.Frame{CFA: rule}} }
	lastResort := Row{Reason: reason.Unproved}
	for _, saved := range s.slots[:s.numSlots] {
		if saved.content.symbol != cfa || saved.isFreed {
			continue
		}
		from, ok := c.addressRule(s, saved.addr)
		if ok && saved.content.offset == 0 {
			return withCFA(from)
		}
		lastResort = withCFA(from)
		lastResort.Reason = reason.CFAExpression
		lastResort.Addend = -saved.content.offset
	}
	for _, mask := range [...]uint32{c.machine.CalleeSaved, ^c.machine.CalleeSaved} {
		for left := s.known & uint64(mask); left != 0; left &= left - 1 {
			if r := lowest(left); s.regs[r].symbol == cfa {
				return withCFA(registerPlus(r, -s.regs[r].offset))
			}
		}
	}
	return lastResort
}

// addressRule says a load from addr by FP or SP.
func (c *Code) addressRule(s *state, addr value) (sframe.Rule, bool) {
	for _, r := range [...]decode.Reg{c.fp, c.sp} {
		if base := s.regs[r]; base.symbol == addr.symbol && c.isLive(s, addr, c.machine.RedZone) {
			rule := registerPlus(r, addr.offset-base.offset)
			rule.Deref = true
			return rule, true
		}
	}
	return sframe.Rule{}, false
}

// isLive reports whether a slot is no further than reach below SP, so that a signal handler leaves it alone.
func (c *Code) isLive(s *state, addr value, reach int32) bool {
	sp := s.regs[c.sp]
	if addr.symbol != sp.symbol {
		return addr.symbol == cfa || sp.symbol != cfa // frames of varying size lie below the fixed part
	}
	return addr.offset >= sp.offset-reach
}

// find returns where the caller's value of the register own is, and what is there.
func (c *Code) find(s *state, wanted symbol, own decode.Reg) (sframe.Rule, value) {
	hasOwn := own != c.ra || c.machine.HasLinkRegister
	isInOwn := hasOwn && s.regs[own].symbol == wanted && (own == c.ra || s.regs[own].offset == 0)
	reach := c.machine.RedZone
	if isInOwn {
		reach = 0
	}
	for i := range s.slots[:s.numSlots] {
		saved := &s.slots[i]
		if saved.content.symbol != wanted || saved.isFreed || !c.isLive(s, saved.addr, reach) {
			continue
		}
		if saved.addr.symbol == cfa {
			return sframe.Rule{Base: sframe.CFA, Deref: true, Offset: saved.addr.offset}, saved.content
		}
		if rule, ok := c.addressRule(s, saved.addr); ok {
			return rule, saved.content
		}
	}
	if isInOwn {
		return sframe.Rule{}, s.regs[own]
	}
	for r := range decode.Scratch {
		if s.regs[r].symbol == wanted {
			return registerPlus(r, 0), s.regs[r]
		}
	}
	return sframe.Rule{}, value{}
}

// caller is the three things that a row leads to.
type caller struct{ cfa, fp, ra value }

// follow returns what a tracer would find with a row in the current state.
func (it *interpreter) follow(frame *sframe.Frame) (found caller) {
	evaluate := func(rule sframe.Rule, own decode.Reg) (v value) {
		switch {
		case rule.Base == sframe.Same:
			return it.regs[own]
		case rule.Base == sframe.CFA:
			v = found.cfa
		case rule.Base == sframe.Register && rule.Reg < uint16(decode.Scratch):
			v = it.regs[rule.Reg]
		}
		v = v.plus(int64(rule.Offset))
		if rule.Deref {
			return it.read(v)
		}
		return v
	}
	found.cfa = evaluate(frame.CFA, it.sp)
	found.fp = evaluate(frame.FP, it.fp)
	found.ra = evaluate(frame.RA, it.ra)
	return found
}

// bearsOut reports whether a row is right in the current state.
func (it *interpreter) bearsOut(frame *sframe.Frame) bool {
	found := it.follow(frame)
	return found.cfa == value{symbol: cfa} && found.ra.symbol == returnAddress && found.fp == entryValue(it.fp)
}
