package check

import (
	"context"
	"math"
	"slices"

	"github.com/sframegen/sframegen/internal/crosscheck"
	"github.com/sframegen/sframegen/internal/parallel"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/reason"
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
	Cross    *crosscheck.Result
}

// Options adjust Verify.
type Options struct {
	Pool       *parallel.Pool // the caller has entered it
	Bare       bool           // the table is not in the file, so its place is not checked
	CrossCheck bool
}

const shardSize = 2048

// cfiOrNone treats a file without CFI as one in which nothing can be judged.
func cfiOrNone(p *program.Program) (*program.CFI, error) {
	source, err := p.CFI()
	if why := reason.Of(err); why == reason.NoCFI || why == reason.GoProgram {
		return &program.CFI{Warnings: []string{err.Error()}}, nil
	}
	return source, err
}

// Verify checks the container, and every address against the CFI.
func Verify(ctx context.Context, p *program.Program, t *program.Table, o Options) (*Verdict, error) {
	source, err := cfiOrNone(p)
	if err != nil {
		return nil, err
	}
	v, x := &Verdict{}, newIndex(t)
	var second *crosscheck.Checker
	if o.CrossCheck {
		second, v.Cross = crosscheck.New(p.Arch, source.Raw), &crosscheck.Result{}
	}
	shards := make([]Verdict, max(1, (len(source.Funcs)+shardSize-1)/shardSize))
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
		shards[i].compare(p, x, funcs, from, to)
		if second != nil {
			shards[i].Cross = second.Check(funcs, x.cursor(from).frameAt)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	for i := range shards {
		v.Add(shards[i].Bytes)
		if v.Findings = append(v.Findings, shards[i].Findings...); second != nil {
			v.Cross.Add(shards[i].Cross)
		}
	}
	v.Warnings = slices.Concat(v.Warnings, source.Warnings)
	return v, nil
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

func (v *Verdict) compare(p *program.Program, x *index, funcs []program.Func, from, to uint64) {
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
func (v *Verdict) note(counter *uint64, f Finding) {
	*counter += f.End - f.Start
	if n := len(v.Findings); n != 0 {
		last := &v.Findings[n-1]
		if last.End == f.Start && last.Kind == f.Kind && last.Reason == f.Reason &&
			(f.CFI == nil || last.CFI.FuncStart == f.CFI.FuncStart) && (f.Kind != Wrong || *last.CFI == *f.CFI && *last.Table == *f.Table) {
			last.End = f.End
			return
		}
	}
	f.CFI, f.Table = clone(f.CFI), clone(f.Table)
	v.Findings = append(v.Findings, f)
}

// clone copies what a cursor lent.
func clone[T any](p *T) *T {
	if p == nil {
		return nil
	}
	return new(*p)
}
