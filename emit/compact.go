package emit

import (
	"math"

	"github.com/sframegen/sframegen/internal/wire"
	"github.com/sframegen/sframegen/sframe"
)

// Compact makes the table smaller without changing the rule at any covered
// address. Afterwards an FDE is no longer a function, so it suits linked files only.
//
// It keeps only those parts of a function flexible that need it, joins and cuts
// runs of rows where that is cheapest, and lets equal row lists share their
// bytes. Big-endian tables share nothing: libsframe swaps a list once for every
// FDE that names it.
//
// joinable is asked, in ascending order, whether one FDE may go from code that
// ends at end on to code that begins at start, which may be the same address.
func (b *Builder) Compact(joinable func(end, start uint64) bool) {
	whole := b.flatten()
	j := joiner{Builder: b, lists: string(whole.lists), out: &part{lists: make([]byte, 0, len(whole.lists))}}
	sharers := j.countSharers(whole.entries)
	for from, to := 0, 0; from < len(whole.entries); from = to {
		for to++; to < len(whole.entries); to++ {
			first, last, next := &whole.entries[from], &whole.entries[to-1], &whole.entries[to]
			if !sameKind(last, next) || next.end()-first.start > math.MaxUint32 || !joinable(last.end(), next.start) {
				break
			}
		}
		j.join(whole.entries[from:to], sharers[from:to])
	}
	if !b.arch.Order.Big {
		share(j.out)
	}
	b.parts = []*part{j.out}
}

// standsAlone reports whether readers need the FDE's own bounds.
func (e *entry) standsAlone() bool { return e.Repeat != 0 || e.signal }

func sameKind(a, b *entry) bool {
	return !a.standsAlone() && !b.standsAlone() && (a.Info^b.Info)&wire.FuncKeyB == 0 && a.Info2 == b.Info2
}

// flatten returns all functions in one part, with flexible ones narrowed.
func (b *Builder) flatten() *part {
	whole := &part{entries: make([]entry, 0, b.NumFuncs()), lists: make([]byte, 0, b.Size())}
	target := Builder{arch: b.arch, layout: b.layout, parts: []*part{whole}}
	for _, p := range b.parts {
		for i, e := range p.entries {
			if e.Info2 == wire.FuncFlexible && !e.standsAlone() && p.flexible[i] != nil {
				target.addNarrowed(sframe.Func{Start: e.start, Size: e.Size, KeyB: e.Info&wire.FuncKeyB != 0}, p.flexible[i])
				continue
			}
			list := p.lists[e.RowsOff:][:e.listLen]
			e.RowsOff = uint32(len(whole.lists))
			whole.entries, whole.lists = append(whole.entries, e), append(whole.lists, list...)
		}
	}
	return whole
}

// addNarrowed adds a flexible function as the cheapest series of flexible and default ones.
func (b *Builder) addNarrowed(f sframe.Func, rows []sframe.Row) {
	const plain, flexible, impossible = 0, 1, math.MaxInt32
	newFDE := int64(b.layout.FDESize + b.layout.AttrSize)
	// cost[k] is the least size of the rows so far if the last one has kind k.
	var cost [2]int64
	var scratch []byte
	switched := make([][2]bool, len(rows))
	for i := range rows {
		before := cost
		for kind := range cost {
			switched[i][kind] = before[1-kind]+newFDE < before[kind]
			cost[kind] = impossible
			if kind == flexible || b.defaultObstacle(&rows[i].Frame) == "" {
				scratch = b.appendFrame(scratch[:0], &rows[i].Frame, kind == flexible)
				cost[kind] = min(before[kind], before[1-kind]+newFDE) + int64(len(scratch))
			}
		}
	}
	kinds, kind := make([]int, len(rows)), flexible
	if cost[plain] <= cost[flexible] {
		kind = plain
	}
	for i := len(rows) - 1; i >= 0; i-- {
		if kinds[i] = kind; switched[i][kind] {
			kind = 1 - kind
		}
	}
	for from, to := 0, 1; from < len(rows); to++ {
		if to == len(rows) || kinds[to] != kinds[from] {
			f.Flexible = kinds[from] == flexible
			b.encode(slice(f, rows, from, to))
			from = to
		}
	}
}

// share keeps one copy of each row list.
func share(p *part) {
	lists, at := string(p.lists), make(map[string]uint32, len(p.entries))
	p.lists = p.lists[:0]
	for i := range p.entries {
		e := &p.entries[i]
		list := lists[e.RowsOff:][:e.listLen]
		offset, seen := at[list]
		if !seen {
			offset = uint32(len(p.lists))
			at[list], p.lists = offset, append(p.lists, list...)
		}
		e.RowsOff = offset
	}
}
