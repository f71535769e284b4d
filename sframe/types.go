// Package sframe reads SFrame stack-trace tables and walks stacks with them.
//
// It reads versions 1, 2 (both errata) and 3 in either byte order, in place:
// [Parse] checks the header only, and [Section.Lookup] allocates nothing. Rows
// are presented the same way whatever the version and the machine. A [Cursor]
// applies them to a stack. The package needs only the standard library.
package sframe

import (
	"fmt"

	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/format/wire"
)

// Version is a version of the SFrame format.
type Version uint8

// The versions of the format.
const (
	V1 Version = 1
	V2 Version = 2
	V3 Version = 3
)

// String returns "v1", "v2" or "v3".
func (v Version) String() string { return fmt.Sprintf("v%d", uint8(v)) }

// ABI is a machine and its byte order, numbered as in a table's header.
type ABI uint8

// The machines that SFrame knows.
const (
	AArch64BE ABI = 1
	AArch64   ABI = 2
	AMD64     ABI = 3
	S390X     ABI = 4
)

// String returns the machine's name, such as "x86-64".
func (abi ABI) String() string {
	if a := arch.ForABI(uint8(abi)); a != nil {
		return a.Name
	}
	return fmt.Sprintf("abi%d", uint8(abi))
}

// Registers returns the DWARF numbers of the stack pointer, the frame pointer and
// the register or column that holds the return address. They are 0 for an unknown ABI.
func (abi ABI) Registers() (sp, fp, ra uint16) {
	if a := arch.ForABI(uint8(abi)); a != nil {
		return a.SP, a.FP, a.RA
	}
	return 0, 0, 0
}

// How an ELF file holds a table. Package debug/elf has no names for these.
const (
	SegmentType = wire.SegmentType // PT_GNU_SFRAME
	SectionType = wire.SectionType // SHT_GNU_SFRAME; GNU tools before 2.45 write SHT_PROGBITS
	SectionName = wire.SectionName
)

// Base says what a Rule starts from.
type Base uint8

// The bases of a Rule.
const (
	Same      Base = iota // the register still holds the caller's value
	Undefined             // there is no value: for RA, this is the outermost frame
	CFA                   // the canonical frame address
	Register              // the register Rule.Reg
)

// Rule gives a value: its base plus Offset, loaded from memory if Deref is set.
// Fields that do not apply are zero, so rules compare with ==.
type Rule struct {
	Base   Base
	Deref  bool
	Reg    uint16 // DWARF number
	Offset int32
}

// Format writes the rule as readelf does where it can: "sp+16" is a value,
// "c-8" the stack slot at CFA-8, "*(fp-8)" any other load, and "u" unsaved.
func (r Rule) Format(abi ABI) string {
	switch {
	case r.Base == Same:
		return "u"
	case r.Base == Undefined:
		return "undefined"
	case r.Base == CFA && r.Deref:
		return fmt.Sprintf("c%+d", r.Offset)
	case r.Base == CFA:
		return fmt.Sprintf("cfa%+d", r.Offset)
	}
	name := fmt.Sprintf("reg%d", r.Reg)
	if a := arch.ForABI(uint8(abi)); a != nil {
		name = a.RegisterName(r.Reg)
	}
	if r.Deref {
		return fmt.Sprintf("*(%s%+d)", name, r.Offset)
	}
	return fmt.Sprintf("%s%+d", name, r.Offset)
}

// Frame says how to find the caller. Offsets are plain bytes on every machine,
// and a fixed RA slot is spelled out. In the outermost frame RA is Undefined and
// all else is zero.
type Frame struct {
	CFA, FP, RA Rule
	SignedRA    bool // RA carries a pointer authentication code
}

// Outermost reports whether the frame has no caller.
func (f Frame) Outermost() bool { return f.RA.Base == Undefined }

// Row is the Frame in force from Offset up to the next row.
type Row struct {
	Offset uint32 // from the start of the function, or of the block if it repeats
	Frame
}

// Func is the range of code that one FDE describes.
type Func struct {
	Start    uint64
	Size     uint32
	Repeat   uint8 // if not 0, the rows apply anew to each block of this many bytes (PCMASK)
	Signal   bool  // a signal trampoline: the caller's PC is not a return address
	KeyB     bool  // return addresses are signed with key B, not A
	Flexible bool  // the rows use version 3's flexible encoding
}

// End returns the first address after the function.
func (f Func) End() uint64 { return f.Start + uint64(f.Size) }
