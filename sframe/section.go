package sframe

import (
	"errors"
	"fmt"

	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/format/wire"
)

// Section is a view of one table. It is immutable and safe for concurrent use.
type Section struct {
	header           wire.Header
	layout           *wire.Layout
	arch             *arch.Arch
	fdes, rows       []byte
	fixedRA, fixedFP Rule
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
	s.fixedRA, s.fixedFP = fixedSlot(h.FixedRA), fixedSlot(h.FixedFP)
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
func (s *Section) Func(i int) (f Func, err error) {
	err = s.checkedFDE(i, &f, new(wire.FDE))
	return f, err
}

func (s *Section) checkedFDE(i int, f *Func, raw *wire.FDE) error {
	if i < 0 || i >= s.NumFuncs() {
		return fmt.Errorf("no SFrame FDE %d", i)
	}
	if err := s.fde(i, f, raw); err != nil {
		return fmt.Errorf("SFrame FDE %d: %w", i, err)
	}
	return nil
}

// Rows appends the rows of FDE i to dst. On an error the result holds the rows before it.
func (s *Section) Rows(dst []Row, i int) ([]Row, error) {
	var f Func
	var raw wire.FDE
	if err := s.checkedFDE(i, &f, &raw); err != nil {
		return dst, err
	}
	rest := s.rows[raw.RowsOff:]
	width := 1 << (raw.Info & wire.FuncWidthMask)
	for n := range raw.NumRows {
		size, err := rowSize(rest, width)
		dst = append(dst, Row{})
		if err == nil {
			err = s.row(&dst[len(dst)-1], rest[:size], width, f.Flexible)
		}
		if err != nil {
			return dst[:len(dst)-1], fmt.Errorf("SFrame FDE %d, row %d: %w", i, n, err)
		}
		rest = rest[size:]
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
	o := s.header.Order
	field := s.fdes[i*s.layout.FDESize:]
	base := s.startBase + uint64(i)*s.startStep
	if s.layout.StartSize == 8 {
		return base + o.U64(field)
	}
	return base + uint64(int32(o.U32(field)))
}

func (s *Section) size(i int) uint32 {
	return s.header.Order.U32(s.fdes[i*s.layout.FDESize+s.layout.StartSize:])
}

// fde fills in a zero f and raw. Like row it works in place, because copying
// small fields about was most of the time of a lookup.
func (s *Section) fde(i int, f *Func, raw *wire.FDE) error {
	inside := s.layout.ReadFDE(raw, s.header.Order, s.fdes[i*s.layout.FDESize:], s.rows)
	f.Start, f.Size = s.start(i), raw.Size
	f.Signal = raw.Info&wire.FuncSignal != 0 && s.layout.Signal
	f.KeyB = raw.Info&wire.FuncKeyB != 0 && s.arch.SignsRA
	f.Flexible = raw.Info2&wire.FuncTypeMask == wire.FuncFlexible
	switch {
	case !inside:
		return errRowsOutside
	case raw.Info&wire.FuncWidthMask > wire.MaxWidthCode:
		return errWidth
	case raw.Info2&wire.FuncTypeMask > wire.FuncFlexible:
		return errFuncType
	case raw.Info&wire.FuncPCMask != 0:
		f.Repeat = raw.Repeat
		if f.Repeat == 0 {
			return errNoRepeat
		}
	}
	return nil
}
