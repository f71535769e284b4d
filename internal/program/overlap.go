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
	var evaluator cfi.Evaluator
	var openMeaning meaning // of openFor, which is evaluated once however many copies it has
	var openFor *cfi.FDE
	for _, f := range funcs[1:] {
		copied := f.Start == open.Start && f.End == open.End && open.FDE != nil
		if copied && decided < f.End {
			if openFor != open.FDE {
				openMeaning, openFor = meaningOf(&evaluator, open.FDE), open.FDE
			}
			if meaningOf(&evaluator, f.FDE) == openMeaning {
				continue
			}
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

// sortFuncs sorts by start. It runs before the work is shared among the cores,
// so its time counts in full. Most FDEs are in order already: it takes out those
// that are not, sorts them, and merges them back.
func sortFuncs(funcs []Func) {
	var strays []Func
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
			funcs[to], strays = strays[last], strays[:last]
		}
	}
}

func radixSort(funcs []Func) {
	differing := uint64(0)
	for i := range funcs {
		differing |= funcs[i].Start ^ funcs[0].Start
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
