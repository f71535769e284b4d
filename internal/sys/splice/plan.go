package splice

import (
	"bytes"
	"io"
	"slices"
)

// Plan is a file that is never written. It remembers what would go where, and
// answers reads from that, so that a dry run can check its output like a real
// one. A Writer's copies cost it no memory. The zero value is an empty file.
type Plan struct {
	extents []extent         // in the order of writing
	large   []int            // the extents that are too large to list by block
	small   map[uint64][]int // the others, by block
	size    uint64
}

// extent says that size bytes at off are those at srcOff in src.
type extent struct {
	off, size, srcOff uint64
	src               io.ReaderAt
}

const planBlock = 4 << 10

func (p *Plan) add(e extent) {
	if e.size == 0 {
		return
	}
	index := len(p.extents)
	p.extents = append(p.extents, e)
	p.size = max(p.size, e.off+e.size)
	if e.size > WindowSize {
		p.large = append(p.large, index)
		return
	}
	if p.small == nil {
		p.small = map[uint64][]int{}
	}
	for block := e.off / planBlock; block*planBlock < e.off+e.size; block++ {
		p.small[block] = append(p.small[block], index)
	}
}

// WriteAt implements io.WriterAt.
func (p *Plan) WriteAt(b []byte, off int64) (int, error) {
	p.add(extent{off: uint64(off), size: uint64(len(b)), src: bytes.NewReader(bytes.Clone(b))})
	return len(b), nil
}

// ReadAt implements io.ReaderAt.
func (p *Plan) ReadAt(b []byte, off int64) (int, error) {
	start := min(uint64(off), p.size)
	end := min(start+uint64(len(b)), p.size)
	clear(b)
	for _, i := range p.overlapping(start, end) {
		e := p.extents[i]
		from, to := max(start, e.off), min(end, e.off+e.size)
		part := b[from-start : to-start]
		n, err := e.src.ReadAt(part, int64(e.srcOff+from-e.off))
		if n < len(part) {
			return 0, err
		}
	}
	if end-start < uint64(len(b)) {
		return int(end - start), io.EOF
	}
	return len(b), nil
}

// overlapping returns the extents with a part in [start, end), the oldest first.
func (p *Plan) overlapping(start, end uint64) []int {
	var found []int
	take := func(candidates []int) {
		for _, i := range candidates {
			if e := &p.extents[i]; max(start, e.off) < min(end, e.off+e.size) {
				found = append(found, i)
			}
		}
	}
	take(p.large)
	for block := start / planBlock; block*planBlock < end; block++ {
		take(p.small[block])
	}
	slices.Sort(found)
	return slices.Compact(found)
}
