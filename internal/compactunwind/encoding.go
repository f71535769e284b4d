package compactunwind

import (
	"debug/macho"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
)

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

// body is the frame of a function between prologue and epilogue.
type body struct {
	cfaReg         uint16
	cfaOffset      uint64
	fpSlot, raSlot uint64 // words below the CFA; 0 if not saved
}

func (m *Image) isDWARF(encoding uint32) bool {
	if m.Arch.MachO == macho.CpuAmd64 {
		return encoding&modeMask == x86DWARF
	}
	return encoding&modeMask == armDWARF
}

// decode returns the frame of the function at [start, end).
func (m *Image) decode(encoding uint32, start, end uint64) (body, error) {
	x86, mode := m.Arch.MachO == macho.CpuAmd64, encoding&modeMask
	switch {
	case x86 && mode == x86Frame, !x86 && mode == armFrame:
		return body{cfaReg: m.Arch.FP, cfaOffset: 16, fpSlot: 2, raSlot: 1}, nil
	case !x86 && mode == armFrameless:
		return body{cfaReg: m.Arch.SP, cfaOffset: 16 * uint64(encoding>>12&0xfff)}, nil
	case x86 && (mode == x86Immediate || mode == x86Indirect):
		field := uint64(encoding >> 16 & 0xff)
		b := body{cfaReg: m.Arch.SP, cfaOffset: 8 * field, raSlot: 1}
		if mode == x86Indirect {
			size, err := m.stackImmediate(start+field, start, end)
			if err != nil {
				return b, err
			}
			b.cfaOffset = size + 8*uint64(encoding>>13&7)
		}
		saved, err := savedRegisters(encoding>>10&7, encoding&0x3ff)
		if i := slices.Index(saved, x86RBP); i >= 0 {
			b.fpSlot = uint64(1 + len(saved) - i)
		}
		return b, err
	}
	return body{}, fmt.Errorf("unknown mode %d", mode>>24)
}

// stackImmediate reads the frame size out of the prologue's subtraction from rsp.
func (m *Image) stackImmediate(at, start, end uint64) (uint64, error) {
	const subtract = "\x48\x81\xec"
	section := m.sectionAt(start)
	if at < start+uint64(len(subtract)) || at+4 > end {
		return 0, errors.New("the stack size lies outside the function")
	}
	var b [len(subtract) + 4]byte
	_, sliceOff, _ := m.slice.Outer()
	if _, err := m.slice.ReadAt(b[:], int64(section.Off+at-section.Addr)-int64(len(subtract))-sliceOff); err != nil {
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
		saved[i], permutation = int(permutation%radix), permutation/radix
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
