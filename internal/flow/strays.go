package flow

import (
	"slices"

	"github.com/sframegen/sframegen/internal/arch/decode"
)

// A compiler emits no code for a path that cannot happen, but it keeps the edge that
// leads there. The label of such an empty block has the address of whatever comes next,
// which is often another function with another frame:
//
//	    ja   .Limpossible
//	    ...
//	    ret
//	.Limpossible:
//	next_function:
//
// An edge that may be of this kind is called unsure here. A walk follows it only if a
// witness is found behind it, and a probe does not follow it at all.

// isUnsureTarget reports whether a jump or a branch lands in the padding behind the end of other code.
func (c *Code) isUnsureTarget(target uint64) bool {
	return c.marksAt(target)&(isPadding|isAfterEnd|isEntry) == isPadding|isAfterEnd
}

// isUnsureBranch reports whether a branch may be that to the default of a switch which has none.
func (c *Code) isUnsureBranch(in *decode.Inst) bool {
	return in.Condition == decode.Above && c.marksAt(in.Target)&isStart != 0 || c.isUnsureTarget(in.Target)
}

// unsureCases returns a test for the cases of a switch that may be impossible. GCC puts
// those among the cold parts, before the function's start, and LLVM behind its last block.
func unsureCases(cases []uint64, start uint64) func(target uint64) bool {
	last := uint64(0)
	if len(cases) != 0 {
		last = slices.Max(cases)
	}
	return func(target uint64) bool { return target < start || target == last }
}

func isFarBack(target, addr uint64) bool {
	const near = 4096
	return target+near < addr
}

// looksCold reports whether a branch from addr may go among the cold parts, which come before all functions.
func (c *Code) looksCold(target, addr uint64) bool {
	return isFarBack(target, addr) && c.marksAt(target)&isEntry == 0 && !isStub(c.program, target)
}

// runsIntoFunction reports whether a guessed start may be a cold part that has no end,
// and that the walk is about to leave for the function at next. That function's return
// would bear the guess out, whatever the frame of the cold part is.
func (w *walk) runsIntoFunction(next uint64, s *state) bool {
	return w.needsWitness() && w.marksAt(w.blocks[0].addr)&isReferred == 0 && w.marksAt(next)&isReferred != 0 && w.hasNoFrame(s, w.ra)
}

// branchesIntoFunction is the same for a branch. It may be a tail call, but it may as
// well go to an empty block at the end of a function that has a frame.
func (w *walk) branchesIntoFunction(target uint64, s *state) bool {
	return w.needsWitness() && target > w.blocks[0].addr && startsFunction(w.marksAt(target)) && w.hasNoFrame(s, w.ra)
}

// runsIntoColdPart is asked before a walk falls into one. A function that cannot be reached
// is empty and lies among the cold parts, and its address may be taken all the same.
func (w *walk) runsIntoColdPart() bool {
	return w.manner == fromLabel && len(w.blocks) == 1 && w.marksAt(w.blocks[0].addr)&isReferred != 0
}

// findStrays looks for blocks that the walk only fell into or reached by an unsure
// edge, and that have no witness. It reports whether there are any.
func (w *walk) findStrays() (found bool) {
	for i := range w.blocks {
		b := &w.blocks[i]
		if b.isJumpedTo || w.manner == withinBounds {
			continue
		}
		// Cold parts follow each other closely, so a witness may lie behind those of several other functions.
		isOthersColdPart := w.marksAt(b.addr)&(isFarTarget|isAfterEnd) == isFarTarget|isAfterEnd
		if !isOthersColdPart && (w.confirmed.has(b.addr) || w.isConfirmed(b.addr, &b.state)) {
			continue
		}
		w.strays.add(b.addr)
		found = true
	}
	return found
}

// startsAnotherFunction reports whether an instruction saves FP together with a link
// register that has been overwritten. A path gets there by running off its function's end.
func (it *interpreter) startsAnotherFunction(in *decode.Inst) bool {
	return it.machine.HasLinkRegister && in.NumOps >= 2 && it.savesLostRA(in)
}

func (it *interpreter) savesLostRA(in *decode.Inst) bool {
	return it.regs[it.ra].symbol == unknown && in.Stores(it.fp) && in.Stores(it.ra)
}
