package convert

import (
	"cmp"
	"math"
	"slices"
	"sync/atomic"

	"github.com/sframegen/sframegen/cfi"
	"github.com/sframegen/sframegen/emit"
	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/budget"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/wire"
	"github.com/sframegen/sframegen/sframe"
)

// shard converts a run of functions.
type shard struct {
	funcs   []program.Func
	stubs   []stubRun
	bridges *bridges // nil unless the table will be compact
	returns []uint64 // the ends, from here on, of the functions that return into padding
	tally   *skipTally

	table    *emit.Builder
	skips    []Skip
	suspect  []uint64 // the first address in each function with a CFA below SP
	cfiBytes uint64
}

// skipTally counts the skips of all shards, which are kept one by one.
type skipTally struct {
	count    atomic.Uint64
	fileSize int64
}

// walker cuts functions into pieces that one FDE can hold.
type walker struct {
	*shard
	translator
	newest *emit.Builder // asked whether a later version would do better
	err    error

	fn      *program.Func
	warned  bool
	piece   sframe.Func // Size is not kept up to date
	end     uint64      // of the piece so far
	extra   uint32      // bytes of padding that its last row also covers
	rows    []sframe.Row
	pattern []sframe.Row
	moves   []cfi.Move
}

func (s *shard) convert(a *arch.Arch, version sframe.Version) (err error) {
	w := walker{shard: s, translator: translator{arch: a}}
	if s.table, err = emit.NewBuilder(sframe.ABI(a.ABI), version); err != nil {
		return err
	}
	if w.newest, err = emit.NewBuilder(sframe.ABI(a.ABI), sframe.Version(wire.Newest().Version)); err != nil {
		return err
	}
	s.table.Grow(len(s.funcs) + len(s.stubs))
	for i := 0; i < len(s.funcs) && w.err == nil; i++ {
		w.addStubsBefore(s.funcs[i].Start)
		w.function(&s.funcs[i])
	}
	w.addStubsBefore(math.MaxUint64)
	return w.err
}

func (w *walker) add(f *sframe.Func, rows []sframe.Row) {
	if w.bridges != nil && w.bridges.leadsTo(*f) {
		w.table.Bridge()
	}
	f.Size += w.extra
	w.extra = 0
	if err := w.table.Add(*f, rows); err != nil {
		w.err = cmp.Or(w.err, err)
	}
}

func (w *walker) addStubsBefore(addr uint64) {
	for ; len(w.stubs) != 0 && w.stubs[0].Start < addr; w.stubs = w.stubs[1:] {
		w.add(&w.stubs[0].Func, w.stubs[0].rows)
	}
}

func (w *walker) function(fn *program.Func) {
	w.fn, w.warned = fn, false
	w.cfiBytes += fn.End - fn.Start
	if fn.FDE == nil {
		w.skip(fn.Start, fn.End, Skip{Reason: reason.Overlap})
		return
	}
	w.piece = sframe.Func{Signal: fn.FDE.Signal(), KeyB: fn.FDE.KeyB()}
	w.reset(fn.FDE)
	var frame sframe.Frame
	at := fn.Start
	for at < fn.End && w.evaluator.Next() {
		row := w.evaluator.Row()
		end := min(row.End, fn.End)
		if end <= at {
			continue
		}
		obstacle, period := w.translate(&frame, &row.Rules, at)
		if period != 0 {
			w.coverPeriodic(at, end, &row.Rules, uint64(period))
		} else if w.cover(at, end, &frame, obstacle); len(w.rows) != 0 && row.SP.Kind <= cfi.AtCFA && !frame.Outermost() {
			end = w.coverMoves(end, &frame)
		}
		at = end
	}
	if at < fn.End {
		w.skip(at, fn.End, Skip{Reason: reason.BadCFI, Detail: "CFI " + w.evaluator.Err().Error()})
	}
	if len(w.rows) != 0 && w.returnsIntoPadding() {
		w.extra = 1
	}
	w.flush()
}

// returnsIntoPadding reports whether the function's last row must also cover its return address.
func (w *walker) returnsIntoPadding() bool {
	for len(w.returns) != 0 && w.returns[0] < w.fn.End {
		w.returns = w.returns[1:]
	}
	hasRoom := w.end-w.piece.Start < math.MaxUint32 && (len(w.stubs) == 0 || w.stubs[0].Start > w.end)
	return len(w.returns) != 0 && w.returns[0] == w.fn.End && hasRoom
}

// coverMoves covers the pushes and pops that follow the row for frame, which ends
// at at, and returns where they end.
func (w *walker) coverMoves(at uint64, frame *sframe.Frame) uint64 {
	w.moves = w.evaluator.Moves(w.moves[:0])
	if len(w.moves) == 0 {
		return at
	}
	// The loop over plain moves keeps its state in registers.
	bias, misfit, start := w.arch.CFABias, w.arch.CFAScale-1, w.piece.Start
	limit, last, moves := min(w.fn.End, start+math.MaxUint32), frame.CFA.Offset, w.moves
	n := len(w.rows)
	rows := slices.Grow(w.rows, len(moves))[:n+len(moves)]
	for ; len(moves) != 0; at, moves = moves[0].End, moves[1:] {
		offset := int32(moves[0].CFAOffset)
		if offset < bias || offset&misfit != 0 || moves[0].End > limit {
			break
		}
		if offset != last {
			row := &rows[n]
			row.Offset, row.CFA, row.FP, row.RA, row.SignedRA = uint32(at-start), frame.CFA, frame.FP, frame.RA, frame.SignedRA
			row.CFA.Offset, last, n = offset, offset, n+1
		}
	}
	w.rows, w.end = rows[:n], at
	for _, move := range moves { // these need a closer look
		if end := min(move.End, w.fn.End); at < end {
			frame.CFA.Offset = int32(move.CFAOffset)
			w.cover(at, end, frame, "")
			at = end
		}
	}
	return at
}

// cover gives [start, end) a row, unless there is an obstacle or the version has one.
func (w *walker) cover(start, end uint64, frame *sframe.Frame, obstacle string) {
	if obstacle != "" {
		w.skip(start, end, Skip{Reason: obstacle})
		return
	}
	n := len(w.rows)
	if n != 0 && w.rows[n-1].Frame == *frame && end-w.piece.Start <= math.MaxUint32 {
		w.end = end
		return
	}
	if obstacle = w.table.Obstacle(frame); obstacle != "" {
		always := w.newest.Obstacle(frame)
		w.skip(start, end, Skip{Reason: cmp.Or(always, obstacle), InV3: always == ""})
		return
	}
	if c := frame.CFA; c.Offset < w.arch.CFABias && c.Reg == w.arch.SP && !c.Deref && !w.warned && !frame.Outermost() {
		w.suspect, w.warned = append(w.suspect, start), true
	}
	for start < end {
		if len(w.rows) != 0 && end-w.piece.Start > math.MaxUint32 {
			w.flush()
		}
		if len(w.rows) == 0 {
			w.piece.Start = start
		}
		w.rows = append(w.rows, sframe.Row{Offset: uint32(start - w.piece.Start), Frame: *frame})
		w.end = min(end, start+math.MaxUint32)
		start = w.end
	}
}

// coverPeriodic handles rules that repeat, as in a PLT. From the first multiple
// of the period on, one repeating FDE covers them: readers disagree on whether
// blocks count from the FDE's start or from address 0.
func (w *walker) coverPeriodic(start, end uint64, rules *cfi.Rules, period uint64) {
	var frame sframe.Frame
	aligned := start + -start%period
	repeats := aligned < end && end-aligned >= period && end-aligned <= math.MaxUint32
	w.pattern = w.pattern[:0]
	for offset := uint64(0); repeats && offset < period; offset++ {
		obstacle, _ := w.translate(&frame, rules, aligned+offset)
		repeats = obstacle == "" && w.table.Obstacle(&frame) == ""
		if offset == 0 || w.pattern[len(w.pattern)-1].Frame != frame {
			w.pattern = append(w.pattern, sframe.Row{Offset: uint32(offset), Frame: frame})
		}
	}
	if !repeats {
		aligned = end
	}
	for pc := start; pc < aligned; pc++ {
		obstacle, _ := w.translate(&frame, rules, pc)
		w.cover(pc, pc+1, &frame, obstacle)
	}
	if repeats {
		w.flush()
		f := w.piece
		f.Start, f.Size, f.Repeat = aligned, uint32(end-aligned), uint8(period)
		w.add(&f, w.pattern)
	}
}

func (w *walker) flush() {
	if len(w.rows) != 0 {
		w.piece.Size = uint32(w.end - w.piece.Start)
		w.add(&w.piece, w.rows)
		w.rows = w.rows[:0]
	}
}

func (w *walker) skip(start, end uint64, s Skip) {
	w.flush()
	w.bridges.interrupt()
	s.Start, s.End, s.FuncStart = start, end, w.fn.Start
	if n := len(w.skips); n != 0 {
		if last := &w.skips[n-1]; last.End == start && last.FuncStart == s.FuncStart && last.Reason == s.Reason && last.InV3 == s.InV3 {
			last.End = end
			return
		}
	}
	if w.err == nil {
		w.err = budget.Uncovered.Check(w.tally.count.Add(1), w.tally.fileSize)
		w.skips = append(w.skips, s)
	}
}
