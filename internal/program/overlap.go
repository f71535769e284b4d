package program

import (
	"math/bits"

	"github.com/sframegen/sframegen/cfi"
)

// maxPieces bounds how often one FDE is evaluated when others lie inside it.
const maxPieces = 8

// separate sorts funcs and removes overlaps. Equal copies, which identical code
// folding leaves, count once. Other bytes with several FDEs get none.
func separate(funcs []Func) []Func {
	sortFuncs(funcs)
	clean := 1
	for clean < len(funcs) && funcs[clean].Start >= funcs[clean-1].End {
		clean++
	}
	if clean >= len(funcs) {
		return funcs
	}
	out := make([]Func, 0, len(funcs))
	decided := uint64(0)
	add := func(start, end uint64, fde *cfi.FDE) {
		if start = max(start, decided); start < end {
			out, decided = append(out, Func{Start: start, End: end, FDE: fde}), end
		}
	}
	open, pieces := funcs[0], 0 // open reaches furthest
	var a, b cfi.Evaluator
	for _, f := range funcs[1:] {
		copied := f.Start == open.Start && f.End == open.End && open.FDE != nil
		if copied && decided < f.End && sameRows(&a, &b, open.FDE, f.FDE) {
			continue
		}
		add(open.Start, min(open.End, f.Start), open.FDE)
		add(f.Start, min(open.End, f.End), nil)
		if f.End > open.End {
			open, pieces = f, 0
		} else if pieces++; pieces == maxPieces {
			open.FDE = nil
		}
	}
	add(open.Start, open.End, open.FDE)
	return out
}

func sameRows(a, b *cfi.Evaluator, f, g *cfi.FDE) bool {
	a.Reset(f)
	b.Reset(g)
	for a.Next() {
		if !b.Next() || *a.Row() != *b.Row() {
			return false
		}
	}
	return !b.Next() && f.Signal() == g.Signal() && f.KeyB() == g.KeyB() && f.ReturnColumn() == g.ReturnColumn()
}

// sortFuncs is a stable radix sort by start. It runs before the work is shared
// among the cores, so its time counts in full.
func sortFuncs(funcs []Func) {
	sorted, differing := true, uint64(0)
	for i := 1; i < len(funcs); i++ {
		sorted = sorted && funcs[i-1].Start <= funcs[i].Start
		differing |= funcs[i].Start ^ funcs[0].Start
	}
	if sorted {
		return
	}
	const digitBits, digitMask = 10, 1<<10 - 1
	from, to := funcs, make([]Func, len(funcs))
	for shift := bits.TrailingZeros64(differing); shift < bits.Len64(differing); shift += digitBits {
		var next [digitMask + 1]int
		for i := range from {
			next[from[i].Start>>shift&digitMask]++
		}
		total := 0
		for digit, count := range next {
			next[digit], total = total, total+count
		}
		for _, f := range from {
			digit := f.Start >> shift & digitMask
			to[next[digit]] = f
			next[digit]++
		}
		from, to = to, from
	}
	copy(funcs, from)
}
