package generate

import (
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/sframe"
)

// bridges decides where one FDE of a compact table may run on into the next
// function: across padding, within a segment.
type bridges struct {
	program   *program.Program
	unencoded program.Ranges
	padding   *program.PaddingReader
	end       uint64 // of the last function; 0 if an uncovered range has followed it
}

// leadsTo is called for every function in turn.
func (b *bridges) leadsTo(f sframe.Func) bool {
	end := b.end
	b.end = f.End()
	if end == 0 || !b.program.Segments.Holds(end-1, f.End()) || b.unencoded.Overlaps(end, f.Start) {
		return false
	}
	return b.padding.IsPadding(end, f.Start)
}

// interrupt notes an uncovered range. That may be all no-ops, but they run under another rule.
func (b *bridges) interrupt() {
	if b != nil {
		b.end = 0
	}
}

func (b *bridges) err() error {
	if b == nil {
		return nil
	}
	return b.padding.Err()
}
