package flow

import (
	"math"
	"slices"

	"github.com/sframegen/sframegen/internal/arch/decode"
)

// interpreter applies instructions to a state.
type interpreter struct {
	*Code
	state
	frameChanged bool // something that a row is made from may have changed

	tables []table
	// While looking for a state, loads from slots that were never written are given names.
	namesContents bool
	contents      []value // their addresses
}

// isFramePart reports whether a row could be made from v: it is an address on the stack, the return address or the caller's FP.
func (it *interpreter) isFramePart(v value) bool {
	isListed := it.frameSymbols >> v.symbol & 1
	isBase := uint64(v.symbol / firstBase)
	return isListed|isBase != 0 // without a branch, as this is asked twice for most instructions
}

func (it *interpreter) set(r decode.Reg, v value, addr uint64) {
	if r == it.sp {
		v = it.moveSP(v, addr)
	}
	if it.isFramePart(v) || it.isFramePart(it.regs[r]) {
		it.frameChanged = true
	}
	it.put(r, v)
}

// moveSP frees the slots that SP rises above on its way to v, and returns its new value.
func (it *interpreter) moveSP(v value, addr uint64) value {
	isUsable := v.isOnStack() || it.namesContents && v.symbol >= firstEntry
	if !isUsable {
		v = newBase(addr, false)
	}
	switch old := it.regs[it.sp]; {
	case old.symbol != v.symbol:
		it.free(math.MinInt32, v)
	case old.offset < v.offset:
		it.free(old.offset, v)
	}
	return v
}

// clobber makes registers unknown. The flags are the caller's concern.
func (it *interpreter) clobber(registers uint32, addr uint64) {
	for lost := uint64(registers) & it.known; lost != 0; lost &= lost - 1 {
		it.set(lowest(lost), value{}, addr)
	}
}

// apply does what the instruction at addr does, apart from going somewhere.
func (it *interpreter) apply(in *decode.Inst, addr uint64) {
	if !in.KeepsFlags {
		it.flags = comparison{}
	}
	written := uint64(in.Clobbers)
	for i := range in.Ops[:in.NumOps] {
		op := &in.Ops[i]
		var result value
		switch op.Action {
		case decode.Store:
			it.store(op)
			continue
		case decode.Compare:
			it.flags = comparison{isSet: op.Imm == int64(int32(op.Imm)), left: op.Src, right: op.Index, limit: int32(op.Imm)}
			continue
		case decode.Add:
			result = it.get(op.Src).plus(op.Imm)
		case decode.Load:
			from := it.get(op.Src).plus(op.Imm)
			if op.Dst == it.fp {
				it.noteRestoreOfFP(from)
			}
			result = it.read(from)
		default:
			result = it.computed(op)
		}
		it.set(op.Dst, result, addr)
		written |= 1 << (op.Dst & 63)
	}
	if uint64(in.Clobbers)&it.known != 0 {
		it.clobber(in.Clobbers, addr)
	}
	it.flags.dropIfWritten(written)
}

// noteRestoreOfFP keeps rows from naming the slot that FP is restored from. A path that
// was not followed, and that never saved FP, may join this one.
func (it *interpreter) noteRestoreOfFP(from value) {
	for i := range it.numSlots {
		if saved := &it.slots[i]; saved.addr == from && saved.content == entryValue(it.fp) {
			saved.isFreed = true
		}
	}
}

// computed returns the result of the rarer operations.
func (it *interpreter) computed(op *decode.Op) value {
	src := it.get(op.Src)
	switch op.Action {
	case decode.AddRegs:
		return it.sum(op)
	case decode.SubRegs:
		if amount := it.get(op.Index); amount.symbol == constant {
			return src.plus(-int64(amount.offset))
		}
	case decode.Narrow:
		isSmall := src.symbol == constant && src.offset >= 0 && src.offset <= math.MaxInt8
		if op.Src != decode.NoReg && (isSmall || src.symbol == atMost || src.isElement()) {
			return src
		}
	case decode.SetLow:
		if old := it.regs[op.Dst]; old.symbol == constant {
			return number(int64(old.offset)&^0xff | op.Imm)
		}
	case decode.SetHigh:
		if old := it.regs[op.Dst]; old.symbol == constant {
			return number(int64(old.offset)&^0xffff0000 | op.Imm)
		}
	case decode.LoadElement:
		return it.element(op)
	}
	return value{}
}

func (it *interpreter) sum(op *decode.Op) value {
	left := it.get(op.Src)
	right := it.get(op.Index)
	isExtended := op.Size != 0 && op.Size < 8
	switch {
	case right.symbol == constant && (!isExtended || op.Size == 4 && right.offset >= 0):
		return left.plus(int64(right.offset)<<op.Shift + op.Imm)
	case left.symbol == constant && right.isElement() && right.offset == 0:
		return it.scaled(right, op).plus(int64(left.offset) + op.Imm)
	case left.symbol == constant && op.Shift == 0 && !isExtended:
		return right.plus(int64(left.offset) + op.Imm)
	}
	return value{}
}

func (it *interpreter) read(addr value) value {
	switch {
	case addr.symbol == constant:
		return value{global, addr.offset}
	case !addr.isOnStack() && !it.namesContents:
		return value{}
	}
	content := it.load(addr)
	if content.symbol != unknown || !it.namesContents || addr.symbol < firstEntry {
		return content
	}
	it.contents = append(it.contents, addr)
	return value{symbol: firstContent + symbol(len(it.contents)-1)}
}

func (it *interpreter) store(op *decode.Op) {
	addr := it.get(op.Src).plus(op.Imm)
	isTracked := addr.isOnStack() || it.namesContents && (addr.symbol == it.regs[it.sp].symbol || addr.symbol == entryValue(it.fp).symbol)
	if !isTracked {
		return
	}
	if it.forget(addr.symbol, int64(addr.offset), int64(addr.offset)+int64(op.Size)) {
		it.frameChanged = true
	}
	content := value{}
	if op.Dst != decode.NoReg {
		content = it.regs[op.Dst]
	}
	// What a probe copies from one slot to another is not followed: a C++ throw puts its handler in the place of the return address.
	r, isEntry := content.entryRegister()
	switch {
	case isEntry && it.machine.CalleeSaved>>r&1 != 0, it.isFramePart(content), it.namesContents && isEntry:
		it.remember(addr, content)
		it.frameChanged = true
	case it.namesContents && op.Src == it.sp && op.Imm < 0:
		it.remember(addr, number(0)) // it was pushed, so it is not what the slot held at the start
	}
}

// returnFrom does what a call does that keeps these registers.
func (it *interpreter) returnFrom(preserved uint32, addr uint64) {
	preserved |= 1 << it.sp
	sp := it.regs[it.sp]
	firstKept := int64(sp.offset)
	if it.machine.HasLinkRegister {
		preserved &^= 1 << it.ra
		firstKept -= int64(it.machine.RedZone)
	}
	it.clobber(^preserved, addr)
	it.flags = comparison{}
	if it.forget(sp.symbol, math.MinInt64, firstKept) {
		it.frameChanged = true
	}
}

var opposites = [...]decode.Condition{
	decode.Equal: decode.NotEqual, decode.NotEqual: decode.Equal,
	decode.Above: decode.AtMost, decode.AtMost: decode.Above,
	decode.AtLeast: decode.Below, decode.Below: decode.AtLeast,
}

// tellsSomething reports whether anything can follow from a condition being true.
func (s *state) tellsSomething(condition decode.Condition) bool {
	if s.flags.right != decode.NoReg {
		return s.flags.isSet && condition == decode.Equal
	}
	return s.flags.isSet && (condition == decode.AtMost || condition == decode.Below)
}

// assume adds to s what follows from a condition being true.
func (c *Code) assume(s *state, condition decode.Condition) (movedSP bool) {
	flags := s.flags
	switch {
	case !s.tellsSomething(condition):
	case flags.right != decode.NoReg:
		// A loop that probes the stack ends when SP has reached a known place.
		pair := []decode.Reg{flags.left, flags.right}
		if i := slices.Index(pair, c.sp); i >= 0 && s.regs[pair[1-i]].symbol == cfa {
			s.put(c.sp, s.regs[pair[1-i]])
			return true
		}
	case s.regs[flags.left].isOnStack() || s.regs[flags.left].symbol == returnAddress:
	case s.regs[flags.left].symbol >= firstEntry && c.machine.CalleeSaved>>flags.left&1 != 0:
	case condition == decode.AtMost:
		s.put(flags.left, value{atMost, flags.limit})
	case condition == decode.Below:
		s.put(flags.left, value{atMost, flags.limit - 1})
	}
	return false
}
