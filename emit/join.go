package emit

import (
	"bytes"
	"math"
	"slices"

	"github.com/sframegen/sframegen/internal/format/wire"
)

// An FDE costs about 20 bytes and a row about 3, so two small functions are cheaper
// as one FDE. But a row's offset takes one byte only within 255 bytes of its FDE's
// start, so a long function can be cheaper as two. Joining therefore forgets the
// functions, and asks where a series of rows is best cut into FDEs.
//
// That is a shortest path. There is a node in front of every row, and an edge from
// one node to a later one is an FDE with the rows between them. For example, with
// rows at 0, 1, 9, 300, 301 and 309, one cut at 300 costs an FDE, and saves a byte
// in each of the six rows.
//
// An edge's cost is a term of its first row plus a term of its last. So the best
// edge into a node starts at the cheapest of the recent nodes, and a sliding minimum
// for each offset width finds that in constant time.

// maxJoinedRows caps the FDEs that we form, because readers scan rows one by one.
const maxJoinedRows = 32

// unit is the cost of one byte. A shared list costs each user a fraction.
const unit = 64

// node is a row, and the cut in front of it.
type node struct {
	addr  uint32 // from the start of the run
	end   uint32 // of the code that the row itself covers
	frame uint32 // where its info byte is in the lists of joiner.in
	from  uint32 // the cut before this one on the cheapest path
	// whole is set if the cheapest way here is to keep a function as it is, which
	// pays where many share its rows. It is that function's index plus one.
	whole    uint32
	size     uint8 // of the info byte and the words
	repeated bool  // the row before it says the same
}

// candidate is a cut at which an FDE might start.
type candidate struct {
	cost     int64 // of the path up to the cut, less the running totals of rows and bytes at the cut
	node     uint32
	addr     uint32
	rowCount uint32
}

// window holds the candidates of one offset width, with costs ascending.
type window struct {
	ring       [2 * maxJoinedRows]candidate
	head, tail uint32
}

func (w *window) at(i uint32) *candidate { return &w.ring[i%uint32(len(w.ring))] }

// step adds c and returns the cheapest candidate whose FDE can hold the rows so
// far, starting at lowest or above. c itself always can.
func (w *window) step(c candidate, lowest int64) *candidate {
	head, tail := w.head, w.tail
	for tail != head && w.at(tail-1).cost >= c.cost {
		tail--
	}
	if tail-head == uint32(len(w.ring)) {
		head++
	}
	*w.at(tail) = c
	for c.rowCount-w.at(head).rowCount >= maxJoinedRows || int64(w.at(head).addr) < lowest {
		head++
	}
	w.head, w.tail = head, tail+1
	return w.at(head)
}

type joiner struct {
	*Builder
	in, out *part
	nodes   []node
	cuts    []uint32
	windows [wire.MaxWidthCode + 1]window
}

func (j *joiner) frame(at uint32) []byte { return j.in.lists[at:][:1+wire.WordBytes(j.in.lists[at])] }

// joined returns p with the cheapest cuts.
func (j *joiner) joined(p *part, sharers []uint32) *part {
	entries := p.entries
	j.in = p
	j.out = p.emptyTwin()
	for from, to := 0, 0; from < len(entries); from = to {
		for to++; to < len(entries); to++ {
			if next := &entries[to]; !next.bridged || !sameKind(&entries[to-1], next) || next.end()-entries[from].start > math.MaxUint32 {
				break
			}
		}
		j.join(entries[from:to], sharers[from:to])
	}
	return j.out
}

func (j *joiner) join(run []entry, sharers []uint32) {
	if run[0].standsAlone() {
		j.out.keep(j.in, run[0])
		return
	}
	j.readRows(run)
	// Four-byte offsets can pay only where two bytes fall short, which is rare.
	if fellShort := j.findPath(run, sharers, false); fellShort {
		j.findPath(run, sharers, true)
	}
	j.cuts = j.cuts[:0]
	for at := uint32(len(j.nodes) - 1); at != 0; at = j.nodes[at].from {
		j.cuts = append(j.cuts, at)
	}
	for _, to := range slices.Backward(j.cuts) {
		if n := &j.nodes[to]; n.whole != 0 {
			j.out.keep(j.in, run[n.whole-1])
		} else {
			j.encodeRows(run[0], j.nodes[n.from:to])
		}
	}
}

// readRows makes a node of every row, and one more for the end.
func (j *joiner) readRows(run []entry) {
	total := 1
	for i := range run {
		total += int(run[i].NumRows)
	}
	j.nodes = slices.Grow(j.nodes[:0], total)[:total]
	nodes := j.nodes
	previous := []byte(nil)
	for i := range run {
		e := &run[i]
		base := uint32(e.start - run[0].start)
		width := uint32(1) << (e.Info & wire.FuncWidthMask)
		at := e.RowsOff + uint32(j.layout.AttrSize)
		rows := nodes[:e.NumRows]
		for k := range rows {
			n := &rows[k]
			frame := j.frame(at + width)
			n.addr = base + uint32(j.arch.Order.Uint(j.in.lists[at:], int(width)))
			n.end = base + e.Size
			n.frame = at + width
			n.size = uint8(len(frame))
			n.repeated = k == 0 && bytes.Equal(frame, previous)
			if k > 0 {
				rows[k-1].end = n.addr
			}
			at += width + uint32(len(frame))
			previous = frame
		}
		nodes = nodes[len(rows):]
	}
}

// findPath sets each node's way back. It reports whether the rows of one FDE could span more than two-byte offsets reach.
func (j *joiner) findPath(run []entry, sharers []uint32, wide bool) (fellShort bool) {
	windows := &j.windows
	for i := range windows {
		windows[i].head, windows[i].tail = 0, 0
	}
	var recent [maxJoinedRows]uint32 // addresses of the last rows
	var cost, frameBytes int64       // up to the current cut; the totals leave repeated rows out
	var rowCount, lastAddr, at uint32
	newFDE := int64(j.layout.FDESize + j.layout.AttrSize)
	for i := range run {
		e := &run[i]
		first := at
		kept := cost + unit*int64(j.layout.FDESize) + unit*int64(e.listLen)/int64(sharers[i])
		for range e.NumRows {
			n := &j.nodes[at]
			next := &j.nodes[at+1]
			size := int64(n.size)
			if !n.repeated {
				frameBytes += size
				rowCount++
				lastAddr = n.addr
				fellShort = fellShort || n.addr-recent[rowCount%maxJoinedRows] > math.MaxUint16
				recent[rowCount%maxJoinedRows] = n.addr
			}
			// The widths are written out, since a loop over them is much slower.
			frames := unit * frameBytes
			rows := unit * int64(rowCount)
			last := int64(lastAddr)
			start := cost + unit*(newFDE+size) - frames
			perWidth := unit - rows
			c := windows[0].step(candidate{start + perWidth, at, n.addr, rowCount}, last-math.MaxUint8)
			cost = c.cost + frames + rows
			next.from = c.node
			next.whole = 0
			c = windows[1].step(candidate{start + 2*perWidth, at, n.addr, rowCount}, last-math.MaxUint16)
			if c.cost+frames+2*rows < cost {
				cost = c.cost + frames + 2*rows
				next.from = c.node
			}
			if wide {
				c = windows[2].step(candidate{start + 4*perWidth, at, n.addr, rowCount}, 0)
				if c.cost+frames+4*rows < cost {
					cost = c.cost + frames + 4*rows
					next.from = c.node
				}
			}
			at++
		}
		if kept <= cost {
			cost = kept
			j.nodes[at].from = first
			j.nodes[at].whole = uint32(i + 1)
		}
	}
	return fellShort
}

// encodeRows writes one FDE for rows of the run that begins with e.
func (j *joiner) encodeRows(e entry, rows []node) {
	base := rows[0].addr
	last := uint32(0)
	e.NumRows = 0
	for i := range rows {
		if i == 0 || !rows[i].repeated {
			e.NumRows++
			last = rows[i].addr - base
		}
	}
	code := widthCode(last)
	order := j.arch.Order
	e.start += uint64(base)
	e.Size = rows[len(rows)-1].end - base
	e.RowsOff = uint32(len(j.out.lists))
	e.Info = e.Info&^wire.FuncWidthMask | code
	list := j.layout.AppendAttr(j.out.lists, order, &e.FDE)
	for i := range rows {
		if i == 0 || !rows[i].repeated {
			list = append(order.Append(list, 1<<code, uint64(rows[i].addr-base)), j.frame(rows[i].frame)...)
		}
	}
	e.listLen = uint32(len(list) - len(j.out.lists))
	j.out.entries = append(j.out.entries, e)
	j.out.lists = list
}
