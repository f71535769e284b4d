package dwarf

import (
	"math"
	"slices"

	"github.com/sframegen/sframegen/cfi"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/rows"
	"github.com/sframegen/sframegen/sframe"
)

// reader runs an FDE and translates each of its rows. Two kinds of row get a way
// of their own: pushes and pops, because they are most rows, and those that vary
// with the program counter, because a PLT's are best said once for all its entries.
type reader struct {
	translator
	source  *CFI
	body    *rows.Body
	pattern []sframe.Row
	moves   []cfi.Move
}

// NewReader implements rows.Source.
func (c *CFI) NewReader() rows.Reader {
	return &reader{source: c, translator: translator{arch: c.program.Arch}}
}

func (r *reader) Read(body *rows.Body, f rows.Func) {
	fde := r.source.FDE(f)
	if fde == nil {
		body.Skip(f.Start, f.End, reason.Overlap, "")
		return
	}
	body.Signal, body.KeyB = fde.Signal(), fde.KeyB()
	r.body = body
	r.reset(fde)
	var frame sframe.Frame
	at := f.Start
	for at < f.End && r.evaluator.Next() {
		row := r.evaluator.Row()
		end := min(row.End, f.End)
		if end <= at {
			continue
		}
		obstacle, period := r.translate(&frame, &row.Rules, at)
		switch {
		case period != 0:
			r.coverPeriodic(at, end, &row.Rules, uint64(period))
		case obstacle != "":
			body.Skip(at, end, obstacle, "")
		default:
			body.Cover(at, end, &frame)
			if canBatch(row, &frame) {
				end = r.coverMoves(end, f.End, &frame)
			}
		}
		at = end
	}
	if at < f.End {
		body.Skip(at, f.End, reason.BadCFI, "CFI "+r.evaluator.Err().Error())
	}
}

// canBatch reports whether the frame stays right when only the CFA's offset changes.
// A rule that computes SP would have to be checked against each new offset.
func canBatch(row *cfi.Row, frame *sframe.Frame) bool {
	return (isUntouched(row.SP) || row.SP.Kind == cfi.AtCFA) && !frame.Outermost()
}

// coverMoves covers the pushes and pops that follow the row for frame, which ends
// at at, and returns where they end.
func (r *reader) coverMoves(at, funcEnd uint64, frame *sframe.Frame) uint64 {
	piece := r.body.Open(funcEnd)
	if piece == nil {
		return at
	}
	r.moves = r.evaluator.Moves(r.moves[:0])
	// The loop fills the rows in place and keeps its state in registers.
	n := len(r.body.Rows)
	list := slices.Grow(r.body.Rows, len(r.moves))[:n+len(r.moves)]
	start := piece.Start
	last := frame.CFA.Offset
	for _, move := range r.moves {
		if offset := int32(move.CFAOffset); offset != last && at < funcEnd {
			row := &list[n]
			row.Offset = uint32(at - start)
			row.CFA = frame.CFA
			row.CFA.Offset = offset
			row.FP = frame.FP
			row.RA = frame.RA
			row.SignedRA = frame.SignedRA
			last = offset
			n++
		}
		at = min(move.End, funcEnd)
	}
	r.body.Rows = list[:n]
	piece.End = at
	return at
}

// coverPeriodic handles rules that repeat. From the first multiple of the period
// on, one repeating piece covers them: readers disagree on whether blocks count
// from an FDE's start or from address 0, and there the two are the same.
func (r *reader) coverPeriodic(start, end uint64, rules *cfi.Rules, period uint64) {
	var frame sframe.Frame
	aligned := start + -start%period
	repeats := aligned < end && end-aligned >= period && end-aligned <= math.MaxUint32
	r.pattern = r.pattern[:0]
	for offset := uint64(0); repeats && offset < period; offset++ {
		obstacle, _ := r.translate(&frame, rules, aligned+offset)
		repeats = obstacle == ""
		if offset == 0 || r.pattern[len(r.pattern)-1].Frame != frame {
			r.pattern = append(r.pattern, sframe.Row{Offset: uint32(offset), Frame: frame})
		}
	}
	if !repeats {
		aligned = end
	}
	// Every other byte might be a piece of its own. Past this many, the rest is left out.
	const maxPieces = 1 << 16
	for pc := start; pc < aligned; pc++ {
		if len(r.body.Pieces) > maxPieces {
			r.body.Skip(pc, end, reason.CFAExpression, "")
			return
		}
		obstacle, _ := r.translate(&frame, rules, pc)
		if obstacle != "" {
			r.body.Skip(pc, pc+1, obstacle, "")
		} else {
			r.body.Cover(pc, pc+1, &frame)
		}
	}
	if repeats {
		r.body.CoverRepeating(aligned, end, uint8(period), r.pattern)
	}
}
