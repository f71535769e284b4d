package sframe

import (
	"errors"
	"math"

	"github.com/sframegen/sframegen/internal/format/wire"
)

var (
	errRowCut    = errors.New("it runs past the end of the row area")
	errWordCount = errors.New("its number of words is not one that the ABI defines")
	errControl   = errors.New("invalid control word")
	errCFARange  = errors.New("its CFA offset does not fit 32 bits")

	outermost = Frame{RA: Rule{Base: Undefined}}
)

func rowSize(b []byte, offsetWidth int) (int, error) {
	if len(b) <= offsetWidth {
		return 0, errRowCut
	}
	size := offsetWidth + 1 + wire.WordBytes(b[offsetWidth])
	if size > len(b) {
		return 0, errRowCut
	}
	return size, nil
}

// wordReader hands out the data words of one row.
type wordReader struct {
	data      []byte
	at, width int
	order     wire.Order
}

func (w *wordReader) more() bool { return w.at < len(w.data) }

func (w *wordReader) signed() int32 {
	w.at += w.width
	if w.width == 1 {
		return int32(int8(w.data[w.at-1]))
	}
	return w.wide()
}

func (w *wordReader) wide() int32 { return int32(w.order.Int(w.data[w.at-w.width:], w.width)) }

func (w *wordReader) unsigned() uint32 {
	return uint32(w.signed()) & (math.MaxUint32 >> (32 - 8*w.width))
}

// row decodes b, which holds exactly one row, into a zero row.
func (s *Section) row(row *Row, b []byte, offsetWidth int, flexible bool) error {
	var w wordReader
	info := b[offsetWidth]
	widthCode := info >> wire.RowWidthShift & wire.RowWidthMask
	w.data = b
	w.at = offsetWidth + 1
	w.width = 1 << widthCode
	w.order = s.header.Order
	row.Offset = uint32(w.order.Uint(b, offsetWidth))
	if widthCode > wire.MaxWidthCode {
		return errWidth
	}
	if !w.more() {
		row.Frame = outermost
		return nil
	}
	row.SignedRA = info&wire.RowSignedRA != 0
	row.RA = s.fixedRA
	row.FP = s.fixedFP
	if !flexible {
		s.defaultRules(&w, info, &row.Frame)
	} else if err := flexibleRules(&w, &row.Frame); err != nil {
		return err
	}
	cfa := int64(row.CFA.Offset)*int64(s.arch.CFAScale) + int64(s.arch.CFABias)
	row.CFA.Offset = int32(cfa)
	switch {
	case w.more():
		return errWordCount
	case cfa != int64(int32(cfa)):
		return errCFARange
	}
	return nil
}

func fixedSlot(offset int8) Rule {
	if offset == 0 {
		return Rule{}
	}
	return Rule{Base: CFA, Deref: true, Offset: int32(offset)}
}

func (s *Section) defaultRules(w *wordReader, info byte, f *Frame) {
	base := s.arch.FP
	if info&wire.RowBaseSP != 0 {
		base = s.arch.SP
	}
	f.CFA.Base = Register
	f.CFA.Reg = base
	f.CFA.Offset = w.signed()
	if s.header.FixedRA == 0 && w.more() {
		s.saved(&f.RA, w.signed(), true)
	}
	if s.header.FixedFP == 0 && w.more() {
		s.saved(&f.FP, w.signed(), s.layout.ZeroIsUnsaved || s.arch.RAPadding)
	}
}

func (s *Section) saved(r *Rule, word int32, zeroIsUnsaved bool) {
	switch {
	case word == 0 && zeroIsUnsaved:
	case word&1 != 0 && s.arch.RegisterWords && s.layout.RegisterWords:
		r.Base = Register
		r.Reg = uint16(min(uint32(word)>>1, math.MaxUint16))
	default:
		r.Base = CFA
		r.Deref = true
		r.Offset = word
	}
}

func flexibleRules(w *wordReader, f *Frame) error {
	for _, rule := range [...]*Rule{&f.CFA, &f.RA, &f.FP} {
		if !w.more() {
			break
		}
		control := w.unsigned()
		switch {
		case !w.more():
			return errWordCount
		case control == 0 && rule == &f.RA:
			continue // padding: RA keeps its default
		case control == 0 || control&wire.ControlReserved != 0 || control>>wire.ControlRegShift > math.MaxUint16:
			return errControl
		}
		*rule = Rule{Base: CFA, Deref: control&wire.ControlDeref != 0, Offset: w.signed()}
		if control&wire.ControlRegister != 0 {
			rule.Base = Register
			rule.Reg = uint16(control >> wire.ControlRegShift)
		}
	}
	if f.CFA.Base != Register {
		return errControl
	}
	return nil
}
