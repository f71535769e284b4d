package rows

import (
	"sort"

	"github.com/sframegen/sframegen/sframe"
)

// Finder answers for single addresses in any order. It belongs to one goroutine.
type Finder struct {
	reader *BodyReader
	recent Func
	body   *Body
}

// NewFinder returns a finder for the list's rows.
func (l *List) NewFinder() *Finder { return &Finder{reader: l.NewReader()} }

// Find returns the row at pc, or nil, and how many rows it had to read. The row is
// valid until the next call. Signal frames count as having none: they follow no call.
func (f *Finder) Find(pc uint64) (frame *sframe.Frame, work int) {
	frame, work = f.find(pc)
	if frame == nil || f.body.Signal {
		return nil, work
	}
	return frame, work
}

// At is Find that also returns the rows of signal frames, and says whether it is one.
func (f *Finder) At(pc uint64) (frame *sframe.Frame, isSignal bool) {
	frame, _ = f.find(pc)
	return frame, frame != nil && f.body.Signal
}

func (f *Finder) find(pc uint64) (frame *sframe.Frame, work int) {
	if pc < f.recent.Start || pc >= f.recent.End {
		holder := Find(f.reader.list.Funcs, pc)
		if holder == nil {
			return nil, 0
		}
		f.recent = *holder
		f.body = f.reader.Read(f.recent)
		work = len(f.body.Rows) + len(f.body.Pieces)
	}
	i := sort.Search(len(f.body.Pieces), func(i int) bool { return f.body.Pieces[i].End > pc })
	piece, list := &f.body.Pieces[i], f.body.RowsOf(i)
	if piece.Reason != "" {
		return nil, work
	}
	offset := pc - piece.Start
	if piece.Repeat != 0 {
		offset %= uint64(piece.Repeat)
	}
	following := sort.Search(len(list), func(i int) bool { return uint64(list[i].Offset) > offset })
	return &list[following-1].Frame, work
}
