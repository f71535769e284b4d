package convert

import (
	"github.com/sframegen/sframegen/emit"
	"github.com/sframegen/sframegen/internal/program"
)

// compact lets the table join functions across padding, within a segment.
func compact(table *emit.Builder, p *program.Program, skips []Skip) error {
	padding, segment := p.NewPaddingReader(), &program.Range{}
	table.Compact(func(end, start uint64) bool {
		if end > segment.End {
			segment = p.Segments.Find(end - 1)
		}
		for len(skips) != 0 && skips[0].End <= end {
			skips = skips[1:]
		}
		// An uncovered range may be all no-ops, but they run under another rule.
		uncovered := len(skips) != 0 && skips[0].Start < start
		return start < segment.End && !uncovered && padding.IsPadding(end, start)
	})
	return padding.Err()
}
