package program

import (
	"cmp"

	"github.com/sframegen/sframegen/internal/sys/splice"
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
	s := r.segmentAt(start)
	if s == nil {
		return 0
	}
	gap := r.read(s, start, min(end, s.End, start+splice.WindowSize)-start)
	return uint64(r.p.Arch.Padding(gap))
}

// IsPadding reports whether [start, end) only aligns what follows.
func (r *PaddingReader) IsPadding(start, end uint64) bool {
	return start == end || end-start <= maxPadding && r.Leading(start, end) == end-start
}

// Err returns the first failure to read.
func (r *PaddingReader) Err() error { return r.err }

// Around returns up to before bytes of code in front of addr, and up to after
// bytes from addr on, as far as one segment holds them. addr ends some code.
func (r *PaddingReader) Around(addr, before, after uint64) (head, tail []byte) {
	s := r.segmentAt(addr - 1)
	if s == nil {
		return nil, nil
	}
	before, after = min(before, addr-s.Start), min(after, s.End-addr)
	b := r.read(s, addr-before, before+after)
	if b == nil {
		return nil, nil
	}
	return b[:before], b[before:]
}

func (r *PaddingReader) segmentAt(addr uint64) *Range {
	if r.segment == nil || addr < r.segment.Start || addr >= r.segment.End {
		r.segment = r.p.Segments.Find(addr)
	}
	return r.segment
}

func (r *PaddingReader) read(s *Range, addr, size uint64) []byte {
	b, err := r.window.At(s.Off+addr-s.Start, size, s.Off+s.End-s.Start)
	r.err = cmp.Or(r.err, err)
	return b
}
