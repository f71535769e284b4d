// Package inferred offers the rows that have been proved from instructions: for
// code that no table describes, and where the CFI is wrong.
package inferred

import (
	"math"
	"sort"

	"github.com/sframegen/sframegen/internal/flow"
	"github.com/sframegen/sframegen/internal/rows"
)

// A reader goes through an FDE's rows one by one, so code without any known function start is cut up.
const maxRows = 256

// Source is some proved rows. It is a rows.Source.
type Source struct {
	stretches []flow.Stretch
	funcs     []rows.Func
}

// New makes functions of sorted stretches.
func New(stretches []flow.Stretch, origin rows.Origin) *Source {
	source := &Source{stretches: stretches}
	isSigned := false
	keyB := false // of the last function so far
	for i, s := range stretches {
		last := len(source.funcs) - 1
		changesKey := s.SignedRA && isSigned && s.KeyB != keyB
		if last < 0 || source.funcs[last].End != s.Start || s.StartsFunction || changesKey || i-int(source.funcs[last].Index) == maxRows {
			source.funcs = append(source.funcs, rows.Func{Start: s.Start, Index: int32(i), Origin: origin})
			isSigned = false
		}
		source.funcs[len(source.funcs)-1].End = s.End
		if s.SignedRA {
			isSigned = true
			keyB = s.KeyB
		}
	}
	return source
}

// Funcs implements rows.Source.
func (s *Source) Funcs(*rows.List) ([]rows.Func, error) { return s.funcs, nil }

// NewReader implements rows.Source.
func (s *Source) NewReader() rows.Reader { return s }

// Read implements rows.Reader.
func (s *Source) Read(body *rows.Body, f rows.Func) {
	for i := s.search(f.Start); i < len(s.stretches) && s.stretches[i].Start < f.End; i++ {
		stretch := &s.stretches[i]
		start, end := max(stretch.Start, f.Start), min(stretch.End, f.End)
		if stretch.Reason != "" {
			body.Skip(start, end, stretch.Reason, "")
			continue
		}
		body.KeyB = body.KeyB || stretch.KeyB
		body.Cover(start, end, &stretch.Frame)
	}
}

func (s *Source) search(addr uint64) int {
	return sort.Search(len(s.stretches), func(i int) bool { return s.stretches[i].End > addr })
}

// Next returns the first stretch that ends after addr, or nil.
func (s *Source) Next(addr uint64) *flow.Stretch {
	i := s.search(addr)
	if i == len(s.stretches) {
		return nil
	}
	return &s.stretches[i]
}

// At returns the stretch that holds addr, or nil, and where that stops being so.
func (s *Source) At(addr uint64) (stretch *flow.Stretch, until uint64) {
	next := s.Next(addr)
	switch {
	case next == nil:
		return nil, math.MaxUint64
	case next.Start > addr:
		return nil, next.Start
	}
	return next, next.End
}
