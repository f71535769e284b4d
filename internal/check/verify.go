package check

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/sframegen/sframegen/internal/budget"
	"github.com/sframegen/sframegen/internal/crosscheck"
	"github.com/sframegen/sframegen/internal/gaps"
	"github.com/sframegen/sframegen/internal/parallel"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/sframe"
)

// Kind is the verdict on a range. The values appear in JSON output.
type Kind string

// The verdicts other than "right".
const (
	Wrong         Kind = "wrong"         // the row contradicts the CFI
	Missing       Kind = "missing"       // no row, although the version could express the CFI
	Inexpressible Kind = "inexpressible" // no row, and there could be none
	Unjudged      Kind = "unjudged"      // a row, and no CFI to judge it by
)

// Finding is a range that is not simply right.
type Finding struct {
	Kind       Kind
	Start, End uint64
	Reason     string // for Inexpressible
	CFI        *Truth // at Start; nil if there is none
	Table      *Claim
}

// Bytes counts code by verdict. CFI is all that has CFI, readable or not.
type Bytes struct{ CFI, Right, Wrong, Missing, Inexpressible, Unjudged uint64 }

// Add adds other to b.
func (b *Bytes) Add(other Bytes) {
	*b = Bytes{
		b.CFI + other.CFI, b.Right + other.Right, b.Wrong + other.Wrong,
		b.Missing + other.Missing, b.Inexpressible + other.Inexpressible, b.Unjudged + other.Unjudged,
	}
}

// Verdict is the result of Verify.
type Verdict struct {
	Bytes
	Faults   []string // broken rules of the container
	Warnings []string
	Findings []Finding // by address
	Omitted  int       // findings that were only counted, because there are so many
	Cross    *crosscheck.Result
	Code     Coverage
}

// Coverage is the share of all code, padding apart, that has a row which is not known to be wrong.
type Coverage struct{ Bytes, Covered uint64 }

// Add adds other to c.
func (c *Coverage) Add(other Coverage) {
	c.Bytes += other.Bytes
	c.Covered += other.Covered
}

// shard judges a run of functions, and the gaps behind them.
type shard struct {
	Verdict
	survey *gaps.Survey
	last   Finding // kept or not
	isKept bool
	room   map[Kind]int // for more findings
	lost   []lostBytes
}

// lostBytes is how much of one function has no right row for one reason.
type lostBytes struct {
	reason           string
	funcStart, bytes uint64
}

// Options adjust Verify.
type Options struct {
	Pool       *parallel.Pool // the caller has entered it
	Bare       bool           // the table is not in the file, so its place is not checked
	CrossCheck bool
}

const shardSize = 2048

// Verify checks the container, and every address against the CFI.
func Verify(ctx context.Context, p *program.Program, t *program.Table, o Options) (*Verdict, error) {
	v, _, err := verify(ctx, p, t, o)
	return v, err
}

func verify(ctx context.Context, p *program.Program, t *program.Table, o Options) (*Verdict, []lostBytes, error) {
	source, err := p.CFIOrNone()
	if err != nil {
		return nil, nil, err
	}
	survey, err := gaps.Take(ctx, o.Pool, p, source.Funcs)
	if err != nil {
		return nil, nil, err
	}
	v, x := &Verdict{Code: Coverage{Bytes: survey.CodeBytes}}, newIndex(t)
	var second *crosscheck.Checker
	if o.CrossCheck {
		second = crosscheck.New(p, source)
		v.Cross = second.Overlooked()
	}
	shards := make([]shard, max(1, (len(source.Funcs)+shardSize-1)/shardSize))
	err = o.Pool.Each(ctx, len(shards)+1, func(i int) error {
		if i--; i < 0 {
			v.Faults, v.Warnings = audit(p, t, !o.Bare)
			return nil
		}
		funcs, from, to := source.Funcs[i*shardSize:], uint64(0), uint64(math.MaxUint64)
		if i > 0 {
			from = funcs[0].Start
		}
		if len(funcs) > shardSize {
			funcs, to = funcs[:shardSize], funcs[shardSize].Start
		}
		shards[i].survey = survey
		shards[i].compare(p, x, funcs, from, to)
		if second != nil {
			shards[i].Cross = second.Check(funcs, x.cursor(from).frameAt)
		}
		return nil
	})
	if err != nil {
		return nil, nil, err
	}
	var lost []lostBytes
	for i := range shards {
		s := &shards[i]
		v.Add(s.Bytes)
		v.Code.Covered += s.Right + s.Code.Covered
		v.Findings = append(v.Findings, s.Findings...)
		v.Omitted += s.Omitted
		lost = append(lost, s.lost...)
		if second != nil {
			v.Cross.Add(s.Cross)
		}
	}
	v.Warnings = slices.Concat(v.Warnings, source.Warnings)
	return v, lost, nil
}

func (c *tableCursor) frameAt(pc uint64) (*sframe.Frame, uint64) {
	claim, until := c.at(pc)
	if claim == nil {
		return nil, until
	}
	return &claim.Frame, until
}

// codeAfter returns the first address from pc on that is code, and where that
// segment ends. Rows elsewhere are the container check's business.
func codeAfter(p *program.Program, pc uint64) (start, end uint64) {
	if r := p.Segments.Next(pc); r != nil {
		return max(pc, r.Start), r.End
	}
	return math.MaxUint64, math.MaxUint64
}

func (v *shard) compare(p *program.Program, x *index, funcs []program.Func, from, to uint64) {
	code := uint64(0)
	for part := range p.Segments.Within(from, to) {
		code += part.End - part.Start
	}
	room := budget.Findings(len(funcs), code)
	v.room = map[Kind]int{Wrong: room, Missing: room, Inexpressible: room, Unjudged: room}
	table, source := x.cursor(from), cfiCursor{arch: p.Arch, funcs: funcs}
	for pc, segmentEnd := codeAfter(p, from); pc < to; {
		truth, truthEnd := source.at(pc)
		claim, claimEnd := table.at(pc)
		end := min(truthEnd, claimEnd, segmentEnd, to)
		if truth != nil {
			v.CFI += end - pc
		}
		switch {
		case claim == nil && truth == nil:
		case claim == nil:
			if why := whyInexpressible(p.Arch, x.layout, truth); why != "" {
				v.note(&v.Inexpressible, Finding{Kind: Inexpressible, Start: pc, End: end, Reason: why, CFI: truth})
			} else {
				v.note(&v.Missing, Finding{Kind: Missing, Start: pc, End: end, CFI: truth})
			}
		case !truth.known():
			v.note(&v.Unjudged, Finding{Kind: Unjudged, Start: pc, End: end, Table: claim})
			if truth != nil {
				v.Code.Covered += end - pc
			} else {
				v.Code.Covered += v.survey.BareWithin(pc, end)
			}
		case truth.supports(p.Arch, claim, x.layout.Signal):
			v.Right += end - pc
		default:
			v.note(&v.Wrong, Finding{Kind: Wrong, Start: pc, End: end, CFI: truth, Table: claim})
		}
		if pc = end; pc == segmentEnd {
			pc, segmentEnd = codeAfter(p, pc)
		}
	}
}

// note counts a finding and keeps it, joined to the last one where that hides nothing.
func (v *shard) note(counter *uint64, f Finding) {
	*counter += f.End - f.Start
	if f.CFI != nil {
		v.lose(cmp.Or(f.Reason, string(f.Kind)), f.CFI.FuncStart, f.End-f.Start)
	}
	if v.last.continuesWith(&f) {
		v.last.End = f.End
		if v.isKept {
			v.Findings[len(v.Findings)-1].End = f.End
		}
		return
	}
	f.CFI, f.Table = clone(f.CFI), clone(f.Table)
	v.last, v.isKept = f, v.room[f.Kind] > 0
	if v.isKept {
		v.room[f.Kind]--
		v.Findings = append(v.Findings, f)
	} else {
		v.Omitted++
	}
}

func (f *Finding) continuesWith(next *Finding) bool {
	if f.End != next.Start || f.Kind != next.Kind || f.Reason != next.Reason {
		return false
	}
	sameFunction := next.CFI == nil || f.CFI.FuncStart == next.CFI.FuncStart
	return sameFunction && (f.Kind != Wrong || *f.CFI == *next.CFI && *f.Table == *next.Table)
}

func (v *shard) lose(reason string, funcStart, bytes uint64) {
	for i := len(v.lost) - 1; i >= 0 && v.lost[i].funcStart == funcStart; i-- {
		if v.lost[i].reason == reason {
			v.lost[i].bytes += bytes
			return
		}
	}
	v.lost = append(v.lost, lostBytes{reason, funcStart, bytes})
}

// clone copies what a cursor lent.
func clone[T any](p *T) *T {
	if p == nil {
		return nil
	}
	return new(*p)
}
