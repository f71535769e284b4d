// Package cfi parses and evaluates DWARF call frame information of 64-bit
// targets, in the .eh_frame and .debug_frame formats.
//
// It follows what a stack trace needs: the canonical frame address (CFA), the
// stack and frame pointers, the return address and its signing state. Rules for
// other registers are read and dropped. Damage is local: [Parse] lists the
// records that it could not read and returns the rest, and an [Evaluator] yields
// a function's rows up to its first bad instruction. Time and memory are linear
// in the size of the section.
package cfi

import (
	"fmt"

	"github.com/sframegen/sframegen/internal/format/wire"
	"github.com/sframegen/sframegen/internal/sys/large"
)

// Limits on input, far above what real files bring.
const (
	maxSectionSize = 1 << 30
	maxStateDepth  = 256
	maxFuncRows    = 1 << 22
	maxFaults      = 100
	// No toolchain leaves a remembered state in a CIE, and each takes memory for good.
	maxCIEStates = 1024
)

// Config tells Parse what the section's bytes do not.
type Config struct {
	Addr       uint64 // where the section is loaded, for PC-relative pointers
	TextAddr   uint64 // base of DW_EH_PE_textrel pointers
	DataAddr   uint64 // base of DW_EH_PE_datarel pointers
	BigEndian  bool
	DebugFrame bool   // the format is that of .debug_frame
	SP, FP     uint16 // DWARF numbers of the stack and frame pointers
	PC         uint16 // DWARF number of the program counter; 0 if it has none
	SignsRA    bool   // AArch64: opcodes 0x2b to 0x2d and register 34 hold the signing state
	// ReadPointer loads the target of a DW_EH_PE_indirect pointer. It may be nil.
	ReadPointer func(addr uint64) (uint64, bool)
}

// Section is a parsed section. It is immutable and safe for concurrent use.
type Section struct {
	FDEs   []FDE    // in the order of the section, empty ones included
	Faults []*Error // the first hundred records that could not be read

	data      []byte
	config    Config
	order     wire.Order
	cieStates int // that all its CIEs have left remembered
}

// FDE describes one range of code, usually a function.
type FDE struct {
	Start, Size uint64
	cie         *cie
	code, end   uint32 // the instructions, as offsets in the section
}

// Signal reports whether the code is a signal trampoline (augmentation S).
func (f *FDE) Signal() bool { return f.cie.signal }

// KeyB reports whether return addresses are signed with key B (augmentation B).
func (f *FDE) KeyB() bool { return f.cie.keyB }

// ReturnColumn returns the DWARF register that Row.RA is the rule of.
func (f *FDE) ReturnColumn() uint16 { return f.cie.returnColumn }

// Error is a fault at a place in a section.
type Error struct {
	Offset int
	Err    error
}

func (e *Error) Error() string { return fmt.Sprintf("offset %#x: %v", e.Offset, e.Err) }

func (e *Error) Unwrap() error { return e.Err }

// Parse reads the records of a section and keeps data. It fails only for a
// section above 1 GiB.
func Parse(data []byte, config Config) (*Section, error) {
	if len(data) > maxSectionSize {
		return nil, fmt.Errorf("%d bytes of CFI are over the limit of %d", len(data), maxSectionSize)
	}
	s := &Section{data: data, config: config, order: wire.Order{Big: config.BigEndian}}
	p := parser{Section: s, cies: map[int]*cie{}}
	if config.DebugFrame {
		p.readCIEs()
	}
	const fdeSize = 40 // bytes; a guess that spares a pass over the section
	s.FDEs = large.Make[FDE](len(data) / fdeSize)
	p.readFDEs()
	return s, nil
}
