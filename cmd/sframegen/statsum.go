package main

import (
	"slices"

	"github.com/sframegen/sframegen/internal/check"
	"github.com/sframegen/sframegen/sframe"
)

// figures describe a file, or the sum of several.
type figures struct {
	Functions     int            `json:"functions"`
	CodeBytes     uint64         `json:"code_bytes"`
	PaddingBytes  uint64         `json:"padding_bytes"`
	CFISize       uint64         `json:"cfi_size"`
	CFISource     string         `json:"cfi_source"`
	WithoutCFI    loss           `json:"without_cfi"`
	Inferable     uint64         `json:"inferable_bytes"`
	CallSitesOnly bool           `json:"call_sites_only,omitempty"`
	Tables        []tableFigures `json:"tables"`
}

type tableFigures struct {
	Format       string  `json:"format"`
	Generated    bool    `json:"generated"`
	Coverage     float64 `json:"coverage"`
	CodeCoverage float64 `json:"code_coverage"`
	judged
	CoveredCode  uint64    `json:"covered_code_bytes"`
	Unpadded     codeShare `json:"without_padding"`
	Origins      origins   `json:"origins"`
	TableSize    int       `json:"table_size"`
	CompactSize  int       `json:"compact_size,omitempty"`
	FDEs         uint64    `json:"fdes"`
	Rows         uint64    `json:"rows"`
	OffsetWidths widths    `json:"offset_widths"`
	WordWidths   widths    `json:"word_widths"`
	Uncovered    losses    `json:"uncovered"`

	// Of the files that this sum is over.
	code, cfiSize uint64
	compactedSize int
}

func newFigures(code *check.Code, callSitesOnly bool) *figures {
	return &figures{
		Functions: code.Functions, CodeBytes: code.Bytes, PaddingBytes: code.Padding, CFISize: code.CFISize,
		CFISource: code.CFISource, WithoutCFI: loss(code.WithoutCFI), Inferable: code.Inferable, CallSitesOnly: callSitesOnly,
	}
}

func newTableFigures(m *check.Figures, code *check.Code, version sframe.Version, generated bool) tableFigures {
	return tableFigures{
		Format: version.String(), Generated: generated, judged: judged(m.Bytes), CoveredCode: m.CoveredCode, Unpadded: shareOf(m.Unpadded), Origins: m.Origins,
		TableSize: m.Size, FDEs: m.FDEs, Rows: m.Rows, OffsetWidths: m.Offsets, WordWidths: m.Words, Uncovered: m.Losses,
		code: code.Bytes, cfiSize: code.CFISize,
	}
}

func (f *figures) isProjection() bool {
	return slices.ContainsFunc(f.Tables, func(t tableFigures) bool { return t.Generated })
}

// add sums other into f. Its functions are named with where they are from.
func (f *figures) add(other *figures, from string) {
	if f.CFISource != "" && f.CFISource != other.CFISource {
		f.CFISource = "CFI"
	} else {
		f.CFISource = other.CFISource
	}
	f.Functions += other.Functions
	f.CodeBytes += other.CodeBytes
	f.PaddingBytes += other.PaddingBytes
	f.CFISize += other.CFISize
	f.Inferable += other.Inferable
	f.CallSitesOnly = f.CallSitesOnly || other.CallSitesOnly
	f.WithoutCFI.Reason = other.WithoutCFI.Reason
	(*check.Loss)(&f.WithoutCFI).Add(located(check.Loss(other.WithoutCFI), from))
	for _, t := range other.Tables {
		i := slices.IndexFunc(f.Tables, func(have tableFigures) bool { return have.Format == t.Format && have.Generated == t.Generated })
		if i < 0 {
			i = len(f.Tables)
			f.Tables = append(f.Tables, tableFigures{Format: t.Format, Generated: t.Generated, Origins: origins{}})
		}
		f.Tables[i].add(&t, from)
	}
}

func (t *tableFigures) add(other *tableFigures, from string) {
	(*check.Bytes)(&t.judged).Add(check.Bytes(other.judged))
	t.CoveredCode += other.CoveredCode
	t.code += other.code
	t.cfiSize += other.cfiSize
	t.TableSize += other.TableSize
	t.CompactSize += other.CompactSize
	t.compactedSize += other.compactedSize
	t.FDEs, t.Rows = t.FDEs+other.FDEs, t.Rows+other.Rows
	t.Coverage = ratio(t.Right, t.CFI)
	t.CodeCoverage = ratio(t.CoveredCode, t.code)
	unpadded := t.Unpadded.coverage()
	unpadded.Add(other.Unpadded.coverage())
	t.Unpadded = shareOf(unpadded)
	for origin, covered := range other.Origins {
		t.Origins[origin] += covered
	}
	for i := range t.OffsetWidths {
		t.OffsetWidths[i] += other.OffsetWidths[i]
		t.WordWidths[i] += other.WordWidths[i]
	}
	for _, l := range other.Uncovered {
		t.Uncovered = append(t.Uncovered, located(l, from))
	}
	t.Uncovered = check.MergeLosses(t.Uncovered...)
}

func located(l check.Loss, from string) check.Loss {
	l.Largest = slices.Clone(l.Largest)
	for i := range l.Largest {
		l.Largest[i].From = when(from != "", from+": ") + l.Largest[i].From
	}
	return l
}
