package check

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/sframegen/sframegen/internal/gaps"
	"github.com/sframegen/sframegen/internal/parallel"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/wire"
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
			i, merged = len(merged), append(merged, Loss{Reason: loss.Reason})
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
		if l.Bytes += lost[start]; i < Largest {
			name, _ := p.Symbols().At(start)
			l.Largest = append(l.Largest, Share{cmp.Or(name, p.Place(start)), lost[start]})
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
	WithoutCFI     Loss // padding aside
}

// MeasureCode finds the code that has no CFI.
func MeasureCode(ctx context.Context, pool *parallel.Pool, p *program.Program) (*Code, error) {
	source, err := p.CFIOrNone()
	if err != nil {
		return nil, err
	}
	survey, err := gaps.Take(ctx, pool, p, source.Funcs)
	if err != nil {
		return nil, err
	}
	c := &Code{Bytes: p.Text.Size(), Padding: survey.PaddingBytes, Functions: len(source.Funcs), CFISize: source.Size, CFISource: source.Source}
	lost := map[uint64]uint64{}
	for _, bare := range survey.Bare {
		for at := bare.Start; at < bare.End; at += lost[at] { // one gap may hold many functions
			lost[at] = min(bare.End, p.Symbols().Next(at)) - at
		}
	}
	c.WithoutCFI = newLoss(p, "no-cfi", lost)
	return c, nil
}

// Figures describe one table.
type Figures struct {
	Bytes
	Size        int
	FDEs, Rows  uint64
	CoveredCode uint64 // of Code.Bytes
	Unpadded    Coverage
	Offsets     [3]uint64 // rows with start offsets of 1, 2 and 4 bytes
	Words       [3]uint64 // rows with data words of those widths
	Losses      []Loss
}

// MeasureTable judges a table of p and counts its parts.
func MeasureTable(ctx context.Context, p *program.Program, t *program.Table, o Options) (*Figures, error) {
	v, all, err := verify(ctx, p, t, o)
	if err != nil {
		return nil, err
	}
	f := &Figures{Bytes: v.Bytes, Size: t.Size, Unpadded: v.Code, CoveredCode: newIndex(t).coveredIn(p.Text)}
	lost := map[string]map[uint64]uint64{}
	for _, l := range all {
		if lost[l.reason] == nil {
			lost[l.reason] = map[uint64]uint64{}
		}
		lost[l.reason][l.funcStart] += l.bytes
	}
	for why := range lost {
		f.Losses = append(f.Losses, newLoss(p, why, lost[why]))
	}
	f.Losses = MergeLosses(f.Losses...)
	for i := range t.Parts {
		f.countWidths(&t.Parts[i])
	}
	return f, nil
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
func CoverageAsIs(ctx context.Context, pool *parallel.Pool, p *program.Program) Coverage {
	if table, err := p.Table(); err == nil {
		if v, err := Verify(ctx, p, table, Options{Pool: pool, Bare: true}); err == nil {
			return v.Code
		}
	}
	survey, err := gaps.OfProgram(ctx, pool, p)
	if err != nil {
		return Coverage{Bytes: p.Text.Size()}
	}
	return Coverage{Bytes: survey.CodeBytes}
}
