package sframe

import (
	"errors"
	"fmt"

	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/wire"
)

// Section is a view of one table. It is immutable and safe for concurrent use.
type Section struct {
	header     wire.Header
	layout     *wire.Layout
	arch       *arch.Arch
	fdes, rows []byte
	// The start field of FDE i counts from startBase + i*startStep.
	startBase, startStep uint64
}

// Parse returns a view of the table at the start of data, which is loaded at
// addr. It keeps data, and checks only that the parts named by the header fit.
func Parse(data []byte, addr uint64) (*Section, error) {
	h, err := wire.ReadHeader(data)
	if err != nil {
		return nil, err
	}
	s := &Section{header: h, layout: wire.ForVersion(h.Version), arch: arch.ForABI(h.ABI), startBase: addr}
	switch {
	case s.layout == nil:
		return nil, fmt.Errorf("unknown SFrame version %d at offset 2", h.Version)
	case s.arch == nil:
		return nil, fmt.Errorf("unknown SFrame ABI %d at offset 4", h.ABI)
	case s.arch.Order != h.Order:
		return nil, fmt.Errorf("the SFrame ABI at offset 4 is %s, but the table has the other byte order", s.arch.Name)
	}
	fdesEnd, rowsEnd := h.FDEsAt()+uint64(h.NumFDEs)*uint64(s.layout.FDESize), h.RowsAt()+uint64(h.RowsLen)
	if end := max(fdesEnd, rowsEnd); end > uint64(len(data)) {
		return nil, fmt.Errorf("the SFrame header describes %d bytes, but there are only %d", end, len(data))
	}
	s.fdes, s.rows = data[h.FDEsAt():fdesEnd], data[h.RowsAt():rowsEnd]
	if s.PCRelative() {
		s.startBase, s.startStep = addr+h.FDEsAt(), uint64(s.layout.FDESize)
	}
	return s, nil
}

// Version returns the version of the format.
func (s *Section) Version() Version { return Version(s.header.Version) }

// ABI returns the machine that the table is for.
func (s *Section) ABI() ABI { return ABI(s.header.ABI) }

// Sorted reports whether the header says that functions are in address order.
func (s *Section) Sorted() bool { return s.header.Flags&wire.FlagSorted != 0 }

// PCRelative reports whether start addresses count from their own field
// rather than from the start of the section.
func (s *Section) PCRelative() bool { return s.header.Flags&wire.FlagPCRelative != 0 }

// Size returns the bytes that the table takes, without padding behind it.
func (s *Section) Size() int {
	return max(int(s.header.FDEsAt())+len(s.fdes), int(s.header.RowsAt())+len(s.rows))
}

// NumFuncs returns the number of FDEs.
func (s *Section) NumFuncs() int { return int(s.header.NumFDEs) }

// Func returns FDE i.
func (s *Section) Func(i int) (Func, error) {
	if i < 0 || i >= s.NumFuncs() {
		return Func{}, fmt.Errorf("no SFrame FDE %d", i)
	}
	f, _, err := s.fde(i)
	if err != nil {
		return f, fmt.Errorf("SFrame FDE %d: %w", i, err)
	}
	return f, nil
}

// Rows appends the rows of FDE i to dst. On an error the result holds the rows before it.
func (s *Section) Rows(dst []Row, i int) ([]Row, error) {
	if _, err := s.Func(i); err != nil {
		return dst, err
	}
	f, raw, _ := s.fde(i)
	rest, width := s.rows[raw.RowsOff:], 1<<(raw.Info&wire.FuncWidthMask)
	for n := range raw.NumRows {
		size, err := rowSize(rest, width)
		var row Row
		if err == nil {
			row, err = s.row(rest[:size], width, f.Flexible)
		}
		if err != nil {
			return dst, fmt.Errorf("SFrame FDE %d, row %d: %w", i, n, err)
		}
		dst, rest = append(dst, row), rest[size:]
	}
	return dst, nil
}

var (
	errRowsOutside = errors.New("its rows lie outside the row area")
	errWidth       = errors.New("unknown width code")
	errFuncType    = errors.New("unknown FDE type")
	errNoRepeat    = errors.New("it repeats with a block size of 0")
)

func (s *Section) start(i int) uint64 {
	o, field := s.header.Order, s.fdes[i*s.layout.FDESize:]
	base := s.startBase + uint64(i)*s.startStep
	if s.layout.StartSize == 8 {
		return base + o.U64(field)
	}
	return base + uint64(int32(o.U32(field)))
}

func (s *Section) fde(i int) (Func, wire.FDE, error) {
	raw, inside := s.layout.ReadFDE(s.header.Order, s.fdes[i*s.layout.FDESize:], s.rows)
	f := Func{
		Start: s.start(i), Size: raw.Size,
		Signal:   s.layout.Signal && raw.Info&wire.FuncSignal != 0,
		KeyB:     s.arch.SignsRA && raw.Info&wire.FuncKeyB != 0,
		Flexible: raw.Info2&wire.FuncTypeMask == wire.FuncFlexible,
	}
	switch {
	case !inside:
		return f, raw, errRowsOutside
	case raw.Info&wire.FuncWidthMask > wire.MaxWidthCode:
		return f, raw, errWidth
	case raw.Info2&wire.FuncTypeMask > wire.FuncFlexible:
		return f, raw, errFuncType
	case raw.Info&wire.FuncPCMask != 0:
		if f.Repeat = raw.Repeat; f.Repeat == 0 {
			return f, raw, errNoRepeat
		}
	}
	return f, raw, nil
}
