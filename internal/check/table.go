// Package check judges SFrame tables, whoever made them, by their meaning at every address.
//
// It shares no code with convert or emit, so that their bugs cannot vouch for
// themselves: it has its own reading of CFI rules and of what each version can say.
package check

import (
	"cmp"
	"math"
	"slices"
	"sort"

	"github.com/sframegen/sframegen/internal/format/wire"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/sframe"
)

// index lists the readable FDEs of a table by address, without overlaps.
type index struct {
	*program.Table
	layout  *wire.Layout
	entries []indexEntry
}

type indexEntry struct {
	sframe.Func
	part, fde int32
}

func newIndex(t *program.Table) *index {
	x := &index{Table: t, layout: wire.ForVersion(t.Parts[0].Header.Version), entries: make([]indexEntry, 0, t.Parts[0].NumFuncs())}
	for p, part := range t.Parts {
		for i := range part.NumFuncs() {
			if f, err := part.Func(i); err == nil && f.End() > f.Start {
				x.entries = append(x.entries, indexEntry{f, int32(p), int32(i)})
			}
		}
	}
	byStart := func(a, b indexEntry) int { return cmp.Compare(a.Start, b.Start) }
	if !slices.IsSortedFunc(x.entries, byStart) {
		slices.SortStableFunc(x.entries, byStart)
	}
	// Readers take the nearest lower FDE, so the next one cuts each short.
	for i := range len(x.entries) - 1 {
		e := &x.entries[i]
		e.Size = uint32(min(uint64(e.Size), x.entries[i+1].Start-e.Start))
	}
	return x
}

// Claim is what a table says at an address.
type Claim struct {
	sframe.Frame
	Signal, KeyB bool
}

// tableCursor answers for ascending addresses.
type tableCursor struct {
	*index
	next, loaded int // entries
	rows         []sframe.Row
	row          int
	claim        Claim
}

func (x *index) cursor(from uint64) *tableCursor {
	return &tableCursor{index: x, loaded: -1, next: sort.Search(len(x.entries), func(i int) bool { return x.entries[i].End() > from })}
}

// at returns the claim at pc, or nil, and where that stops being so.
func (c *tableCursor) at(pc uint64) (claim *Claim, until uint64) {
	for c.next < len(c.entries) && c.entries[c.next].End() <= pc {
		c.next++
	}
	if c.next == len(c.entries) {
		return nil, math.MaxUint64
	}
	e := &c.entries[c.next]
	if pc < e.Start {
		return nil, e.Start
	}
	if c.loaded != c.next {
		c.load(e)
	}
	offset := pc - e.Start
	until = e.End()
	if e.Repeat != 0 {
		offset %= uint64(e.Repeat)
		c.row = -1
		until = min(until, pc-offset+uint64(e.Repeat))
	}
	for c.row+1 < len(c.rows) && uint64(c.rows[c.row+1].Offset) <= offset {
		c.row++
	}
	if c.row+1 < len(c.rows) {
		until = min(until, pc-offset+uint64(c.rows[c.row+1].Offset))
	}
	if c.row < 0 {
		return nil, until
	}
	c.claim.Frame = c.rows[c.row].Frame
	return &c.claim, until
}

func (c *tableCursor) load(e *indexEntry) {
	part := c.Parts[e.part]
	rows, err := part.Rows(c.rows[:0], int(e.fde))
	if err != nil {
		rows = rows[:0] // the container check reports it
	} else if len(rows) == 0 && wire.ForVersion(part.Header.Version).Outermost && !e.Signal && !e.Flexible {
		rows = append(rows, sframe.Row{Frame: sframe.Frame{RA: sframe.Rule{Base: sframe.Undefined}}})
	}
	if e.Repeat != 0 {
		rows = rows[:min(len(rows), math.MaxUint8)]
	}
	c.rows = rows
	c.row = -1
	c.loaded = c.next
	c.claim = Claim{Signal: e.Signal, KeyB: e.KeyB}
}

// coveredIn returns how many bytes of the ranges lie in an FDE.
func (x *index) coveredIn(ranges program.Ranges) (n uint64) {
	i := 0
	for _, e := range x.entries {
		for i < len(ranges) && ranges[i].End <= e.Start {
			i++
		}
		for j := i; j < len(ranges) && ranges[j].Start < e.End(); j++ {
			n += min(ranges[j].End, e.End()) - max(ranges[j].Start, e.Start)
		}
	}
	return n
}
