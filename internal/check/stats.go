package check

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/sframegen/sframegen/internal/flow"
	"github.com/sframegen/sframegen/internal/format/wire"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/rows"
	"github.com/sframegen/sframegen/internal/source"
)

// Largest is how many examples a Loss keeps.
const Largest = 3

// Loss is uncovered code of one kind.
type Loss struct {
	Reason  string
	Bytes   uint64
	Largest []Share
}

// Share is one function's part of a Loss.
type Share struct {
	From     string // the file or member, in a sum over several
	Function string // a name or an address
	Bytes    uint64
}

// Add adds other to l.
func (l *Loss) Add(other Loss) {
	l.Bytes += other.Bytes
	l.Largest = slices.Concat(l.Largest, other.Largest)
	slices.SortStableFunc(l.Largest, func(a, b Share) int { return cmp.Compare(b.Bytes, a.Bytes) })
	l.Largest = l.Largest[:min(len(l.Largest), Largest)]
}

// MergeLosses sums losses by reason, the largest first.
func MergeLosses(losses ...Loss) []Loss {
	var merged []Loss
	for _, loss := range losses {
		i := slices.IndexFunc(merged, func(l Loss) bool { return l.Reason == loss.Reason })
		if i < 0 {
			i = len(merged)
			merged = append(merged, Loss{Reason: loss.Reason})
		}
		merged[i].Add(loss)
	}
	slices.SortFunc(merged, func(a, b Loss) int { return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Reason, b.Reason)) })
	return merged
}

// newLoss takes the bytes lost in each function, by its start.
func newLoss(p *program.Program, why string, lost map[uint64]uint64) Loss {
	l := Loss{Reason: why}
	starts := slices.SortedFunc(maps.Keys(lost), func(a, b uint64) int { return cmp.Or(cmp.Compare(lost[b], lost[a]), cmp.Compare(a, b)) })
	for i, start := range starts {
		l.Bytes += lost[start]
		if i < Largest {
			name, _ := p.Symbols().Stretch(start)
			l.Largest = append(l.Largest, Share{Function: cmp.Or(name, p.Place(start)), Bytes: lost[start]})
		}
	}
	return l
}

// Code describes a file's code, whatever its table.
type Code struct {
	Bytes, Padding uint64
	Functions      int
	CFISize        uint64
	CFISource      string
	WithoutCFI     Loss   // padding aside
	Inferable      uint64 // of those bytes, with a row that the instructions prove
}

// MeasureCode finds the code that has no CFI.
func MeasureCode(f *source.File) (*Code, error) {
	described, err := f.Described()
	if err != nil {
		return nil, err
	}
	survey, err := f.Survey()
	if err != nil {
		return nil, err
	}
	c := &Code{Bytes: f.Text.Size(), Padding: survey.PaddingBytes, Functions: len(described.Funcs), CFISize: described.Size}
	if c.Functions != 0 {
		c.CFISource = described.Sections
	}
	lost := map[uint64]uint64{}
	for _, bare := range survey.Bare {
		for at := bare.Start; at < bare.End; at += lost[at] { // one gap may hold many functions
			_, end := f.Symbols().Stretch(at)
			lost[at] = min(bare.End, end) - at
		}
	}
	c.WithoutCFI = newLoss(f.Program, reason.NoCFI, lost)
	c.Inferable = f.Inferable().Size()
	return c, nil
}

// Figures describe one table.
type Figures struct {
	Bytes
	Size        int
	FDEs, Rows  uint64
	CoveredCode uint64 // of Code.Bytes
	Unpadded    Coverage
	Offsets     [3]uint64         // rows with start offsets of 1, 2 and 4 bytes
	Words       [3]uint64         // rows with data words of those widths
	Origins     map[string]uint64 // bytes with a row
	Losses      []Loss
}

// MeasureTable judges a table of the file's code and counts its parts.
func MeasureTable(ctx context.Context, file *source.File, t *program.Table) (*Figures, error) {
	v, all, err := verify(ctx, file, t, Options{Bare: true})
	if err != nil {
		return nil, err
	}
	x := newIndex(t)
	f := &Figures{Bytes: v.Bytes, Size: t.Size, Unpadded: v.Code, CoveredCode: x.coveredIn(file.Text)}
	f.Origins, err = coveredByOrigin(file, x, v)
	if err != nil {
		return nil, err
	}
	lost := map[string]map[uint64]uint64{}
	for _, l := range all {
		if lost[l.reason] == nil {
			lost[l.reason] = map[uint64]uint64{}
		}
		lost[l.reason][l.funcStart] += l.bytes
	}
	for why := range lost {
		f.Losses = append(f.Losses, newLoss(file.Program, why, lost[why]))
	}
	f.Losses = MergeLosses(f.Losses...)
	for i := range t.Parts {
		f.countWidths(&t.Parts[i])
	}
	return f, nil
}

// coveredByOrigin divides the bytes that have a row by the source that describes them.
func coveredByOrigin(f *source.File, x *index, v *Verdict) (map[string]uint64, error) {
	all, err := f.Rows()
	if err != nil {
		return nil, err
	}
	var code [rows.NumOrigins]program.Ranges
	for _, fn := range all.Funcs {
		code[fn.Origin] = code[fn.Origin].Joined(fn.Start, fn.End)
	}
	covered := map[string]uint64{}
	for origin, ranges := range code {
		if n := x.coveredIn(ranges); n != 0 {
			covered[rows.Origin(origin).String()] = n
		}
	}
	if v.Corrected != 0 {
		covered[rows.CFI.String()] -= v.Corrected
		covered[rows.Corrected.String()] = v.Corrected
	}
	if n := inferredBytes(f, x); n != 0 {
		covered[rows.Inferred.String()] = n
	}
	return covered, nil
}

// inferredBytes counts the code that has a row, and only its instructions to bear that out.
func inferredBytes(f *source.File, x *index) uint64 {
	survey, err := f.Survey()
	if err != nil || f.CheckProvable() != nil || x.coveredIn(flow.WithoutStubs(f.Program, survey.Bare)) == 0 {
		return 0
	}
	return x.coveredIn(f.Inferable())
}

func (f *Figures) countWidths(part *program.Part) {
	area := part.Data[part.Header.RowsAt():][:part.Header.RowsLen]
	for i := range part.NumFuncs() {
		fde, ok := part.FDE(i)
		code := min(fde.Info&wire.FuncWidthMask, wire.MaxWidthCode)
		f.FDEs++
		for n, at := uint32(0), int(fde.RowsOff)+1<<code; ok && n < fde.NumRows && at < len(area); n++ {
			f.Rows++
			f.Offsets[code]++
			f.Words[min(area[at]>>wire.RowWidthShift&wire.RowWidthMask, wire.MaxWidthCode)]++
			at += 1 + wire.WordBytes(area[at]) + 1<<code
		}
	}
}

// CoverageAsIs measures a file with the table that it has, if any. What cannot be
// read counts as code without a row.
func CoverageAsIs(ctx context.Context, f *source.File) Coverage {
	if table, err := f.Table(); err == nil {
		if v, err := Verify(ctx, f, table, Options{Bare: true}); err == nil {
			return v.Code
		}
	}
	return Coverage{Bytes: f.CodeBytes()}
}
