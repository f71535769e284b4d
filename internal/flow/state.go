package flow

import (
	"math/bits"

	"github.com/sframegen/sframegen/internal/arch/decode"
)

// A symbol stands for a number that is not known until the program runs, but that
// stays the same throughout one call of a function.
type symbol uint32

const (
	unknown       symbol = iota
	constant             // zero, so the value is its offset
	atMost               // an index that has been compared: the offset is its limit
	global               // what is stored at the address that the offset gives
	cfa                  // the caller's SP
	returnAddress        // an offset says that it is signed
	firstEntry           // what register 0 held at the start; the other registers follow

	firstElement symbol = 1 << 28 // an element of one of walk.tables
	firstContent symbol = 2 << 28 // what one of walk.contents held at the start
	firstBase    symbol = 4 << 28 // SP after it was moved by an amount that varies
)

// value is a symbol plus an offset. The zero value is unknown.
type value struct {
	symbol symbol
	offset int32
}

func number(n int64) value { return value{symbol: constant}.plus(n) }

func entryValue(r decode.Reg) value { return value{symbol: firstEntry + symbol(r)} }

// newBase names the stack pointer that comes into being at addr. Instructions and
// meeting points at the same address get different names.
func newBase(addr uint64, isMeeting bool) value {
	name := firstBase + symbol(addr%(1<<29))*2
	if isMeeting {
		name++
	}
	return value{symbol: name}
}

func (v value) plus(n int64) value {
	sum := int64(v.offset) + n
	switch {
	case n == 0:
		return v
	case v.symbol == unknown || v.symbol == atMost || v.symbol == global || sum != int64(int32(sum)):
		return value{}
	}
	return value{v.symbol, int32(sum)}
}

func (v value) isOnStack() bool { return v.symbol == cfa || v.symbol >= firstBase }

func (v value) isElement() bool { return v.symbol >= firstElement && v.symbol < firstContent }

func (v value) isContent() bool { return v.symbol >= firstContent && v.symbol < firstBase }

// entryRegister returns the register whose first value v is made from.
func (v value) entryRegister() (decode.Reg, bool) {
	return decode.Reg(v.symbol - firstEntry), v.symbol >= firstEntry && v.symbol < firstElement
}

// slot is eight bytes of the stack with a content that matters.
type slot struct {
	addr, content value
	// isFreed is set once SP has risen above it. No row may name it then, even if SP
	// comes down again: a signal handler may have run in between.
	isFreed bool
}

func (s *slot) isSame(other *slot) bool {
	return s.addr.differs(other.addr)|s.content.differs(other.content) == 0 && s.isFreed == other.isFreed
}

const (
	slotSize = 8
	maxSlots = 20 // AArch64 saves twelve registers
)

// comparison is what the flags were last set by.
type comparison struct {
	isSet       bool
	left, right decode.Reg
	limit       int32 // in place of right
}

// dropIfWritten forgets the comparison if one of its registers is among these.
func (c *comparison) dropIfWritten(registers uint64) {
	if (registers>>(c.left&63)|registers>>(c.right&63))&1 != 0 {
		*c = comparison{}
	}
}

// state is what holds at an instruction, by whichever path it is reached.
type state struct {
	// known has a bit for each register whose value is not unknown, so that loops can skip the others.
	known    uint64
	regs     [decode.Scratch + 1]value // written only by put
	flags    comparison
	numSlots int
	slots    [maxSlots]slot
}

func (s *state) get(r decode.Reg) value {
	if r == decode.NoReg {
		return number(0)
	}
	return s.regs[r]
}

func (s *state) put(r decode.Reg, v value) {
	bit := uint64(1) << (r & 63)
	known := s.known | bit
	if v.symbol == unknown {
		known &^= bit
	}
	s.known = known
	s.regs[r] = v
}

// lowest returns the first register of a set.
func lowest(registers uint64) decode.Reg { return decode.Reg(bits.TrailingZeros64(registers)) }

// differs is != without a branch, which the processor would often guess wrong.
func (v value) differs(other value) uint64 {
	difference := uint64(v.symbol^other.symbol) | uint64(uint32(v.offset^other.offset))
	return -difference >> 63
}

func (s *state) load(addr value) value { return s.slotAt(addr).content }

func (s *state) slotAt(addr value) slot {
	for i := range s.numSlots {
		if s.slots[i].addr == addr {
			return s.slots[i]
		}
	}
	return slot{}
}

// free marks the slots from an offset up to sp.
func (s *state) free(from int32, sp value) {
	for i := range s.numSlots {
		if addr := s.slots[i].addr; addr.symbol == sp.symbol && from <= addr.offset && addr.offset < sp.offset {
			s.slots[i].isFreed = true
		}
	}
}

func (s *state) remove(i int) {
	s.numSlots--
	copy(s.slots[i:], s.slots[i+1:s.numSlots+1])
}

// forget drops the slots that overlap the offsets [from, to) of a base, and reports whether there were any.
func (s *state) forget(base symbol, from, to int64) (found bool) {
	for i := s.numSlots - 1; i >= 0; i-- {
		addr := s.slots[i].addr
		if addr.symbol == base && int64(addr.offset) < to && int64(addr.offset)+slotSize > from {
			s.remove(i)
			found = true
		}
	}
	return found
}

// remember adds a slot if there is room. Prologues come first, so their slots always fit.
func (s *state) remember(addr, content value) {
	if s.numSlots < maxSlots {
		s.slots[s.numSlots] = slot{addr: addr, content: content}
		s.numSlots++
	}
}

// meet keeps what also holds in other, which arrives at addr, and reports whether that is less.
func (s *state) meet(other *state, sp decode.Reg, addr uint64) (changed bool) {
	lost := s.known &^ other.known
	for both := s.known & other.known; both != 0; both &= both - 1 {
		r := lowest(both)
		lost |= s.regs[r].differs(other.regs[r]) << (r & 63)
	}
	for ; lost != 0; lost &= lost - 1 {
		r := lowest(lost)
		left := value{}
		if r == sp {
			left = newBase(addr, true)
		}
		changed = changed || s.regs[r] != left
		s.put(r, left)
	}
	for i := s.numSlots - 1; i >= 0; i-- {
		isInSamePlace := i < other.numSlots && other.slots[i].isSame(&s.slots[i])
		if isInSamePlace {
			continue
		}
		own := &s.slots[i]
		switch theirs := other.slotAt(own.addr); {
		case theirs.content != own.content:
			s.remove(i)
			changed = true
		case theirs.isFreed && !own.isFreed:
			own.isFreed = true
			changed = true
		}
	}
	if s.flags.isSet && s.flags != other.flags {
		s.flags = comparison{}
		changed = true
	}
	return changed
}
