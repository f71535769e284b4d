package check

import (
	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/format/wire"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/sframe"
)

// To tell a missing row from one that could not exist, the judge must know what each
// version can say. Package emit knows that too. It is written twice on purpose, so
// that an encoder that gives up too early is found out.

// whyInexpressible returns "" if the version has a row for t. Otherwise it
// prefers a reason that holds for every version.
func whyInexpressible(a *arch.Arch, l *wire.Layout, t *Truth) string {
	switch {
	case t.Beyond != "":
		return t.Beyond
	case t.Outermost() && l.Outermost:
		return ""
	case t.Outermost():
		return reason.Outermost
	}
	if why := whyNotFlexible(a, &t.Frame); why != "" || l.Flexible {
		return why
	}
	return whyNotDefault(a, l, &t.Frame)
}

func whyNotFlexible(a *arch.Arch, f *sframe.Frame) string {
	unsayable := func(r sframe.Rule) bool {
		return r.Base == sframe.CFA && !r.Deref || r.Base == sframe.Register && r.Reg >= a.Registers
	}
	switch {
	case unsayable(f.CFA):
		return reason.CFARegister
	case (int64(f.CFA.Offset)-int64(a.CFABias))%int64(a.CFAScale) != 0:
		return reason.OffsetRange
	case unsayable(f.RA) || a.FixedRA != 0 && f.RA.Base == sframe.Same:
		return reason.RARule
	case unsayable(f.FP):
		return reason.FPRule
	}
	return ""
}

func whyNotDefault(a *arch.Arch, l *wire.Layout, f *sframe.Frame) string {
	registerWords := a.RegisterWords && l.RegisterWords
	needsTwoWords := func(r sframe.Rule) bool {
		if r.Base == sframe.Register {
			return !registerWords || r.Deref || r.Offset != 0
		}
		return registerWords && r.Offset%2 != 0
	}
	atCFA := sframe.Rule{Base: sframe.CFA, Deref: true} // its word would be 0
	fixed := sframe.Rule{Base: sframe.CFA, Deref: true, Offset: int32(a.FixedRA)}
	switch {
	case f.CFA.Deref:
		return reason.CFAIndirect
	case f.CFA.Reg != a.SP && f.CFA.Reg != a.FP:
		return reason.CFARegister
	case a.FixedRA != 0 && f.RA != fixed, needsTwoWords(f.RA), f.RA == atCFA:
		return reason.RARule
	case needsTwoWords(f.FP), a.RAPadding && f.FP == atCFA, !a.RAPadding && f.RA.Base == sframe.Same && f.FP.Base != sframe.Same:
		return reason.FPRule
	}
	return ""
}
