package rows

import (
	"iter"
	"slices"
	"sort"

	"github.com/sframegen/sframegen/internal/sys/large"
)

// List is the functions of a file, each with the source that describes it. The
// zero value is empty. A List does not change, and is safe for concurrent use.
type List struct {
	Funcs   []Func // sorted, without overlaps
	sources []Source
}

// Merge returns base with the functions of more sources, the best first. Each
// source gets only the code that those before it have left: a function that
// overlaps a known one is cut back to the gaps.
func Merge(base *List, sources ...Source) (*List, error) {
	list := base
	for _, source := range sources {
		offered, err := source.Funcs(list)
		if err != nil {
			return nil, err
		}
		if len(offered) != 0 {
			list = list.with(source, offered)
		}
	}
	return list, nil
}

func (l *List) with(source Source, offered []Func) *List {
	merged := &List{sources: append(slices.Clone(l.sources), source)}
	if len(l.sources) == 0 {
		merged.Funcs = offered // the first source's functions, often all there are, need no copy
		return merged
	}
	merged.Funcs = large.Make[Func](len(l.Funcs) + len(offered))
	known := l.Funcs
	for _, f := range offered {
		f.source = uint8(len(l.sources))
		for start, end := range l.Gaps(f.Start, f.End) {
			before := sort.Search(len(known), func(i int) bool { return known[i].Start > start })
			merged.Funcs = append(merged.Funcs, known[:before]...)
			known = known[before:]
			f.Start, f.End = start, end
			merged.Funcs = append(merged.Funcs, f)
		}
	}
	merged.Funcs = append(merged.Funcs, known...)
	return merged
}

// Below returns the list with a source in front of all its own.
func (l *List) Below(better Source) (*List, error) {
	list, err := Merge(&List{}, better)
	if err != nil || len(list.Funcs) == 0 {
		return l, err
	}
	for i, source := range l.sources {
		isOthers := func(f Func) bool { return int(f.source) != i }
		list = list.with(source, slices.DeleteFunc(slices.Clone(l.Funcs), isOthers))
	}
	return list, nil
}

// Search returns the index of the first of the sorted funcs that ends after addr.
func Search(funcs []Func, addr uint64) int {
	return sort.Search(len(funcs), func(i int) bool { return funcs[i].End > addr })
}

// Find returns the one of the sorted funcs that holds addr, or nil.
func Find(funcs []Func, addr uint64) *Func {
	i := Search(funcs, addr)
	if i == len(funcs) || funcs[i].Start > addr {
		return nil
	}
	return &funcs[i]
}

// Overlaps reports whether any of the sorted funcs has a part in [start, end).
func Overlaps(funcs []Func, start, end uint64) bool {
	i := Search(funcs, start)
	return i < len(funcs) && funcs[i].Start < end
}

// Gaps yields the parts of [start, end) that lie in no function.
func (l *List) Gaps(start, end uint64) iter.Seq2[uint64, uint64] {
	return func(yield func(start, end uint64) bool) {
		at := start
		for _, f := range l.Funcs[Search(l.Funcs, start):] {
			if f.Start >= end {
				break
			}
			if f.Start > at && !yield(at, f.Start) {
				return
			}
			at = f.End
		}
		if at < end {
			yield(at, end)
		}
	}
}

// BodyReader reads any function of a List, through the function's own source.
// It belongs to one goroutine.
type BodyReader struct {
	list    *List
	readers []Reader
	body    Body
}

// NewReader returns a reader for the list's functions.
func (l *List) NewReader() *BodyReader {
	return &BodyReader{list: l, readers: make([]Reader, len(l.sources))}
}

// Read returns the rows of f. They are valid until the next call.
func (r *BodyReader) Read(f Func) *Body {
	if r.readers[f.source] == nil {
		r.readers[f.source] = r.list.sources[f.source].NewReader()
	}
	r.body.Reset()
	r.readers[f.source].Read(&r.body, f)
	return &r.body
}
