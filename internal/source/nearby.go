package source

import (
	"github.com/sframegen/sframegen/internal/flow"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/rows"
	"github.com/sframegen/sframegen/internal/source/inferred"
)

// A tracer needs rows at a few addresses, and should not pay for the megabytes of
// assembly that never ran. So the code is divided into tiles, and only the tile of an
// address is analysed, with a margin on both sides. If that proves nothing, perhaps
// because the function is larger, the next size is tried.

var tileSizes = [...]uint64{128 << 10, 2 << 20, 1 << 30}

// Nearby proves rows around single addresses. It belongs to one goroutine.
type Nearby struct {
	file    *File
	rows    *rows.List // nil if the file's instructions cannot be followed
	tiles   map[program.Span]*inferred.Source
	audited map[uint64][]flow.Mistake // by the start of the function
}

// NewNearby returns a Nearby that has analysed nothing yet.
func (f *File) NewNearby() *Nearby {
	n := &Nearby{file: f, tiles: map[program.Span]*inferred.Source{}, audited: map[uint64][]flow.Mistake{}}
	plain, err := f.Rows()
	if err == nil && f.CheckProvable() == nil {
		n.rows = plain.List
	}
	return n
}

// Inferred returns what the instructions prove at an address that no table describes, or nil.
// The row may be one that no table can say, and then has a reason.
func (n *Nearby) Inferred(pc uint64) *flow.Row {
	if n.rows == nil || rows.Find(n.rows.Funcs, pc) != nil {
		return nil
	}
	section := n.file.Text.Find(pc)
	if section == nil || section.IsPLT() {
		return nil
	}
	for _, size := range tileSizes {
		start := pc / size * size
		tile := program.Span{Start: max(section.Start, start-min(start, size/2)), End: min(section.End, start+size+size/2)}
		stretch, _ := n.analyse(tile).At(pc)
		if stretch != nil && (stretch.CFA != flow.Row{}.CFA || stretch.Outermost()) {
			return &stretch.Row
		}
	}
	return nil
}

func (n *Nearby) analyse(tile program.Span) *inferred.Source {
	proved, isKnown := n.tiles[tile]
	if isKnown {
		return proved
	}
	var scope program.Ranges
	for start, end := range n.rows.Gaps(tile.Start, tile.End) {
		scope = append(scope, program.Range{Start: start, End: end})
	}
	stretches, _ := flow.Trace(n.file.Program, scope, n.rows.NewFinder().Find) // what cannot be read stays unproved
	proved = inferred.New(stretches, rows.Inferred)
	n.tiles[tile] = proved
	return proved
}

// Corrected returns the right row at an address where the instructions prove the CFI wrong, or nil.
func (n *Nearby) Corrected(pc uint64) *flow.Row {
	if n.rows == nil {
		return nil
	}
	f := rows.Find(n.rows.Funcs, pc)
	if f == nil {
		return nil
	}
	mistakes, isKnown := n.audited[f.Start]
	if !isKnown && f.Origin == rows.CFI {
		scope := program.Ranges{{Start: f.Start, End: f.End}}
		mistakes, _ = flow.Audit(n.file.Program, scope, []uint64{f.Start}, n.rows.NewFinder().Find)
		n.audited[f.Start] = mistakes
	}
	for i := range mistakes {
		if m := &mistakes[i]; m.Start <= pc && pc < m.End && m.Reason == "" {
			return &m.Row
		}
	}
	return nil
}
