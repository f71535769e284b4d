package sframe

import (
	"encoding/binary"

	"github.com/sframegen/sframegen/internal/format/wire"
)

// A lookup is a search over the FDEs, which have a fixed size, and then a scan of one
// FDE's rows, which do not. It reads the table where it lies, and decodes only the row
// that it returns.

// Lookup returns the function that holds pc and the row in force there. It
// reports false if there is none, or if the table is damaged at that place.
// For a return address, pass the address minus one.
func (s *Section) Lookup(pc uint64) (f Func, row Row, ok bool) {
	var raw wire.FDE
	if i := s.find(pc); i < 0 || s.fde(i, &f, &raw) != nil || pc-f.Start >= uint64(f.Size) {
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
	if at == end || end > len(rows) || s.row(&row, rows[at:end], width, f.Flexible) != nil {
		return Func{}, Row{}, false
	}
	return f, row, true
}

// lastRowUpTo returns the extent of the last row that starts at or before
// offset. It looks at nothing but offsets and info bytes. If the rows are cut
// short, end lies past them.
func lastRowUpTo(rows []byte, count uint32, width int, offset uint32, o wire.Order) (at, end int) {
	shift := uint(32-8*width) & 31 // one wide load serves every width
	for ; count > 0; count-- {
		var start uint32
		switch {
		case end+4 < len(rows) && o.Big:
			start = binary.BigEndian.Uint32(rows[end:]) >> shift
		case end+4 < len(rows):
			start = binary.LittleEndian.Uint32(rows[end:]) << shift >> shift
		case end+width < len(rows):
			start = uint32(o.Uint(rows[end:], width))
		default:
			return at, len(rows) + 1
		}
		if start > offset {
			break
		}
		at = end
		end += width + 1 + wire.WordBytes(rows[end+width])
	}
	return at, end
}

// find returns the only FDE that can hold pc, or -1.
func (s *Section) find(pc uint64) int {
	n := s.NumFuncs()
	if !s.Sorted() {
		for i := range n {
			if pc-s.start(i) < uint64(s.size(i)) {
				return i
			}
		}
		return -1
	}
	if n == 0 {
		return -1
	}
	i := s.search(pc)
	// GNU as writes empty FDEs, which may sort behind a real one at the same address.
	for i > 0 && s.size(i) == 0 && s.start(i-1) == s.start(i) {
		i--
	}
	return i
}

// search returns the last FDE that starts at or before pc, or else the first.
// It takes no branch on what it reads, since for a profiler's PCs none could be
// predicted, and it probes several places at a time, so that cache misses overlap.
func (s *Section) search(pc uint64) int {
	fdes := s.fdes
	o := s.header.Order
	size := s.layout.FDESize
	wide := s.layout.StartSize == 8
	target := int64(pc - s.startBase)
	step := int64(s.startStep)
	// above is all ones if FDE i starts above pc, and else 0.
	above := func(i int) int {
		field := fdes[i*size:][:8]
		if wide {
			return int((target - int64(i)*step - int64(o.U64(field))) >> 63)
		}
		return int((target - int64(i)*step - int64(int32(o.U32(field)))) >> 63)
	}
	i := 0
	n := s.NumFuncs()
	for ; n >= 16; n -= 7 * (n >> 3) {
		d := n >> 3
		i += d * (7 + above(i+d) + above(i+2*d) + above(i+3*d) + above(i+4*d) + above(i+5*d) + above(i+6*d) + above(i+7*d))
	}
	for ; n >= 4; n -= 3 * (n >> 2) {
		quarter := n >> 2
		i += quarter * (3 + above(i+quarter) + above(i+2*quarter) + above(i+3*quarter))
	}
	for ; n > 1; n-- {
		i += 1 + above(i+1)
	}
	return i
}
