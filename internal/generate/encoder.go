package generate

import (
	"cmp"
	"errors"
	"math"

	"github.com/sframegen/sframegen/emit"
	"github.com/sframegen/sframegen/internal/budget"
	"github.com/sframegen/sframegen/internal/format/wire"
	"github.com/sframegen/sframegen/internal/rows"
	"github.com/sframegen/sframegen/sframe"
)

// A source gives rows without regard to the version. Nearly always the version can
// say them all, and a piece of a function becomes one FDE as it is. Where it
// cannot, the piece is cut around those rows, so that only their bytes are lost.

// encoder turns the functions of one shard after another into FDEs.
type encoder struct {
	*job
	*shard
	reader  *rows.BodyReader
	newest  *emit.Builder // is asked whether a later version would do better
	bridges *bridges      // nil unless the table will be compact
	returns []uint64      // the ends, from here on, of the functions that return into padding
	err     error

	fn        rows.Func
	nextStart uint64 // of the function behind it
	body      *rows.Body
	cut       rows.Body // the pieces that a piece was cut into
	warned    bool
}

func (j *job) newEncoder() *encoder {
	e := &encoder{job: j, reader: j.rows.NewReader()}
	e.newest, _ = emit.NewBuilder(sframe.ABI(j.file.Arch.ABI), sframe.Version(wire.Newest().Version)) // it knows every machine
	if j.Compact {
		e.bridges = &bridges{program: j.file.Program, unencoded: j.described.Unencoded, padding: j.file.NewPaddingReader()}
	}
	return e
}

func (e *encoder) encode(s *shard) error {
	e.shard = s
	s.table, e.err = emit.NewBuilder(sframe.ABI(e.file.Arch.ABI), e.Version)
	if e.err != nil {
		return e.err
	}
	s.table.Grow(len(s.funcs))
	e.returns = e.survey.ReturnsFrom(s.funcs[0].Start)
	e.bridges.interrupt()
	for i := 0; i < len(s.funcs) && e.err == nil; i++ {
		e.nextStart = math.MaxUint64
		if i+1 < len(s.funcs) {
			e.nextStart = s.funcs[i+1].Start
		}
		e.function(s.funcs[i])
	}
	return cmp.Or(e.err, e.bridges.err())
}

func (e *encoder) function(f rows.Func) {
	e.fn = f
	e.warned = false
	e.body = e.reader.Read(f)
	e.origins[f.Origin].Bytes += f.End - f.Start
	for i := range e.body.Pieces {
		piece, list := &e.body.Pieces[i], e.body.RowsOf(i)
		switch {
		case piece.Reason != "":
			e.skip(Skip{Start: piece.Start, End: piece.End, Reason: piece.Reason, Detail: piece.Detail})
		case e.add(piece, list) != nil:
			e.addAroundObstacles(piece, list)
		}
	}
}

// add makes one FDE of a piece. It fails, and adds nothing, if the version cannot say one of its rows.
func (e *encoder) add(piece *rows.Piece, list []sframe.Row) error {
	size := piece.End - piece.Start
	f := sframe.Func{Start: piece.Start, Size: uint32(size), Repeat: piece.Repeat, Signal: e.body.Signal, KeyB: e.body.KeyB}
	if e.bridges != nil {
		// A bridge cannot be taken back, so the rows are checked first.
		if err := e.checkRows(list); err != nil {
			return err
		}
		if e.bridges.leadsTo(f) {
			e.table.Bridge()
		}
	}
	if e.returnsIntoPadding(piece) {
		f.Size++
	}
	if err := e.table.Add(f, list); err != nil {
		return err
	}
	e.origins[e.fn.Origin].Covered += size
	e.origins[e.fn.Origin].CoveredInV3 += size
	if e.fn.Origin.IsUnwindTable() {
		e.coveredCode += size
		e.lookForNegativeCFA(piece, list)
	} else {
		e.coveredCode += e.survey.BareWithin(piece.Start, piece.End)
	}
	return nil
}

func (e *encoder) checkRows(list []sframe.Row) error {
	for i := range list {
		if obstacle := e.table.Obstacle(&list[i].Frame); obstacle != "" {
			return errors.New(obstacle)
		}
	}
	return nil
}

// returnsIntoPadding reports whether the piece's last row must also cover its return address.
func (e *encoder) returnsIntoPadding(piece *rows.Piece) bool {
	for len(e.returns) != 0 && e.returns[0] < piece.End {
		e.returns = e.returns[1:]
	}
	if len(e.returns) == 0 || e.returns[0] != piece.End {
		return false
	}
	return piece.Repeat == 0 && piece.End-piece.Start < math.MaxUint32 && e.nextStart > piece.End
}

// lookForNegativeCFA notes the one sign of wrong CFI that the CFI itself shows.
func (e *encoder) lookForNegativeCFA(piece *rows.Piece, list []sframe.Row) {
	a := e.file.Arch
	for i := range list {
		row := &list[i]
		isBelowSP := row.CFA.Offset < a.CFABias && row.CFA.Reg == a.SP && !row.CFA.Deref && !row.Outermost()
		if isBelowSP && !e.warned && piece.Repeat == 0 {
			e.suspect = append(e.suspect, piece.Start+uint64(row.Offset))
			e.warned = true
		}
	}
}

// addAroundObstacles adds the runs of rows that the version can say, and skips the others.
func (e *encoder) addAroundObstacles(piece *rows.Piece, list []sframe.Row) {
	block := cmp.Or(uint64(piece.Repeat), piece.End-piece.Start)
	e.cut.Reset()
	for base := piece.Start; base < piece.End && e.err == nil; base += block {
		for i := range list {
			start, end := base+uint64(list[i].Offset), base+block
			if i+1 < len(list) {
				end = base + uint64(list[i+1].Offset)
			}
			e.addRow(start, min(end, piece.End), &list[i].Frame)
		}
	}
	e.flushCut()
}

func (e *encoder) addRow(start, end uint64, frame *sframe.Frame) {
	if start >= end {
		return
	}
	obstacle := e.table.Obstacle(frame)
	if obstacle == "" {
		e.cut.Cover(start, end, frame)
		return
	}
	e.flushCut()
	always := e.newest.Obstacle(frame)
	e.skip(Skip{Start: start, End: end, Reason: cmp.Or(always, obstacle), InV3: always == ""})
}

func (e *encoder) flushCut() {
	for i := range e.cut.Pieces {
		e.err = cmp.Or(e.err, e.add(&e.cut.Pieces[i], e.cut.RowsOf(i)))
	}
	e.cut.Reset()
}

func (e *encoder) skip(s Skip) {
	e.bridges.interrupt()
	if s.InV3 {
		e.origins[e.fn.Origin].CoveredInV3 += s.End - s.Start
	}
	s.FuncStart = e.fn.Start
	if n := len(e.skips); n != 0 {
		last := &e.skips[n-1]
		if last.End == s.Start && last.FuncStart == s.FuncStart && last.Reason == s.Reason && last.InV3 == s.InV3 {
			last.End = s.End
			return
		}
	}
	if e.err == nil {
		e.err = budget.Uncovered.Check(e.skipCount.Add(1), e.file.FileSize)
		e.skips = append(e.skips, s)
	}
}
