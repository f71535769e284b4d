// Package rows is the common ground of all sources of stack-trace rows.
//
// A [Source] knows one kind of evidence, such as DWARF CFI or the instructions of
// a PLT stub. It says which functions it can describe, and gives the rows of one
// function in one call. Rows are in SFrame's terms but belong to no version: what
// a version can encode is decided later. [Merge] asks the sources by priority and
// leaves each byte of code to at most one of them.
package rows

import (
	"math"

	"github.com/sframegen/sframegen/sframe"
)

// Origin is the kind of evidence that a function's rows come from.
type Origin uint8

// The origins.
const (
	CFI Origin = iota
	CompactUnwind
	PLT
	Go
	Inferred  // from instructions, where there is no table
	Corrected // from instructions, where the CFI is wrong
	NumOrigins
)

// String returns the origin's name in JSON output.
func (o Origin) String() string {
	return [...]string{"cfi", "compact-unwind", "plt", "go", "inferred", "corrected"}[o]
}

// IsUnwindTable reports whether the code is in a table that the toolchain
// wrote for unwinding. The figures about "CFI" count these.
func (o Origin) IsUnwindTable() bool { return o != PLT && o != Inferred }

// Func is a range of code that one source describes. It is usually a whole
// function, and a part of one if a better source has taken the rest.
type Func struct {
	Start, End uint64
	Index      int32 // tells the source which of its functions this is
	Origin     Origin
	source     uint8 // its place in the List's sources
}

// Source turns one kind of evidence into rows. It is safe for concurrent use.
type Source interface {
	// Funcs returns the functions that the source can describe, sorted and without
	// overlaps. known holds those of the better sources. The caller must not change the result.
	Funcs(known *List) ([]Func, error)
	// NewReader returns a reader for one goroutine.
	NewReader() Reader
}

// Reader gives the rows of a source's functions.
type Reader interface {
	// Read fills the empty body with pieces that cover f from its start to its end.
	Read(body *Body, f Func)
}

// Body holds the rows of one function.
type Body struct {
	Signal, KeyB bool // as in sframe.Func
	Pieces       []Piece
	Rows         []sframe.Row // of all pieces, one after the other
}

// Piece is a part of a function that has rows throughout, or none for one reason.
type Piece struct {
	Start, End uint64
	// FirstRow is where its rows start in Body.Rows. Their offsets count from Start.
	FirstRow int
	// Repeat, if not 0, says that the rows apply anew to each block of this many bytes.
	Repeat uint8
	// Reason says why no version of SFrame has a row here, and Detail may add the place and the cause.
	Reason, Detail string
}

// Reset empties the body and keeps its memory.
func (b *Body) Reset() {
	b.Signal, b.KeyB = false, false
	b.Pieces = b.Pieces[:0]
	b.Rows = b.Rows[:0]
}

// RowsOf returns the rows of piece i.
func (b *Body) RowsOf(i int) []sframe.Row {
	if i+1 < len(b.Pieces) {
		return b.Rows[b.Pieces[i].FirstRow:b.Pieces[i+1].FirstRow]
	}
	return b.Rows[b.Pieces[i].FirstRow:]
}

// Open returns the last piece if it has plain rows and could grow up to end, and else nil.
func (b *Body) Open(end uint64) *Piece {
	if len(b.Pieces) == 0 {
		return nil
	}
	last := &b.Pieces[len(b.Pieces)-1]
	if last.Reason != "" || last.Repeat != 0 || end-last.Start > math.MaxUint32 {
		return nil
	}
	return last
}

// Cover gives [start, end), which follows the last piece, a row.
func (b *Body) Cover(start, end uint64, frame *sframe.Frame) {
	for start < end {
		piece := b.Open(end)
		if piece == nil {
			b.Pieces = append(b.Pieces, Piece{Start: start, FirstRow: len(b.Rows)})
			piece = &b.Pieces[len(b.Pieces)-1]
		}
		if len(b.Rows) == piece.FirstRow || b.Rows[len(b.Rows)-1].Frame != *frame {
			b.Rows = append(b.Rows, sframe.Row{Offset: uint32(start - piece.Start), Frame: *frame})
		}
		piece.End = min(end, piece.Start+math.MaxUint32)
		start = piece.End
	}
}

// CoverRepeating gives each block of repeat bytes in [start, end) the same rows.
// With a repeat of 0, the range is one block.
func (b *Body) CoverRepeating(start, end uint64, repeat uint8, block []sframe.Row) {
	b.Pieces = append(b.Pieces, Piece{Start: start, End: end, FirstRow: len(b.Rows), Repeat: repeat})
	b.Rows = append(b.Rows, block...)
}

// Skip leaves [start, end), which follows the last piece, without a row.
func (b *Body) Skip(start, end uint64, reason, detail string) {
	if n := len(b.Pieces); n != 0 && b.Pieces[n-1].Reason == reason {
		b.Pieces[n-1].End = end
		return
	}
	b.Pieces = append(b.Pieces, Piece{Start: start, End: end, FirstRow: len(b.Rows), Reason: reason, Detail: detail})
}
