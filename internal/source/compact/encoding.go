package compact

import (
	"debug/macho"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/sframegen/sframegen/sframe"
)

// An encoding has a mode in its top bits, which says how to read the rest.
const (
	modeMask = 0x0f000000

	x86Frame     = 0x01000000
	x86Immediate = 0x02000000
	x86Indirect  = 0x03000000
	x86DWARF     = 0x04000000
	x86RBP       = 6 // among the six registers that an encoding can save

	armFrameless = 0x02000000
	armDWARF     = 0x03000000
	armFrame     = 0x04000000
)

func (t *Table) isX86() bool { return t.program.Arch.MachO == macho.CpuAmd64 }

func (t *Table) isDWARF(encoding uint32) bool {
	if t.isX86() {
		return encoding&modeMask == x86DWARF
	}
	return encoding&modeMask == armDWARF
}

func above(reg uint16, offset int32) sframe.Rule {
	return sframe.Rule{Base: sframe.Register, Reg: reg, Offset: offset}
}

// slot is the nth word below the CFA.
func slot(n int) sframe.Rule {
	return sframe.Rule{Base: sframe.CFA, Deref: true, Offset: int32(-8 * n)}
}

// decode returns the frame in the body of the function at [start, end).
func (t *Table) decode(encoding uint32, start, end uint64) (sframe.Frame, error) {
	a := t.program.Arch
	x86 := t.isX86()
	mode := encoding & modeMask
	switch {
	case x86 && mode == x86Frame, !x86 && mode == armFrame:
		return sframe.Frame{CFA: above(a.FP, 16), FP: slot(2), RA: slot(1)}, nil
	case !x86 && mode == armFrameless:
		return sframe.Frame{CFA: above(a.SP, 16*int32(encoding>>12&0xfff))}, nil
	case x86 && (mode == x86Immediate || mode == x86Indirect):
		return t.decodeFrameless(encoding, start, end)
	}
	return sframe.Frame{}, fmt.Errorf("unknown mode %d", mode>>24)
}

func (t *Table) decodeFrameless(encoding uint32, start, end uint64) (sframe.Frame, error) {
	// The field is the frame's size in words, or the place of that size in the code.
	field := uint64(encoding >> 16 & 0xff)
	size := 8 * field
	if encoding&modeMask == x86Indirect {
		subtracted, err := t.stackImmediate(start+field, start, end)
		if err != nil {
			return sframe.Frame{}, err
		}
		size = subtracted + 8*uint64(encoding>>13&7)
	}
	if size > math.MaxInt32 {
		return sframe.Frame{}, errors.New("its frame is over 2 GiB")
	}
	frame := sframe.Frame{CFA: above(t.program.Arch.SP, int32(size)), RA: slot(1)}
	saved, err := savedRegisters(encoding>>10&7, encoding&0x3ff)
	if i := slices.Index(saved, x86RBP); i >= 0 {
		frame.FP = slot(1 + len(saved) - i)
	}
	return frame, err
}

// stackImmediate reads the frame size out of the prologue's subtraction from rsp.
func (t *Table) stackImmediate(at, start, end uint64) (uint64, error) {
	const subtract = "\x48\x81\xec"
	if at < start+uint64(len(subtract)) || at+4 > end {
		return 0, errors.New("the stack size lies outside the function")
	}
	var b [len(subtract) + 4]byte
	if err := t.program.ReadCode(b[:], at-uint64(len(subtract))); err != nil {
		return 0, err
	}
	if string(b[:len(subtract)]) != subtract {
		return 0, errors.New("it points at no subtraction from rsp")
	}
	return uint64(binary.LittleEndian.Uint32(b[len(subtract):])), nil
}

// savedRegisters returns the pushed registers from the lowest address up. The
// permutation is a number in mixed radix: each digit picks one of the registers left.
func savedRegisters(count, permutation uint32) ([]int, error) {
	left := []int{1, 2, 3, 4, 5, x86RBP}
	if int(count) > len(left) {
		return nil, errors.New("it saves more registers than there are")
	}
	saved := make([]int, count)
	for i := len(saved) - 1; i >= 0; i-- {
		radix := uint32(len(left) - i)
		saved[i] = int(permutation % radix)
		permutation /= radix
	}
	if permutation != 0 {
		return nil, errors.New("its register permutation is out of range")
	}
	for i, digit := range saved {
		saved[i] = left[digit]
		left = slices.Delete(left, digit, digit+1)
	}
	return saved, nil
}
