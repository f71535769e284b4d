package flow

import (
	"math"
	"slices"

	"github.com/sframegen/sframegen/internal/arch/decode"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/sframe"
)

// rowID stands for one of a file's different rows.
type rowID uint16

const (
	noRow     rowID = iota
	contested       // two walks disagree
)

type provedRows struct {
	list []Row
	ids  map[Row]rowID
	// A few rows make up most of a file, and the map is slow to find them.
	recent [1 << 10]rowID
}

func (p *provedRows) idOf(row *Row) rowID {
	hash := uint32(row.CFA.Offset)/4 + 31*uint32(row.CFA.Reg) + 101*uint32(row.FP.Offset/8) + 257*uint32(row.RA.Offset/8)
	recent := &p.recent[hash%uint32(len(p.recent))]
	if *recent == noRow || p.list[*recent] != *row {
		*recent = p.lookUp(row)
	}
	return *recent
}

func (p *provedRows) lookUp(row *Row) rowID {
	id, isKnown := p.ids[*row]
	if isKnown {
		return id
	}
	if len(p.list) > math.MaxUint16 {
		return contested
	}
	id = rowID(len(p.list))
	p.list = append(p.list, *row)
	p.ids[*row] = id
	return id
}

// Infer returns the rows of the code in scope, which has no other table. The
// stretches are sorted and leave out only padding. Those without a row have a reason.
func Infer(p *program.Program, scope program.Ranges, known Known) ([]Stretch, error) {
	c, err := newCode(p, scope, known)
	if err != nil {
		return nil, err
	}
	return c.infer(), nil
}

// Trace is Infer for a tracer, which can use more than a table can say. See [Row].
func Trace(p *program.Program, scope program.Ranges, known Known) ([]Stretch, error) {
	c, err := newCode(p, scope, known)
	if err != nil {
		return nil, err
	}
	c.isForTracer = true
	return c.infer(), nil
}

func (c *Code) infer() []Stretch {
	c.commit = c.claim
	c.readLinks()
	for i := range c.regions {
		c.regions[i].rows = make([]rowID, len(c.regions[i].bytes))
	}
	c.sweepAll()
	c.claimProgramStart()
	c.walkEntries()
	// Each proved row can be the witness for more code.
	candidates := c.candidates()
	for _, try := range []func(uint64){c.tryAsFunction, c.tryAsLabel, c.tryAsFunction, c.tryAsLabel} {
		for _, addr := range candidates {
			if c.isOpen(addr) {
				try(addr)
			}
		}
		candidates = slices.DeleteFunc(candidates, c.isProved)
	}
	count := 0
	for i := range c.regions {
		c.regions[i].bridgePadding()
		count += c.regions[i].findCuts()
	}
	stretches := make([]Stretch, 0, count)
	for i := range c.regions {
		stretches = c.appendStretches(stretches, &c.regions[i])
	}
	return stretches
}

func (c *Code) walkEntries() {
	for _, r := range c.regions {
		for at := range r.marked(isEntry) {
			c.calleeAt(r.start + uint64(at))
		}
	}
}

func (c *Code) isProved(addr uint64) bool {
	r := c.regionAt(addr)
	return r != nil && r.rows != nil && r.rows[addr-r.start] != noRow
}

// frameAt returns the row that addr has, from this package or from another table, or nil.
func (c *Code) frameAt(addr uint64) *sframe.Frame {
	r := c.regionAt(addr)
	if r == nil || r.rows == nil {
		frame, work := c.described(addr)
		c.steps -= int64(work)
		return frame
	}
	if row := &c.proved.list[r.rows[addr-r.start]]; row.Reason == "" {
		return &row.Frame
	}
	return nil
}

func (c *Code) claim(w *walk) {
	for i := range w.blocks {
		for j := w.blocks[i].first; j < w.blocks[i].last; j++ {
			c.claimStretch(&w.stretches[j])
		}
	}
}

func (c *Code) claimStretch(s *Stretch) {
	if !c.isForTracer && s.Reason != "" {
		s.Row = s.forTable()
	}
	id := c.proved.idOf(&s.Row)
	for addr := s.Start; addr < s.End; {
		r := c.regionAt(addr)
		end := min(s.End, r.end)
		claimed := r.rows[addr-r.start : end-r.start]
		for i, old := range claimed {
			if old == noRow {
				claimed[i] = id
			} else if old != id {
				claimed[i] = contested
			}
		}
		addr = end
	}
}

// claimProgramStart makes the first instructions of a program outermost. A library's
// entry point may be any code, so they count only if they clear FP, as the ABI asks.
func (c *Code) claimProgramStart() {
	const maxInstructions = 32
	start := c.program.ELF.Header.Entry
	it := interpreter{Code: c}
	var in decode.Inst
	end := start
	for range maxInstructions {
		if !c.fetch(&in, end) {
			return
		}
		it.apply(&in, end)
		end += uint64(in.Length)
		if in.Flow != decode.Next {
			break
		}
	}
	isCallOrJump := slices.Contains([]decode.Flow{decode.Call, decode.IndirectCall, decode.Jump}, in.Flow)
	if !isCallOrJump || it.regs[c.fp] != number(0) {
		return
	}
	if in.Flow != decode.Jump && c.fetch(&in, end) && in.Flow == decode.Trap {
		end += uint64(in.Length)
	}
	c.callees.set(start, callee{returns: never})
	c.claimStretch(&Stretch{Start: start, End: end, Row: Row{Frame: sframe.Frame{RA: sframe.Rule{Base: sframe.Undefined}}}})
}

// candidates returns where code without a row may be entered.
func (c *Code) candidates() (addrs []uint64) {
	for _, r := range c.regions {
		for at := range r.marked(isAfterEnd | isReferred) {
			if r.rows[at] == noRow && r.marks[at]&(isStart|isPadding|isEntry) == isStart {
				addrs = append(addrs, r.start+uint64(at))
			}
		}
	}
	return addrs
}

// isOpen reports whether a candidate is still worth a try.
func (c *Code) isOpen(addr uint64) bool {
	in := &c.inst
	if c.isProved(addr) || c.shared.has(addr) || !c.fetch(in, addr) {
		return false
	}
	m := c.marksAt(addr)
	// Where all instructions are aligned, a function may start right behind a table.
	opensFrame := c.machine.CodeAlign > 1 && m&isReferred != 0 && in.Writes(c.sp)
	// Nothing can be learnt from a lone return: push and ret also make a jump.
	return in.Flow != decode.Return && (m&isNoise == 0 || opensFrame)
}

func (c *Code) tryAsFunction(addr uint64) {
	w := c.newWalk()
	defer w.release()
	if w.run(addr, &c.entry.state, fromGuess) && (w.witnessed || w.hasPrologue && c.marksAt(addr)&isReferred != 0) {
		c.commit(w)
	}
}

func (c *Code) tryAsLabel(addr uint64) {
	start, isSolved := c.solve(addr)
	if !isSolved {
		return
	}
	w := c.newWalk()
	defer w.release()
	if w.run(addr, &start, fromLabel) && w.witnessed {
		c.claim(w)
	}
}

// bridgePadding gives the fillers that no path reaches the row before them, so
// that one FDE can go on across them, and a return address behind a last call has a row.
func (r *region) bridgePadding() {
	for at := range r.marked(isPadding) {
		// Zeros may be data, and a filler that something refers to is the start of other code.
		isFiller := r.marks[at]&(isStart|isAfterEnd|isTarget|isReferred|isEntry|isNoise) == isStart|isAfterEnd && r.bytes[at] != 0
		if at == 0 || !isFiller || !r.leadsToRows(at) {
			continue
		}
		for i := at; i < len(r.marks) && (i == at || r.marks[i]&isStart == 0); i++ {
			if r.rows[i] == noRow {
				r.rows[i] = r.rows[i-1]
			}
		}
	}
}

// leadsToRows reports whether the padding at an offset is short and ends at proved code,
// or at the end of the region. In front of other code it may be that code's first instruction.
func (r *region) leadsToRows(at int) bool {
	const longestPadding = 64
	for next := at; next < min(at+longestPadding, len(r.marks)); next++ {
		if r.rows[next] != noRow {
			return true
		}
		if r.marks[next]&(isStart|isPadding) == isStart {
			return false
		}
	}
	return at+longestPadding >= len(r.marks)
}

// startsFunction reports whether code with these marks looks like the start of one.
func startsFunction(m marks) bool {
	const pointedTo = isStart | isReferred | isAfterEnd
	return m&(isStart|isEntry) == isStart|isEntry || m&pointedTo == pointedTo
}

// endOfStretch returns where the row at an offset changes, or where another function starts with it.
func (r *region) endOfStretch(at int) int {
	ids := r.rows
	marks := r.marks[:len(ids)]
	id := ids[at]
	for end := at + 1; end < len(ids); end++ {
		if ids[end] != id || marks[end]&(isEntry|isReferred) != 0 && id != noRow && startsFunction(marks[end]) {
			return end
		}
	}
	return len(ids)
}

// findCuts divides the region into stretches, and returns how many there are.
func (r *region) findCuts() int {
	for at := 0; at < len(r.rows); {
		at = r.endOfStretch(at)
		r.cuts = append(r.cuts, at)
	}
	return len(r.cuts)
}

func (c *Code) appendStretches(stretches []Stretch, r *region) []Stretch {
	at := 0
	for _, end := range r.cuts {
		id := r.rows[at]
		s := Stretch{r.start + uint64(at), r.start + uint64(end), c.proved.list[id], startsFunction(r.marks[at])}
		if id == noRow {
			s.Start = c.skipPadding(s.Start)
			if slices.ContainsFunc(r.marks[at:end], func(m marks) bool { return m&isNoise != 0 }) {
				s.Reason = reason.Data
			}
		}
		if s.Start < s.End {
			stretches = append(stretches, s)
		}
		at = end
	}
	return stretches
}

// Function returns the rows of one function in Go's assembly, as far as they can
// be followed from its start. It keeps only FP across calls, and has redZone bytes below SP.
func Function(p *program.Program, code program.Range, redZone int32) ([]Stretch, error) {
	c, err := newCode(p, program.Ranges{code}, nil)
	if err != nil || len(c.regions) == 0 {
		return nil, err
	}
	c.machine.CalleeSaved = 1 << c.fp
	c.machine.RedZone = redZone

	r := &c.regions[0]
	c.sweepAll()
	for at := range r.marks {
		r.marks[at] &^= isEntry
	}
	w := c.newWalk()
	isConsistent := w.run(code.Start, &c.entry.state, withinBounds)
	r.rows = make([]rowID, len(r.bytes))
	if isConsistent {
		c.claim(w)
	}
	r.bridgePadding()
	r.findCuts()
	return c.appendStretches(nil, r), nil
}
