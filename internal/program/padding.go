package program

import (
	"cmp"

	"github.com/sframegen/sframegen/internal/splice"
)

// maxPadding is the longest gap that counts as alignment.
const maxPadding = 127

// PaddingReader looks at gaps between functions. It is fastest in ascending order.
type PaddingReader struct {
	p       *Program
	segment *Range
	window  splice.Window
	err     error
}

// NewPaddingReader returns a reader for one goroutine.
func (p *Program) NewPaddingReader() *PaddingReader {
	return &PaddingReader{p: p, window: splice.Window{R: p.r}}
}

// Leading returns how many bytes at the start of [start, end) are no-ops, traps or zeros.
func (r *PaddingReader) Leading(start, end uint64) uint64 {
	if r.segment == nil || start < r.segment.Start || start >= r.segment.End {
		r.segment = r.p.Segments.Find(start)
	}
	s := r.segment
	if s == nil {
		return 0
	}
	gap, err := r.window.At(s.Off+start-s.Start, min(end, s.End, start+splice.WindowSize)-start, s.Off+s.End-s.Start)
	r.err = cmp.Or(r.err, err)
	return uint64(r.p.Arch.Padding(gap))
}

// IsPadding reports whether [start, end) only aligns what follows.
func (r *PaddingReader) IsPadding(start, end uint64) bool {
	return start == end || end-start <= maxPadding && r.Leading(start, end) == end-start
}

// Err returns the first failure to read.
func (r *PaddingReader) Err() error { return r.err }
