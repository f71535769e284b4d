package flow

import (
	"slices"

	"github.com/sframegen/sframegen/internal/arch/decode"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/sframe"
)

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
