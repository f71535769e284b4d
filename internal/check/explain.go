package check

import (
	"cmp"

	"github.com/sframegen/sframegen/internal/format/wire"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/rows"
	"github.com/sframegen/sframegen/internal/source"
	"github.com/sframegen/sframegen/sframe"
)

// Why there is no row where the CFI says nothing. The values appear in JSON output.
const (
	notCode = "not-code"
	padding = "padding"
)

// WhyNoRow names the reason why a table of this version lacks a row at pc, and
// reports whether the newest version could have one.
func WhyNoRow(f *source.File, version sframe.Version, pc uint64) (why string, inV3 bool) {
	described, err := f.Described()
	if err != nil {
		return reason.BadCFI, false
	}
	truth, _ := newTruthCursor(f.Arch, described, described.Funcs[rows.Search(described.Funcs, pc):]).at(pc)
	if truth != nil {
		why = whyInexpressible(f.Arch, wire.ForVersion(uint8(version)), truth)
		return cmp.Or(why, string(Missing)), why != "" && whyInexpressible(f.Arch, wire.Newest(), truth) == ""
	}
	if f.Text.Find(pc) == nil {
		return notCode, false
	}
	if all, err := f.Rows(); err == nil {
		for _, unknown := range all.Unknown {
			if unknown.Start <= pc && pc < unknown.End {
				return unknown.Reason, false
			}
		}
	}
	if survey, err := f.Survey(); err == nil && survey.Bare.Find(pc) == nil {
		return padding, false
	}
	return reason.NoCFI, false
}
