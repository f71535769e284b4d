package crosscheck

import (
	"github.com/go-delve/delve/pkg/dwarf/frame"

	"github.com/sframegen/sframegen/internal/rows"
	"github.com/sframegen/sframegen/internal/source/gopcln"
)

// Go's .debug_frame omits the frame pointer, and its CFA is the caller's SP on every
// machine. So only the CFA of a Go row is held against it, where that counts from SP.

// readGoFrames returns nothing if there is no such section, or delve cannot read it.
func (c *Checker) readGoFrames() (fdes frame.FrameDescriptionEntries) {
	for _, name := range []string{".debug_frame", ".zdebug_frame"} {
		section := c.program.ELF.Section(name)
		if section == nil {
			continue
		}
		if data, err := c.program.ELF.UnwindData(section); err == nil {
			attempt(func() { fdes, _ = frame.Parse(data, c.order, 0, 8, 0) })
		}
	}
	return fdes
}

// goFunction returns the counter that f belongs to.
func (c *Checker) goFunction(r *Result, f rows.Func, table Table) *int {
	fde, err := c.goFrames().FDEForPC(f.Start)
	// Go's own DWARF leaves out what the runtime pushes before it fakes a call.
	if err != nil || c.arch.FixedRA == 0 && gopcln.IsInjected(c.program.Symbols().Name(f.Start)) {
		return &r.Unjudged
	}
	for pc := f.Start; pc < f.End; {
		claim, until := table(pc)
		until = min(until, f.End)
		if claim == nil || claim.Outermost() || claim.CFA.Deref || claim.CFA.Reg != c.arch.SP {
			pc = until
			continue
		}
		for _, at := range []uint64{pc, until - 1} {
			r.allowance -= int64(questionCost + len(fde.Instructions))
			rules, err := fde.EstablishFrame(at)
			if err != nil || r.allowance < 0 {
				return &r.Unjudged
			}
			if rules.CFA.Offset+int64(c.arch.CFABias) != int64(claim.CFA.Offset) {
				r.allowance -= mismatchCost
				r.Mismatches = append(r.Mismatches, Mismatch{pc, until, "CFA", new(*claim)})
				break
			}
		}
		pc = until
	}
	return &r.Judged
}
