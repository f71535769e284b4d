package dwarf

import (
	"math/bits"

	"github.com/sframegen/sframegen/internal/rows"
)

// FDEs should not overlap, but identical code folding leaves equal copies, and
// damage leaves anything. Copies that mean the same count once. Other bytes with
// several FDEs get no row, since there is no telling which is right.

// maxPieces bounds how often one FDE is evaluated when others lie inside it.
const maxPieces = 8

// separate sorts funcs and removes overlaps.
func (c *CFI) separate(funcs []rows.Func) []rows.Func {
	sortFuncs(funcs)
	clean := 1
	for clean < len(funcs) && funcs[clean].Start >= funcs[clean-1].End {
		clean++
	}
	if clean >= len(funcs) {
		return funcs
	}
	out := make([]rows.Func, 0, len(funcs))
	decided := uint64(0)
	add := func(start, end uint64, index int32) {
		start = max(start, decided)
		if start < end {
			out = append(out, rows.Func{Start: start, End: end, Index: index, Origin: rows.CFI})
			decided = end
		}
	}
	open := funcs[0] // the function that reaches furthest
	pieces := 0
	var copies copyFinder
	for _, f := range funcs[1:] {
		sameRange := f.Start == open.Start && f.End == open.End
		if sameRange && open.Index != contested && decided < f.End && copies.isCopy(c.FDE(open), c.FDE(f)) {
			continue
		}
		add(open.Start, min(open.End, f.Start), open.Index)
		add(f.Start, min(open.End, f.End), contested)
		pieces++
		if f.End > open.End {
			open = f
			pieces = 0
		} else if pieces == maxPieces {
			open.Index = contested
		}
	}
	add(open.Start, open.End, open.Index)
	return out
}

// sortFuncs sorts by start. It runs before the work is shared among the cores,
// so its time counts in full. Most FDEs are in order already: it takes out those
// that are not, sorts them, and merges them back.
func sortFuncs(funcs []rows.Func) {
	var strays []rows.Func
	kept := 0
	for _, f := range funcs {
		if kept > 0 && f.Start < funcs[kept-1].Start { // either may be the one out of place
			kept--
			strays = append(strays, funcs[kept], f)
		} else {
			funcs[kept] = f
			kept++
		}
	}
	radixSort(strays)
	for to := len(funcs) - 1; len(strays) != 0; to-- {
		if last := len(strays) - 1; kept > 0 && funcs[kept-1].Start > strays[last].Start {
			kept--
			funcs[to] = funcs[kept]
		} else {
			funcs[to] = strays[last]
			strays = strays[:last]
		}
	}
}

func radixSort(funcs []rows.Func) {
	differing := uint64(0)
	for i := range funcs {
		differing |= funcs[i].Start ^ funcs[0].Start
	}
	const digitBits, digitMask = 10, 1<<10 - 1
	from, to := funcs, make([]rows.Func, len(funcs))
	for shift := bits.TrailingZeros64(differing); shift < bits.Len64(differing); shift += digitBits {
		var next [digitMask + 1]int
		for i := range from {
			next[from[i].Start>>shift&digitMask]++
		}
		total := 0
		for digit, count := range next {
			next[digit] = total
			total += count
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
