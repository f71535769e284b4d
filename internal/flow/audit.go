package flow

import (
	"cmp"
	"slices"

	"github.com/sframegen/sframegen/internal/arch/decode"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/sframe"
)

// Part is the first part of a row that is wrong. The values appear in JSON output.
type Part string

// The parts.
const (
	CFA           Part = "cfa"
	ReturnAddress Part = "ra"
	FramePointer  Part = "fp"
)

// Mistake is a run of instructions at which a table's row is proved wrong.
type Mistake struct {
	Stretch // with the right row
	Part    Part
	Claimed sframe.Frame
	// Cause is the instruction that runs before Start, and CauseBytes its encoding.
	// It is the one at Start if that is reached by a jump.
	Cause      uint64
	CauseBytes []byte
}

// auditor holds a table's rows against the walks of its functions.
type auditor struct {
	*Code
	mistakes []Mistake
}

// Audit returns where in scope the rows that known gives are wrong, sorted. starts are those of the table's functions.
func Audit(p *program.Program, scope program.Ranges, starts []uint64, known Known) ([]Mistake, error) {
	c, err := newCode(p, WithoutStubs(p, scope), known)
	if err != nil {
		return nil, err
	}
	a := &auditor{Code: c}
	c.commit = a.check
	c.walkDescribed(starts)
	return a.sorted(), nil
}

// Visit calls visit at each instruction that Audit reaches, with a way to try any row there.
func Visit(p *program.Program, starts []uint64, known Known, visit func(addr uint64, bearsOut func(*sframe.Frame) bool)) error {
	c, err := newCode(p, WithoutStubs(p, p.Text), known)
	if err != nil {
		return err
	}
	c.commit = func(w *walk) {
		bearsOut := w.bearsOut
		w.visit = func(addr uint64, _ *decode.Inst) { visit(addr, bearsOut) }
		for i := range len(w.blocks) {
			w.runBlock(i)
		}
	}
	c.walkDescribed(starts)
	return nil
}

// walkDescribed walks the functions of a table. An FDE that starts inside a frame
// is that of a cold part, which is reached from its function.
func (c *Code) walkDescribed(starts []uint64) {
	c.readLinks()
	for _, start := range starts {
		c.mark(start, isReferred)
	}
	c.sweepAll()
	var jumpedTo []uint64
	for _, start := range starts {
		frame, _ := c.described(start)
		switch {
		case frame == nil || *frame != c.entry.frame:
		case c.marksAt(start)&(isTarget|isEntry) == isTarget:
			jumpedTo = append(jumpedTo, start)
		default:
			c.mark(start, isEntry)
		}
	}
	c.walkEntries()
	for _, start := range jumpedTo {
		c.tryAsFunction(start)
	}
}

// check runs the blocks of a finished walk once more, with an eye on the table.
func (a *auditor) check(w *walk) {
	var previous uint64
	var last *Mistake
	w.visit = func(addr uint64, in *decode.Inst) {
		cause := cmp.Or(previous, addr)
		previous = addr
		claimed, work := a.described(addr)
		a.steps -= int64(work)
		part := w.wrongPart(claimed)
		if part == "" || in.IsPadding && last == nil {
			last = nil
			return
		}
		found := Mistake{Stretch: Stretch{Start: addr, End: addr + uint64(in.Length), Row: a.rowOf(&w.state).forTable()}, Part: part, Claimed: *claimed, Cause: cause}
		if last != nil && last.continuesWith(&found) {
			last.End = found.End
			return
		}
		if last == nil && !w.isConfirmed(addr, &w.state) {
			return
		}
		a.mistakes = append(a.mistakes, found)
		last = &a.mistakes[len(a.mistakes)-1]
	}
	for i := range len(w.blocks) {
		previous = 0
		last = nil
		w.runBlock(i)
	}
}

func (m *Mistake) continuesWith(next *Mistake) bool {
	return m.End == next.Start && m.Row == next.Row && m.Part == next.Part && m.Claimed == next.Claimed
}

// wrongPart returns the part of a row that the current state refutes, or "".
func (it *interpreter) wrongPart(claimed *sframe.Frame) Part {
	if claimed == nil || claimed.Outermost() {
		return ""
	}
	found := it.follow(claimed)
	_, isEntryValue := found.cfa.entryRegister()
	switch {
	case found.cfa != value{symbol: cfa} && (found.cfa.isOnStack() || isEntryValue):
		return CFA
	case found.cfa.symbol != cfa:
		return "" // too little is known of the register that it counts from
	case found.ra.symbol != returnAddress:
		return ReturnAddress
	case found.fp != entryValue(it.fp):
		return FramePointer
	}
	return ""
}

// sorted returns the mistakes in order, each once, and with their instructions.
func (a *auditor) sorted() (all []Mistake) {
	slices.SortStableFunc(a.mistakes, func(x, y Mistake) int { return cmp.Compare(x.Start, y.Start) })
	var in decode.Inst
	for _, m := range a.mistakes {
		last := len(all) - 1
		switch {
		case last >= 0 && all[last].continuesWith(&m):
			all[last].End = m.End
		case last < 0 || all[last].End <= m.Start:
			r := a.regionAt(m.Cause)
			code := r.bytes[m.Cause-r.start:]
			a.machine.Decode(&in, code, m.Cause)
			m.CauseBytes = slices.Clone(code[:in.Length])
			all = append(all, m)
		}
	}
	return all
}
