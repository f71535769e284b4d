package check

import (
	"context"
	"math"

	"github.com/sframegen/sframegen/internal/check/crosscheck"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/source"
	"github.com/sframegen/sframegen/internal/source/inferred"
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
	Waived     bool   // it is Wrong, and known to be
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
	Faults    []string // broken rules of the container
	Warnings  []string
	Findings  []Finding // by address
	Corrected uint64    // bytes whose row contradicts the CFI, and is proved by the instructions
	Waived    uint64    // of the wrong bytes
	Omitted   int       // findings that were only counted, because there are so many
	Cross     *crosscheck.Result
	Code      Coverage
}

// Coverage is the share of all code, padding apart, that has a row which is not known to be wrong.
type Coverage struct{ Bytes, Covered uint64 }

// Add adds other to c.
func (c *Coverage) Add(other Coverage) {
	c.Bytes += other.Bytes
	c.Covered += other.Covered
}

// Options adjust Verify.
type Options struct {
	Bare       bool // the table is not in the file, so its place is not checked
	CrossCheck bool
	Waived     program.Ranges // code whose wrong rows are known
}

const shardSize = 2048

// Verify checks the container, and every address against the CFI.
func Verify(ctx context.Context, f *source.File, t *program.Table, o Options) (*Verdict, error) {
	v, _, err := verify(ctx, f, t, o)
	return v, err
}

// verify asks the instructions only where the table and the CFI differ, since that takes far longer.
func verify(ctx context.Context, f *source.File, t *program.Table, o Options) (*Verdict, []lostBytes, error) {
	v, lost, err := judge(ctx, f, t, o, &inferred.Source{})
	if err != nil || v.Wrong+v.Missing == 0 || t.Size == 0 || f.CheckProvable() != nil {
		return v, lost, err
	}
	audit, err := f.Audit()
	if err != nil || len(audit.Mistakes) == 0 {
		return v, lost, err
	}
	return judge(ctx, f, t, o, audit.Corrections)
}

func judge(ctx context.Context, f *source.File, t *program.Table, o Options, corrections *inferred.Source) (*Verdict, []lostBytes, error) {
	p := f.Program
	described, err := f.Described()
	if err != nil {
		return nil, nil, err
	}
	survey, err := f.Survey()
	if err != nil {
		return nil, nil, err
	}
	v := &Verdict{Code: Coverage{Bytes: survey.CodeBytes}}
	x := newIndex(t)
	var second *crosscheck.Checker
	if o.CrossCheck {
		second = crosscheck.New(p, described.DWARF, described.Funcs)
		v.Cross = second.Overlooked()
	}
	shards := make([]shard, max(1, (len(described.Funcs)+shardSize-1)/shardSize))
	err = f.Pool.Each(ctx, 1+len(shards), func(task int) error {
		// The longest task goes first.
		if task == 0 {
			v.Faults, v.Warnings = checkContainer(p, t, !o.Bare)
			return nil
		}
		i := task - 1
		funcs := described.Funcs[i*shardSize:]
		from, to := uint64(0), uint64(math.MaxUint64)
		if i > 0 {
			from = funcs[0].Start
		}
		if len(funcs) > shardSize {
			to = funcs[shardSize].Start
			funcs = funcs[:shardSize]
		}
		shards[i].survey = survey
		shards[i].waived = o.Waived
		shards[i].corrections = corrections
		shards[i].compare(p, x, newTruthCursor(p.Arch, described, funcs), from, to)
		if second != nil {
			shards[i].Cross = second.Check(funcs, withoutCorrections(x.cursor(from).frameAt, corrections))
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
		v.Code.Covered += s.Right + s.Corrected + s.Code.Covered
		v.Corrected += s.Corrected
		v.Findings = append(v.Findings, s.Findings...)
		v.Omitted += s.Omitted
		v.Waived += s.Waived
		lost = append(lost, s.lost...)
		if second != nil {
			v.Cross.Add(s.Cross)
		}
	}
	if refusal := f.CheckDescribed(); refusal != nil {
		v.Warnings = append(v.Warnings, refusal.Error())
	} else {
		v.Warnings = append(v.Warnings, described.Warnings...)
	}
	return v, lost, nil
}

func (c *tableCursor) frameAt(pc uint64) (*sframe.Frame, uint64) {
	claim, until := c.at(pc)
	if claim == nil {
		return nil, until
	}
	return &claim.Frame, until
}

// withoutCorrections hides the rows that are known to differ from the CFI for a good reason.
func withoutCorrections(table crosscheck.Table, corrections *inferred.Source) crosscheck.Table {
	return func(pc uint64) (*sframe.Frame, uint64) {
		frame, until := table(pc)
		proved, provedUntil := corrections.At(pc)
		if frame != nil && proved != nil && proved.Frame == *frame {
			frame = nil
		}
		return frame, min(until, provedUntil)
	}
}
