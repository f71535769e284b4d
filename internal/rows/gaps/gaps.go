// Package gaps looks at what lies between functions: padding, or code that
// nothing describes. That settles how much code a file has, and which functions
// return into padding.
package gaps

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync"

	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/rows"
	"github.com/sframegen/sframegen/internal/sys/parallel"
)

// Survey is what lies between the functions of a file.
type Survey struct {
	// Bare is the code outside all functions. Only padding at the start of a gap
	// can be told from code without decoding, so any further on counts as code.
	Bare program.Ranges
	// CodeBytes counts the functions and the bare code, but no padding.
	CodeBytes    uint64
	PaddingBytes uint64
	// ReturnsIntoPadding holds the ascending ends of the functions that end in a
	// call with padding behind it. Only linked files have any.
	ReturnsIntoPadding []uint64
}

const shardSize = 2048

// Take surveys the gaps between funcs, which are sorted and do not overlap.
func Take(ctx context.Context, pool *parallel.Pool, p *program.Program, funcs []rows.Func) (*Survey, error) {
	shards := make([]Survey, len(funcs)/shardSize+1)
	readers := sync.Pool{New: func() any { return p.NewPaddingReader() }}
	err := pool.Each(ctx, len(shards), func(i int) error {
		s := surveyor{Survey: &shards[i], program: p, reader: readers.Get().(*program.PaddingReader), section: &program.Range{}}
		s.isCode = func(addr uint64) bool { return p.Segments.Find(addr) != nil }
		defer readers.Put(s.reader)
		// Gap n lies in front of function n, and the last one behind all.
		for n := i * shardSize; n < min((i+1)*shardSize, len(funcs)+1); n++ {
			gap := program.Span{End: math.MaxUint64}
			if n < len(funcs) {
				gap.End = funcs[n].Start
				s.CodeBytes += funcs[n].End - funcs[n].Start
			}
			if n > 0 {
				gap.Start = funcs[n-1].End
			}
			switch {
			case gap.Start == gap.End:
			case n == 0:
				s.measure(gap)
			default:
				s.measureBehind(funcs[n-1], gap)
			}
		}
		return s.reader.Err()
	})
	if err != nil {
		return nil, err
	}
	whole := &Survey{}
	for i := range shards {
		whole.Bare = append(whole.Bare, shards[i].Bare...)
		whole.CodeBytes += shards[i].CodeBytes
		whole.PaddingBytes += shards[i].PaddingBytes
		whole.ReturnsIntoPadding = append(whole.ReturnsIntoPadding, shards[i].ReturnsIntoPadding...)
	}
	whole.ReturnsIntoPadding = withoutLabels(p, whole.ReturnsIntoPadding)
	return whole, nil
}

// BareWithin returns how many bytes of [start, end) are bare code.
func (s *Survey) BareWithin(start, end uint64) (n uint64) {
	for part := range s.Bare.Within(start, end) {
		n += part.End - part.Start
	}
	return n
}

// ReturnsFrom returns the part of ReturnsIntoPadding that lies above addr.
func (s *Survey) ReturnsFrom(addr uint64) []uint64 {
	first, _ := slices.BinarySearch(s.ReturnsIntoPadding, addr+1)
	return s.ReturnsIntoPadding[first:]
}

type surveyor struct {
	*Survey
	program *program.Program
	reader  *program.PaddingReader
	section *program.Range // the last one that held a gap
	isCode  func(addr uint64) bool
}

// measureBehind looks at the gap behind a function, and at that function's last instruction.
func (s *surveyor) measureBehind(f rows.Func, gap program.Span) {
	size := gap.End - gap.Start
	code, behind := s.reader.Around(gap.Start, min(arch.LongestCall, f.End-f.Start), min(size, largestAlignment))
	padding := uint64(s.program.Arch.Padding(behind))
	if gap.Start < s.section.Start || gap.Start >= s.section.End {
		s.section = cmp.Or(s.program.Text.Find(gap.Start), &program.Range{})
	}
	if padding != 0 && s.program.Kind == program.Linked && s.program.Arch.EndsInCall(code, gap.Start, s.isCode) &&
		s.isAlignment(padding, behind[0] == 0, gap) {
		s.ReturnsIntoPadding = append(s.ReturnsIntoPadding, gap.Start)
	}
	// Nearly every gap is all padding, within one section.
	if padding == size && gap.End <= s.section.End {
		s.PaddingBytes += size
	} else {
		s.measure(gap)
	}
}

// measure divides a gap into padding and bare code, section by section.
func (s *surveyor) measure(gap program.Span) {
	for part := range s.program.Text.Within(gap.Start, gap.End) {
		padding := s.reader.Leading(part.Start, part.End)
		s.PaddingBytes += padding
		if code := part.Start + padding; code < part.End {
			s.Bare = append(s.Bare, program.Range{Start: code, End: part.End})
			s.CodeBytes += part.End - code
		}
	}
}
