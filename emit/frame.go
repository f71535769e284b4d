package emit

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/sframegen/sframegen/internal/format/wire"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/sframe"
)

// A row is an offset, an info byte and up to six words of one width. A default row has
// one word for each of the CFA, RA and FP, and leaves out those that need none. A
// flexible row puts a control word in front of each, which says what the offset counts
// from. This file decides which kind can say a frame, and writes it.

// Obstacle returns "" if the table's version can say f exactly. Otherwise it
// returns the name of the reason, such as "cfa-register".
func (b *Builder) Obstacle(f *sframe.Frame) string {
	obstacle := b.defaultObstacle(f)
	if obstacle == "" || !b.layout.Flexible {
		return obstacle
	}
	a := b.arch
	switch {
	case f.CFA.Base != sframe.Register:
		return reason.CFAExpression
	case f.CFA.Reg >= a.Registers:
		return reason.CFARegister
	case !b.cfaFits(f.CFA.Offset):
		return reason.OffsetRange
	case !b.flexibleFits(f.RA) || f.RA.Base == sframe.Same && a.FixedRA != 0:
		return reason.RARule
	case !b.flexibleFits(f.FP):
		return reason.FPRule
	case f.SignedRA && !a.SignsRA:
		return reason.RARule
	}
	return ""
}

func (b *Builder) flexibleFits(r sframe.Rule) bool {
	// CFA + n without a load would have the control word 0, which means padding.
	return r.Base == sframe.Same || r.Base == sframe.CFA && r.Deref || r.Base == sframe.Register && r.Reg < b.arch.Registers
}

func (b *Builder) cfaFits(offset int32) bool { return offset&(b.arch.CFAScale-1) == 0 }

func (b *Builder) isFixedRA(r sframe.Rule) bool {
	return b.arch.FixedRA != 0 && r.Base == sframe.CFA && r.Deref && r.Offset == int32(b.arch.FixedRA)
}

// defaultObstacle is Obstacle for a function that is not flexible.
func (b *Builder) defaultObstacle(f *sframe.Frame) string {
	a := b.arch
	switch {
	case f.RA.Base == sframe.Undefined:
		if b.layout.Outermost {
			return ""
		}
		return reason.Outermost
	case f.CFA.Base != sframe.Register:
		return reason.CFAExpression
	case f.CFA.Deref:
		return reason.CFAIndirect
	case f.CFA.Reg != a.SP && f.CFA.Reg != a.FP:
		return reason.CFARegister
	case !b.cfaFits(f.CFA.Offset):
		return reason.OffsetRange
	case f.SignedRA && !a.SignsRA:
		return reason.RARule
	case !b.isFixedRA(f.RA) && (a.FixedRA != 0 || !b.wordFits(f.RA, true)):
		return reason.RARule
	case f.FP.Base == sframe.Same:
		return ""
	case !b.wordFits(f.FP, b.layout.ZeroIsUnsaved || a.RAPadding) || f.RA.Base == sframe.Same && !a.RAPadding:
		return reason.FPRule
	}
	return ""
}

// wordFits reports whether one word of a default row can say r.
func (b *Builder) wordFits(r sframe.Rule, zeroIsUnsaved bool) bool {
	oddIsRegister := b.arch.RegisterWords && b.layout.RegisterWords
	switch r.Base {
	case sframe.CFA:
		return r.Deref && (r.Offset != 0 || !zeroIsUnsaved) && (r.Offset&1 == 0 || !oddIsRegister)
	case sframe.Register:
		return oddIsRegister && !r.Deref && r.Offset == 0 && r.Reg < b.arch.Registers
	}
	return r.Base == sframe.Same
}

func widthCode(unsigned uint32) uint8 {
	switch {
	case unsigned <= math.MaxUint8:
		return 0
	case unsigned <= math.MaxUint16:
		return 1
	}
	return 2
}

// words collects the data words of a row.
type words struct {
	values [6]int32
	count  int
	span   uint32 // has the highest bit that any word needs
}

func (w *words) signed(v int32) {
	w.values[w.count] = v
	w.count++
	w.span |= uint32(v^v>>31) << 1
}

// control adds the control word of a flexible rule. It is unsigned, and always fits a byte.
func (w *words) control(r sframe.Rule) {
	var c int32
	if r.Base == sframe.Register {
		c = int32(r.Reg)<<wire.ControlRegShift | wire.ControlRegister
	}
	if r.Deref {
		c |= wire.ControlDeref
	}
	w.values[w.count] = c
	w.count++
}

func (w *words) saved(r sframe.Rule, flexible bool) {
	switch {
	case r.Base == sframe.Same:
		w.signed(0)
	case flexible:
		w.control(r)
		w.signed(r.Offset)
	case r.Base == sframe.Register:
		w.signed(int32(r.Reg)<<1 | 1)
	default:
		w.signed(r.Offset)
	}
}

func (b *Builder) cfaWord(offset int32) int32 {
	if b.arch.CFAScale == 1 { // spares most machines a division in every row
		return offset - b.arch.CFABias
	}
	return offset/b.arch.CFAScale - b.arch.CFABias/b.arch.CFAScale
}

// appendRows reports false at a row that is out of order or has an obstacle.
func (b *Builder) appendRows(dst []byte, rows []sframe.Row, offsetWidth int, flexible bool) ([]byte, bool) {
	shortCut := !flexible && offsetWidth <= 2 && b.arch.CFAScale == 1 && !b.arch.Order.Big
	for i := 0; i < len(rows); {
		row := &rows[i]
		ascends := i == 0 || row.Offset > rows[i-1].Offset
		fits := b.defaultObstacle(&row.Frame) == "" || flexible && b.Obstacle(&row.Frame) == ""
		if !ascends || !fits {
			return dst, false
		}
		dst = b.arch.Order.Append(dst, offsetWidth, uint64(row.Offset))
		at := len(dst)
		dst = b.appendFrame(dst, &row.Frame, flexible)
		i++
		if i < len(rows) && shortCut && len(dst)-at > 1 && dst[at]>>wire.RowWidthShift&wire.RowWidthMask == 0 {
			var n int
			dst, n = b.appendMoves(dst, len(dst)-at, row, rows[i:], offsetWidth)
			i += n
		}
	}
	return dst, true
}

// appendMoves is a short cut for most rows, which are the row before with another
// one-byte CFA word. model's encoding, of one-byte words, is the last size bytes
// of dst. It returns how many of rows it could append.
func (b *Builder) appendMoves(dst []byte, size int, model *sframe.Row, rows []sframe.Row, offsetWidth int) ([]byte, int) {
	const store, batch = 8, 64 // each row is written as one number of eight bytes
	rows = rows[:min(len(rows), batch)]
	at := len(dst)
	stride := offsetWidth + size
	buf := slices.Grow(dst, len(rows)*stride+store)
	buf = buf[:cap(buf)]
	template := uint64(buf[at-size]) | uint64(buf[at-size+2])<<16 | uint64(buf[at-size+3])<<24
	shift := 8 * offsetWidth & 31
	template <<= shift
	bias := b.arch.CFABias
	previous := model.Offset
	for n := range rows {
		row := &rows[n]
		word := row.CFA.Offset - bias
		if word != int32(int8(word)) || row.Offset <= previous || row.FP != model.FP || row.RA != model.RA ||
			row.SignedRA != model.SignedRA || row.CFA.Base != sframe.Register || row.CFA.Deref || row.CFA.Reg != model.CFA.Reg {
			return buf[:at], n
		}
		previous = row.Offset
		binary.LittleEndian.PutUint64(buf[at:], template|uint64(uint8(word))<<8<<shift|uint64(previous))
		at += stride
	}
	return buf[:at], len(rows)
}

// appendFrame appends a row's info byte and words.
func (b *Builder) appendFrame(dst []byte, f *sframe.Frame, flexible bool) []byte {
	if f.RA.Base == sframe.Undefined {
		return append(dst, 0)
	}
	a := b.arch
	var w words
	var info byte
	if flexible {
		w.control(f.CFA)
	} else if f.CFA.Reg == a.SP {
		info = wire.RowBaseSP
	}
	w.signed(b.cfaWord(f.CFA.Offset))
	ra := f.RA
	savesFP := f.FP.Base != sframe.Same
	if b.isFixedRA(ra) {
		ra = sframe.Rule{}
	}
	if ra.Base != sframe.Same || savesFP && (flexible || a.FixedRA == 0) {
		w.saved(ra, flexible)
	}
	if savesFP {
		w.saved(f.FP, flexible)
	}
	if f.SignedRA {
		info |= wire.RowSignedRA
	}
	code := widthCode(w.span)
	dst = append(dst, info|byte(w.count)<<wire.RowCountShift|code<<wire.RowWidthShift)
	for _, v := range w.values[:w.count] {
		dst = a.Order.Append(dst, 1<<code, uint64(v))
	}
	return dst
}
