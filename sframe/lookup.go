package sframe

import "github.com/sframegen/sframegen/internal/wire"

// Lookup returns the function that holds pc and the row in force there. It
// reports false if there is none, or if the table is damaged at that place.
// For a return address, pass the address minus one.
func (s *Section) Lookup(pc uint64) (Func, Row, bool) {
	i := s.find(pc)
	if i < 0 {
		return Func{}, Row{}, false
	}
	f, raw, err := s.fde(i)
	if err != nil || pc-f.Start >= uint64(f.Size) {
		return Func{}, Row{}, false
	}
	if raw.NumRows == 0 && s.layout.Outermost && !f.Signal && !f.Flexible {
		return f, Row{Frame: outermost}, true
	}
	offset := uint32(pc - f.Start)
	if f.Repeat != 0 {
		offset %= uint32(f.Repeat)
	}
	rows, width := s.rows[raw.RowsOff:], 1<<(raw.Info&wire.FuncWidthMask)
	at, end := lastRowUpTo(rows, raw.NumRows, width, offset, s.header.Order)
	if at == end || end > len(rows) {
		return Func{}, Row{}, false
	}
	row, err := s.row(rows[at:end], width, f.Flexible)
	if err != nil {
		return Func{}, Row{}, false
	}
	return f, row, true
}

// lastRowUpTo returns the extent of the last row that starts at or before
// offset. It looks at nothing but offsets and info bytes. If the rows are cut
// short, end lies past them.
func lastRowUpTo(rows []byte, count uint32, width int, offset uint32, o wire.Order) (at, end int) {
	for ; count > 0; count-- {
		if end+width >= len(rows) {
			return at, len(rows) + 1
		}
		start := uint32(rows[end])
		if width == 2 {
			start = uint32(o.U16(rows[end:]))
		} else if width == 4 {
			start = o.U32(rows[end:])
		}
		if start > offset {
			break
		}
		at, end = end, end+width+1+wire.WordBytes(rows[end+width])
	}
	return at, end
}

// find returns the only FDE that can hold pc, or -1.
func (s *Section) find(pc uint64) int {
	n := s.NumFuncs()
	if !s.Sorted() {
		for i := range n {
			if f, _, _ := s.fde(i); pc-f.Start < uint64(f.Size) {
				return i
			}
		}
		return -1
	}
	if n == 0 {
		return -1
	}
	i := 0
	for n > 1 {
		half := n / 2
		if s.start(i+half) <= pc {
			i += half
		}
		n -= half
	}
	// GNU as writes empty FDEs, which may sort behind a real one at the same address.
	for i > 0 && s.header.Order.U32(s.fdes[i*s.layout.FDESize+s.layout.StartSize:]) == 0 && s.start(i-1) == s.start(i) {
		i--
	}
	return i
}
