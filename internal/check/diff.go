package check

import (
	"errors"
	"math"
	"slices"

	"github.com/sframegen/sframegen/internal/budget"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/source"
)

// Difference is a range in which two tables do not say the same.
type Difference struct {
	Start, End uint64
	A, B       *Claim // at Start; nil where that table has no row
	CFI        *Truth
	// Supported is the table that the CFI bears out: "a", "b", "neither", or
	// "unknown" without CFI. A missing row is never the one borne out.
	Supported string
}

// Kind returns "only-a", "only-b" or "disagree".
func (d *Difference) Kind() string {
	switch {
	case d.B == nil:
		return "only-a"
	case d.A == nil:
		return "only-b"
	}
	return "disagree"
}

// Comparison is the result of Diff.
type Comparison struct {
	OnlyA, OnlyB, Disagree uint64 // bytes
	Differences            []Difference
	Omitted                int // differences that were only counted, because there are so many

	last   Difference // kept or not
	isKept bool
	room   int               // for differences of each sort
	kept   map[[2]string]int // by kind and support
}

// note counts a difference and keeps it, joined to the last one where that hides nothing.
func (c *Comparison) note(d Difference) {
	switch size := d.End - d.Start; {
	case d.B == nil:
		c.OnlyA += size
	case d.A == nil:
		c.OnlyB += size
	default:
		c.Disagree += size
	}
	if c.last.continuesWith(&d) {
		c.last.End = d.End
		if c.isKept {
			c.Differences[len(c.Differences)-1].End = d.End
		}
		return
	}
	d.A = clone(d.A)
	d.B = clone(d.B)
	d.CFI = clone(d.CFI)
	sort := [2]string{d.Kind(), d.Supported}
	c.last = d
	c.isKept = c.kept[sort] < c.room
	if c.isKept {
		c.kept[sort]++
		c.Differences = append(c.Differences, d)
	} else {
		c.Omitted++
	}
}

// SameCode returns an error if two files cannot be compared address by address.
func SameCode(a, b *program.Program) error {
	if a.Arch != b.Arch || a.Kind != b.Kind {
		return errors.New("they are not files of the same kind for the same machine")
	}
	samePlace := func(x, y program.Range) bool { return x.Start == y.Start && x.End == y.End }
	if a.Text != nil && a.Text[0].Name != "" && b.Text != nil && b.Text[0].Name != "" && !slices.EqualFunc(a.Text, b.Text, samePlace) {
		return errors.New("their code lies at different addresses, so the tables are not of the same code")
	}
	return nil
}

// Diff compares two tables of f's code. It passes over padding that only one
// covers, as joined functions and return addresses do.
func Diff(f *source.File, a, b *program.Table) (*Comparison, error) {
	p := f.Program
	described, err := f.Described()
	if err != nil {
		return nil, err
	}
	survey, err := f.Survey()
	if err != nil {
		return nil, err
	}
	tableA := newIndex(a).cursor(0)
	tableB := newIndex(b).cursor(0)
	truths := newTruthCursor(p.Arch, described, described.Funcs)
	padding := p.NewPaddingReader()
	c := &Comparison{room: budget.Findings(len(described.Funcs), p.Segments.Size()), kept: map[[2]string]int{}}
	for pc, segmentEnd := codeAfter(p, 0); pc != math.MaxUint64; {
		claimA, endA := tableA.at(pc)
		claimB, endB := tableB.at(pc)
		truth, endTruth := truths.at(pc)
		d := Difference{Start: pc, End: min(endA, endB, endTruth, segmentEnd), A: claimA, B: claimB, CFI: truth, Supported: "neither"}
		pc = d.End
		if pc == segmentEnd {
			pc, segmentEnd = codeAfter(p, pc)
		}
		switch {
		case claimA == nil && claimB == nil,
			claimA != nil && claimB != nil && sameMeaning(p.Arch, claimA, claimB, tableA.layout.Signal && tableB.layout.Signal),
			truth == nil && (!survey.Bare.Overlaps(d.Start, d.End) || padding.IsPadding(d.Start, d.End)):
			continue
		case !truth.known():
			d.Supported = "unknown"
		case claimA != nil && truth.supports(p.Arch, claimA, tableA.layout.Signal):
			d.Supported = "a"
		case claimB != nil && truth.supports(p.Arch, claimB, tableB.layout.Signal):
			d.Supported = "b"
		}
		c.note(d)
	}
	return c, padding.Err()
}

func (d *Difference) continuesWith(next *Difference) bool {
	if d.End != next.Start || d.Kind() != next.Kind() || d.Supported != next.Supported || (d.CFI == nil) != (next.CFI == nil) {
		return false
	}
	return (d.CFI == nil || d.CFI.FuncStart == next.CFI.FuncStart) && (d.A == nil || d.B == nil || *d.A == *next.A && *d.B == *next.B)
}
