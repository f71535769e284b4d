package flow

import (
	"math"
	"slices"

	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/sframe"
)

// The rows that have been proved are kept for each byte, and in the end joined into stretches.

// rowID stands for one of a file's different rows.
type rowID uint16

const (
	noRow     rowID = iota
	contested       // two walks disagree
)

type provedRows struct {
	list []Row
	ids  map[Row]rowID
	// A few rows make up most of a file, and the map is slow to find them.
	recent [1 << 10]rowID
}

func (p *provedRows) idOf(row *Row) rowID {
	hash := uint32(row.CFA.Offset)/4 + 31*uint32(row.CFA.Reg) + 101*uint32(row.FP.Offset/8) + 257*uint32(row.RA.Offset/8)
	recent := &p.recent[hash%uint32(len(p.recent))]
	if *recent == noRow || p.list[*recent] != *row {
		*recent = p.lookUp(row)
	}
	return *recent
}

func (p *provedRows) lookUp(row *Row) rowID {
	id, isKnown := p.ids[*row]
	if isKnown {
		return id
	}
	if len(p.list) > math.MaxUint16 {
		return contested
	}
	id = rowID(len(p.list))
	p.list = append(p.list, *row)
	p.ids[*row] = id
	return id
}

func (c *Code) isProved(addr uint64) bool {
	r := c.regionAt(addr)
	return r != nil && r.rows != nil && r.rows[addr-r.start] != noRow
}

// frameAt returns the row that addr has, from this package or from another table, or nil.
func (c *Code) frameAt(addr uint64) *sframe.Frame {
	r := c.regionAt(addr)
	if r == nil || r.rows == nil {
		frame, work := c.described(addr)
		c.steps -= int64(work)
		return frame
	}
	if row := &c.proved.list[r.rows[addr-r.start]]; row.Reason == "" {
		return &row.Frame
	}
	return nil
}

func (c *Code) claim(w *walk) {
	for i := range w.blocks {
		for j := w.blocks[i].first; j < w.blocks[i].last; j++ {
			c.claimStretch(&w.stretches[j])
		}
	}
}

func (c *Code) claimStretch(s *Stretch) {
	if !c.isForTracer && s.Reason != "" {
		s.Row = s.forTable()
	}
	id := c.proved.idOf(&s.Row)
	for addr := s.Start; addr < s.End; {
		r := c.regionAt(addr)
		end := min(s.End, r.end)
		claimed := r.rows[addr-r.start : end-r.start]
		for i, old := range claimed {
			if old == noRow {
				claimed[i] = id
			} else if old != id {
				claimed[i] = contested
			}
		}
		addr = end
	}
}

// bridgePadding gives the fillers that no path reaches the row before them, so
// that one FDE can go on across them, and a return address behind a last call has a row.
func (r *region) bridgePadding() {
	for at := range r.marked(isPadding) {
		// Zeros may be data, and a filler that something refers to is the start of other code.
		isFiller := r.marks[at]&(isStart|isAfterEnd|isTarget|isReferred|isEntry|isNoise) == isStart|isAfterEnd && r.bytes[at] != 0
		if at == 0 || !isFiller || !r.leadsToRows(at) {
			continue
		}
		for i := at; i < len(r.marks) && (i == at || r.marks[i]&isStart == 0); i++ {
			if r.rows[i] == noRow {
				r.rows[i] = r.rows[i-1]
			}
		}
	}
}

// leadsToRows reports whether the padding at an offset is short and ends at proved code,
// or at the end of the region. In front of other code it may be that code's first instruction.
func (r *region) leadsToRows(at int) bool {
	const longestPadding = 64
	for next := at; next < min(at+longestPadding, len(r.marks)); next++ {
		if r.rows[next] != noRow {
			return true
		}
		if r.marks[next]&(isStart|isPadding) == isStart {
			return false
		}
	}
	return at+longestPadding >= len(r.marks)
}

// endOfStretch returns where the row at an offset changes, or where another function starts with it.
func (r *region) endOfStretch(at int) int {
	ids := r.rows
	marks := r.marks[:len(ids)]
	id := ids[at]
	for end := at + 1; end < len(ids); end++ {
		if ids[end] != id || marks[end]&(isEntry|isReferred) != 0 && id != noRow && startsFunction(marks[end]) {
			return end
		}
	}
	return len(ids)
}

// findCuts divides the region into stretches, and returns how many there are.
func (r *region) findCuts() int {
	for at := 0; at < len(r.rows); {
		at = r.endOfStretch(at)
		r.cuts = append(r.cuts, at)
	}
	return len(r.cuts)
}

func (c *Code) appendStretches(stretches []Stretch, r *region) []Stretch {
	at := 0
	for _, end := range r.cuts {
		id := r.rows[at]
		s := Stretch{r.start + uint64(at), r.start + uint64(end), c.proved.list[id], startsFunction(r.marks[at])}
		if id == noRow {
			s.Start = c.skipPadding(s.Start)
			if slices.ContainsFunc(r.marks[at:end], func(m marks) bool { return m&isNoise != 0 }) {
				s.Reason = reason.Data
			}
		}
		if s.Start < s.End {
			stretches = append(stretches, s)
		}
		at = end
	}
	return stretches
}
