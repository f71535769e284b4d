package convert

import (
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/splice"
)

// maxPadding is the longest gap that counts as alignment.
const maxPadding = 127

// gapChecker decides which gaps between functions a compact table may cover.
// It is asked in ascending order.
type gapChecker struct {
	program *program.Program
	skips   []Skip
	segment *program.Range
	window  splice.Window
	err     error
}

func newGapChecker(p *program.Program, skips []Skip) *gapChecker {
	return &gapChecker{program: p, skips: skips, segment: &program.Range{}, window: splice.Window{R: p.Reader()}}
}

func (g *gapChecker) joinable(end, start uint64) bool {
	if end > g.segment.End {
		g.segment = g.program.Segments.Find(end - 1)
	}
	for len(g.skips) != 0 && g.skips[0].End <= end {
		g.skips = g.skips[1:]
	}
	switch {
	case start >= g.segment.End || start-end > maxPadding || g.err != nil:
		return false
	case start == end:
		return true
	case len(g.skips) != 0 && g.skips[0].Start < start: // its no-ops run under another rule
		return false
	}
	var gap []byte
	gap, g.err = g.window.At(g.segment.Off+end-g.segment.Start, start-end, g.segment.Off+g.segment.End-g.segment.Start)
	return g.err == nil && g.program.Arch.Padding(gap) == len(gap)
}
