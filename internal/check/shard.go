package check

import (
	"cmp"
	"math"

	"github.com/sframegen/sframegen/internal/budget"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/rows/gaps"
	"github.com/sframegen/sframegen/internal/source/inferred"
)

// Judging walks the table and the CFI side by side. At each step both say what
// holds at one address and how far, and the shorter of the two ranges gets a verdict.
// So the work follows the number of rows, and every byte is judged all the same.

// shard judges a run of functions, and the gaps behind them.
type shard struct {
	Verdict
	survey      *gaps.Survey
	waived      program.Ranges
	corrections *inferred.Source
	last        Finding // kept or not
	isKept      bool
	room        map[Kind]int // for more findings
	lost        []lostBytes
}

// lostBytes is how much of one function has no right row for one reason.
type lostBytes struct {
	reason           string
	funcStart, bytes uint64
}

// codeAfter returns the first address from pc on that is code, and where that
// segment ends. Rows elsewhere are the container check's business.
func codeAfter(p *program.Program, pc uint64) (start, end uint64) {
	if r := p.Segments.Next(pc); r != nil {
		return max(pc, r.Start), r.End
	}
	return math.MaxUint64, math.MaxUint64
}

func (v *shard) compare(p *program.Program, x *index, truths *truthCursor, from, to uint64) {
	code := uint64(0)
	for part := range p.Segments.Within(from, to) {
		code += part.End - part.Start
	}
	room := budget.Findings(len(truths.funcs), code)
	v.room = map[Kind]int{Wrong: room, Missing: room, Inexpressible: room, Unjudged: room}
	table := x.cursor(from)
	for pc, segmentEnd := codeAfter(p, from); pc < to; {
		truth, truthEnd := truths.at(pc)
		claim, claimEnd := table.at(pc)
		proved, provedEnd := v.corrections.At(pc)
		end := min(truthEnd, claimEnd, provedEnd, segmentEnd, to)
		isWaived := false
		if r := v.waived.Next(pc); r != nil && r.Start <= pc {
			isWaived = true
			end = min(end, r.End)
		} else if r != nil {
			end = min(end, r.Start)
		}
		if truth != nil {
			v.CFI += end - pc
		}
		switch {
		case claim == nil && truth == nil:
		case claim == nil && proved != nil && whyInexpressible(p.Arch, x.layout, &Truth{Claim: Claim{Frame: proved.Frame}, Beyond: proved.Reason}) != "":
			v.note(&v.Inexpressible, Finding{Kind: Inexpressible, Start: pc, End: end, Reason: reason.WrongCFI, CFI: truth})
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
		case proved != nil && proved.Reason == "" && proved.Frame == claim.Frame:
			v.Corrected += end - pc
		default:
			v.note(&v.Wrong, Finding{Kind: Wrong, Start: pc, End: end, Waived: isWaived, CFI: truth, Table: claim})
			if isWaived {
				v.Waived += end - pc
			}
		}
		pc = end
		if pc == segmentEnd {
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
	v.last = f
	v.isKept = v.room[f.Kind] > 0
	if v.isKept {
		v.room[f.Kind]--
		v.Findings = append(v.Findings, f)
	} else {
		v.Omitted++
	}
}

func (f *Finding) continuesWith(next *Finding) bool {
	if f.End != next.Start || f.Kind != next.Kind || f.Reason != next.Reason || f.Waived != next.Waived {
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
