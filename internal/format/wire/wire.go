// Package wire holds the byte layout and the limits of each SFrame version.
// Other packages ask a Layout what it can hold instead of testing version numbers.
package wire

import (
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
)

// How a table sits in an ELF file.
const (
	SectionName                 = ".sframe"
	SectionType elf.SectionType = 0x6ffffff4 // SHT_GNU_SFRAME
	SegmentType elf.ProgType    = 0x6474e554 // PT_GNU_SFRAME
	Align                       = 8
)

// The header, which is the same in every version.
const (
	Magic      = 0xdee2
	HeaderSize = 28

	FlagSorted       = 1
	FlagFramePointer = 2
	FlagPCRelative   = 4
	FlagsOffset      = 3
)

// Bits of an FDE's info byte. Widths are coded 0, 1, 2 for 1, 2, 4 bytes.
const (
	FuncWidthMask = 0x0f
	FuncPCMask    = 0x10
	FuncKeyB      = 0x20
	FuncSignal    = 0x80

	// In the second info byte, which only layouts with an attribute have.
	FuncTypeMask = 0x1f
	FuncFlexible = 1

	MaxWidthCode = 2
)

// Fields of a row's info byte.
const (
	RowBaseSP     = 0x01
	RowCountShift = 1
	RowCountMask  = 0x0f
	RowWidthShift = 5
	RowWidthMask  = 0x03
	RowSignedRA   = 0x80
)

// WordBytes returns the bytes of data that follow a row's info byte.
func WordBytes(info byte) int {
	return int(info>>RowCountShift&RowCountMask) << (info >> RowWidthShift & RowWidthMask)
}

// Fields of a flexible row's control word.
const (
	ControlRegister = 1
	ControlDeref    = 2
	ControlReserved = 4
	ControlRegShift = 3
)

// MaxTableRows bounds the rows that a whole table may claim. Shared row lists
// would otherwise let a small file cost quadratic time.
const MaxTableRows = 1 << 28

// Layout describes one version.
type Layout struct {
	Version     uint8
	SectionType elf.SectionType // as the GNU tools of this version write it
	FDESize     int
	StartSize   int    // bytes in an FDE's start field
	AttrSize    int    // bytes of FDE fields stored in front of the rows
	MaxRows     uint32 // in one FDE
	Flags       uint8  // header flags that the version defines
	NeededFlags uint8  // header flags that its run-time readers demand
	// ImpliedRepeat is the block size of every repeating FDE, if there is no field for it.
	ImpliedRepeat uint8
	Flexible      bool // has flexible FDEs
	Signal        bool // can mark signal frames
	Outermost     bool // all readers understand a row without words
	RegisterWords bool // an odd word may name a register, where the machine allows it
	ZeroIsUnsaved bool // readers take any RA or FP word of 0 as "not saved"
	Linker        string
}

var layouts = [...]Layout{
	{
		Version: 1, SectionType: elf.SHT_PROGBITS, FDESize: 17, StartSize: 4, MaxRows: math.MaxUint32,
		Flags: FlagSorted | FlagFramePointer, NeededFlags: FlagSorted, ImpliedRepeat: 16,
		Linker: "GNU ld 2.40",
	},
	{
		Version: 2, SectionType: SectionType, FDESize: 20, StartSize: 4, MaxRows: math.MaxUint32,
		Flags: FlagSorted | FlagFramePointer | FlagPCRelative, NeededFlags: FlagSorted, RegisterWords: true,
		Linker: "GNU ld 2.45",
	},
	{
		Version: 3, SectionType: SectionType, FDESize: 16, StartSize: 8, AttrSize: 5, MaxRows: math.MaxUint16,
		Flags: FlagSorted | FlagPCRelative, NeededFlags: FlagSorted | FlagPCRelative,
		Flexible: true, Signal: true, Outermost: true, ZeroIsUnsaved: true,
		Linker: "GNU ld 2.46 or later",
	},
}

// ForVersion returns the layout of a version, or nil.
func ForVersion(version uint8) *Layout {
	if version < 1 || int(version) > len(layouts) {
		return nil
	}
	return &layouts[version-1]
}

// Newest returns the layout that can express the most.
func Newest() *Layout { return &layouts[len(layouts)-1] }

// Header is a section's header.
type Header struct {
	Version, Flags, ABI uint8
	FixedFP, FixedRA    int8
	AuxLen              uint8
	NumFDEs, NumRows    uint32
	RowsLen             uint32
	FDEsOff, RowsOff    uint32 // from the end of the auxiliary header
	Order               Order
}

// FDEsAt returns the section offset of the first FDE.
func (h *Header) FDEsAt() uint64 { return HeaderSize + uint64(h.AuxLen) + uint64(h.FDEsOff) }

// RowsAt returns the section offset of the row area.
func (h *Header) RowsAt() uint64 { return HeaderSize + uint64(h.AuxLen) + uint64(h.RowsOff) }

// ReadHeader decodes the header at the start of b.
func ReadHeader(b []byte) (Header, error) {
	if len(b) < HeaderSize {
		return Header{}, fmt.Errorf("%d bytes are too few for an SFrame header", len(b))
	}
	o := Order{Big: binary.BigEndian.Uint16(b) == Magic}
	if o.U16(b) != Magic {
		return Header{}, errors.New("no SFrame magic number at offset 0")
	}
	return Header{
		Version: b[2], Flags: b[FlagsOffset], ABI: b[4], FixedFP: int8(b[5]), FixedRA: int8(b[6]), AuxLen: b[7],
		NumFDEs: o.U32(b[8:]), NumRows: o.U32(b[12:]), RowsLen: o.U32(b[16:]),
		FDEsOff: o.U32(b[20:]), RowsOff: o.U32(b[24:]), Order: o,
	}, nil
}

// FDE holds the fields of a function descriptor, wherever its version keeps them.
type FDE struct {
	Size        uint32
	RowsOff     uint32 // of the first row, within the row area
	NumRows     uint32
	Info, Info2 uint8
	Repeat      uint8
}

// ReadFDE decodes all but the start field into a zero f. It fails if the FDE points outside rows.
func (l *Layout) ReadFDE(f *FDE, o Order, entry, rows []byte) bool {
	entry = entry[l.StartSize:l.FDESize]
	f.Size = o.U32(entry)
	f.RowsOff = o.U32(entry[4:])
	if uint64(f.RowsOff)+uint64(l.AttrSize) > uint64(len(rows)) {
		return false
	}
	switch {
	case l.AttrSize != 0:
		attr := rows[f.RowsOff:]
		f.NumRows = uint32(o.U16(attr))
		f.Info = attr[2]
		f.Info2 = attr[3]
		f.Repeat = attr[4]
		f.RowsOff += uint32(l.AttrSize)
	case l.ImpliedRepeat != 0:
		f.NumRows = o.U32(entry[8:])
		f.Info = entry[12]
		f.Repeat = l.ImpliedRepeat
	default:
		f.NumRows = o.U32(entry[8:])
		f.Info = entry[12]
		f.Repeat = entry[13]
	}
	return true
}
