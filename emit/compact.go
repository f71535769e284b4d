package emit

import (
	"math"
	"slices"
	"sync"

	"github.com/sframegen/sframegen/internal/format/wire"
	"github.com/sframegen/sframegen/sframe"
)

// Bridge allows Compact to join the next function that is added to the last one,
// and so to cover any bytes between them. Builders that are merged stay apart.
func (b *Builder) Bridge() { b.bridge = true }

// Compact makes the table smaller without changing the rule at any covered
// address. Afterwards an FDE is no longer a function, so it suits linked files only.
//
// It keeps only those parts of a function flexible that need it, joins and cuts
// runs of rows where that is cheapest, and lets equal row lists share their
// bytes. Big-endian tables share nothing: libsframe swaps a list once for every
// FDE that names it.
//
// each must call work for 0 to n-1, in any order or in parallel. It may be nil.
func (b *Builder) Compact(each func(n int, work func(i int))) {
	if each == nil {
		each = func(n int, work func(int)) {
			for i := range n {
				work(i)
			}
		}
	}
	shares := !b.arch.Order.Big
	hashes := make([][]uint32, len(b.parts))
	each(len(b.parts), func(i int) {
		b.parts[i] = b.narrowed(b.parts[i])
		if shares {
			hashes[i] = b.parts[i].hashLists()
		}
	})
	sharers := make([][]uint32, len(b.parts))
	if shares {
		sharers = b.countSharers(hashes)
	} else {
		for i, p := range b.parts {
			sharers[i] = slices.Repeat([]uint32{1}, len(p.entries))
		}
	}
	joiners := sync.Pool{New: func() any { return &joiner{Builder: b} }}
	each(len(b.parts), func(i int) {
		j := joiners.Get().(*joiner)
		defer joiners.Put(j)
		b.parts[i] = j.joined(b.parts[i], sharers[i])
		if shares {
			hashes[i] = b.parts[i].hashLists()
		}
	})
	if shares {
		b.share(hashes)
	}
}

// standsAlone reports whether readers need the FDE's own bounds.
func (e *entry) standsAlone() bool { return e.Repeat != 0 || e.signal }

func sameKind(a, b *entry) bool {
	return !a.standsAlone() && !b.standsAlone() && (a.Info^b.Info)&wire.FuncKeyB == 0 && a.Info2 == b.Info2
}

// emptyTwin returns an empty part with room for as much as p holds.
func (p *part) emptyTwin() *part {
	return &part{entries: make([]entry, 0, len(p.entries)), lists: make([]byte, 0, len(p.lists))}
}

// keep appends an entry of from as it is.
func (p *part) keep(from *part, e entry) {
	list := from.list(&e)
	e.RowsOff = uint32(len(p.lists))
	p.entries = append(p.entries, e)
	p.lists = append(p.lists, list...)
}

// narrowed returns p with no more of each function flexible than pays.
func (b *Builder) narrowed(p *part) *part {
	if p.flexible == nil {
		return p
	}
	out := p.emptyTwin()
	target := Builder{arch: b.arch, layout: b.layout, parts: []*part{out}}
	for i, e := range p.entries {
		if rows := p.flexible[i]; rows != nil && !e.standsAlone() {
			target.bridge = e.bridged
			target.addNarrowed(sframe.Func{Start: e.start, Size: e.Size, KeyB: e.Info&wire.FuncKeyB != 0}, rows)
			continue
		}
		out.keep(p, e)
	}
	return out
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
	kinds := make([]int, len(rows))
	kind := flexible
	if cost[plain] <= cost[flexible] {
		kind = plain
	}
	for i := len(rows) - 1; i >= 0; i-- {
		kinds[i] = kind
		if switched[i][kind] {
			kind = 1 - kind
		}
	}
	for from, to := 0, 1; from < len(rows); to++ {
		if to == len(rows) || kinds[to] != kinds[from] {
			f.Flexible = kinds[from] == flexible
			b.encodeSlice(f, rows, from, to)
			from = to
		}
	}
}
