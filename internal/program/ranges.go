package program

import (
	"cmp"
	"iter"
	"slices"
	"sort"
	"strings"
)

// Span is the addresses from Start up to End.
type Span struct{ Start, End uint64 }

// Range is a run of code.
type Range struct {
	Start, End uint64
	Off        uint64 // in the file
	Name       string // of its section
	Section    int
}

// IsPLT reports whether the range is in one of the sections that hold the linker's stubs for imported functions.
func (r *Range) IsPLT() bool {
	return r.Name == ".plt" || r.Name == ".iplt" || strings.HasPrefix(r.Name, ".plt.")
}

// Ranges are sorted and do not overlap.
type Ranges []Range

// Next returns the first range that ends after addr, or nil.
func (rs Ranges) Next(addr uint64) *Range {
	if i := sort.Search(len(rs), func(i int) bool { return rs[i].End > addr }); i < len(rs) {
		return &rs[i]
	}
	return nil
}

// Find returns the range that holds addr, or nil.
func (rs Ranges) Find(addr uint64) *Range {
	if r := rs.Next(addr); r != nil && r.Start <= addr {
		return r
	}
	return nil
}

// Holds reports whether one range holds all of [start, end).
func (rs Ranges) Holds(start, end uint64) bool {
	r := rs.Find(start)
	return r != nil && end <= r.End
}

// Overlaps reports whether any range has a part in [start, end).
func (rs Ranges) Overlaps(start, end uint64) bool {
	r := rs.Next(start)
	return r != nil && r.Start < end
}

// Within yields the parts of the ranges that lie in [start, end).
func (rs Ranges) Within(start, end uint64) iter.Seq[Span] {
	return func(yield func(Span) bool) {
		first := sort.Search(len(rs), func(i int) bool { return rs[i].End > start })
		for _, r := range rs[first:] {
			if r.Start >= end || !yield(Span{max(r.Start, start), min(r.End, end)}) {
				return
			}
		}
	}
}

// Size returns the bytes in all ranges.
func (rs Ranges) Size() (n uint64) {
	for _, r := range rs {
		n += r.End - r.Start
	}
	return n
}

// Joined appends [start, end), which starts no lower than the last range. If it touches that one, the two become one.
func (rs Ranges) Joined(start, end uint64) Ranges {
	last := len(rs) - 1
	if last < 0 || start > rs[last].End {
		return append(rs, Range{Start: start, End: end})
	}
	rs[last].End = max(rs[last].End, end)
	return rs
}

// Disjoint sorts the ranges in place, and drops empty and overlapping ones.
func (rs Ranges) Disjoint() Ranges {
	slices.SortStableFunc(rs, func(a, b Range) int { return cmp.Compare(a.Start, b.Start) })
	end := uint64(0)
	return slices.DeleteFunc(rs, func(r Range) bool {
		if r.Start < end || r.End <= r.Start {
			return true
		}
		end = r.End
		return false
	})
}
