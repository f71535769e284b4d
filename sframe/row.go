package sframe

import (
	"errors"
	"math"

	"github.com/sframegen/sframegen/internal/wire"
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
	data  []byte
	width int
	order wire.Order
}

func (w *wordReader) more() bool { return len(w.data) != 0 }

func (w *wordReader) signed() int32 {
	b := w.data
	w.data = b[w.width:]
	switch w.width {
	case 1:
		return int32(int8(b[0]))
	case 2:
		return int32(int16(w.order.U16(b)))
	}
	return int32(w.order.U32(b))
}

func (w *wordReader) unsigned() uint32 {
	return uint32(w.signed()) & (math.MaxUint32 >> (32 - 8*w.width))
}

// row decodes b, which holds exactly one row.
func (s *Section) row(b []byte, offsetWidth int, flexible bool) (Row, error) {
	o, info := s.header.Order, b[offsetWidth]
	row := Row{Offset: uint32(o.Uint(b, offsetWidth))}
	widthCode := info >> wire.RowWidthShift & wire.RowWidthMask
	w := wordReader{data: b[offsetWidth+1:], width: 1 << widthCode, order: o}
	if widthCode > wire.MaxWidthCode {
		return row, errWidth
	}
	if !w.more() {
		row.Frame = outermost
		return row, nil
	}
	row.SignedRA = info&wire.RowSignedRA != 0
	row.RA, row.FP = fixedSlot(s.header.FixedRA), fixedSlot(s.header.FixedFP)
	if flexible {
		if err := flexibleRules(&w, &row.Frame); err != nil {
			return row, err
		}
	} else {
		s.defaultRules(&w, info, &row.Frame)
	}
	cfa := int64(row.CFA.Offset)*int64(s.arch.CFAScale) + int64(s.arch.CFABias)
	row.CFA.Offset = int32(cfa)
	switch {
	case w.more():
		return row, errWordCount
	case cfa != int64(row.CFA.Offset):
		return row, errCFARange
	}
	return row, nil
}

func fixedSlot(offset int8) Rule {
	if offset == 0 {
		return Rule{}
	}
	return Rule{Base: CFA, Deref: true, Offset: int32(offset)}
}

func (s *Section) defaultRules(w *wordReader, info byte, f *Frame) {
	f.CFA = Rule{Base: Register, Reg: s.arch.FP, Offset: w.signed()}
	if info&wire.RowBaseSP != 0 {
		f.CFA.Reg = s.arch.SP
	}
	if s.header.FixedRA == 0 && w.more() {
		f.RA = s.saved(w.signed(), true)
	}
	if s.header.FixedFP == 0 && w.more() {
		f.FP = s.saved(w.signed(), s.layout.ZeroIsUnsaved || s.arch.RAPadding)
	}
}

func (s *Section) saved(word int32, zeroIsUnsaved bool) Rule {
	switch {
	case word == 0 && zeroIsUnsaved:
		return Rule{}
	case word&1 != 0 && s.arch.RegisterWords && s.layout.RegisterWords:
		return Rule{Base: Register, Reg: uint16(min(uint32(word)>>1, math.MaxUint16))}
	}
	return Rule{Base: CFA, Deref: true, Offset: word}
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
			rule.Base, rule.Reg = Register, uint16(control>>wire.ControlRegShift)
		}
	}
	if f.CFA.Base != Register {
		return errControl
	}
	return nil
}
