package flow

import (
	"math"
	"math/bits"

	"github.com/sframegen/sframegen/internal/arch/decode"
	"github.com/sframegen/sframegen/internal/reason"
)

// transfer sends the state wherever the instruction leads, and reports whether that includes next.
func (w *walk) transfer(in *decode.Inst, addr, next uint64) bool {
	switch in.Flow {
	case decode.Next:
		return true
	case decode.Branch:
		w.branch(in)
		return true
	case decode.Jump:
		if w.hasNoFrame(&w.state, w.ra) && w.regs[w.fp] == entryValue(w.fp) {
			w.free(math.MinInt32, w.entrySP()) // it may be a tail call
		}
		w.jump(in.Target, &w.state)
	case decode.IndirectJump:
		w.jumpThrough(w.regs[in.Via], in.Via)
	case decode.Call, decode.IndirectCall:
		return w.call(in, addr, next)
	case decode.SystemCall:
		comesBack := w.systemCall(addr, next)
		if comesBack == doubtfully {
			w.summary.returns = max(w.summary.returns, probably)
			w.summary.preserved &= w.machine.CalleeSaved
		}
		return comesBack == surely
	case decode.Return:
		w.returnThrough(in.Via)
	}
	return false
}

func (w *walk) returnThrough(via decode.Reg) {
	// A subroutine in assembly may leave for an address that its caller has put into a register.
	returnsPastCaller := w.machine.HasLinkRegister && via != w.ra && w.regs[via] == entryValue(via) &&
		w.regs[w.ra].symbol == returnAddress && w.manner != withinBounds && !w.needsWitness()
	if returnsPastCaller {
		w.summary.returns = max(w.summary.returns, doubtfully)
		w.summary.preserved &= w.keptRegisters(&w.state)
		return
	}
	w.leave(&w.state, via, callee{returns: surely, preserved: ^uint32(0)}, true)
}

// noteCopyOfRA is told of the register that a return goes through. If that is not the link register, other
// functions may share this code and have overwritten that. Then the walk is made again, and trusts only the copy.
func (w *walk) noteCopyOfRA(via decode.Reg) {
	isCopy := w.machine.HasLinkRegister && via != w.ra && via != decode.Scratch && w.regs[via].symbol == returnAddress
	if isCopy {
		w.copiesOfRA |= 1 << via
	}
}

// distrustLinkRegister is called after each instruction, if there are trusted copies.
func (w *walk) distrustLinkRegister(addr uint64) {
	for copies := w.trustedCopies; copies != 0; copies &= copies - 1 {
		if w.regs[bits.TrailingZeros32(copies)].symbol == returnAddress {
			w.set(w.ra, value{}, addr)
			w.flags.dropIfWritten(1 << w.ra)
		}
	}
}

func (c *Code) keptRegisters(s *state) (kept uint32) {
	for known := s.known; known != 0; known &= known - 1 {
		r := lowest(known)
		isKept := 1 - s.regs[r].differs(entryValue(r))
		kept |= uint32(isKept << r)
	}
	return kept
}

func (w *walk) branch(in *decode.Inst) {
	taken := &w.state
	if w.tellsSomething(in.Condition) {
		w.branched = w.state
		taken = &w.branched
		w.assume(taken, in.Condition)
	}
	switch {
	case w.needsWitness() && w.looksCold(in.Target, w.blocks[0].addr):
		// What is known there may refute a guess, but cannot bear it out.
		wasWitnessed := w.witnessed
		if w.regionAt(in.Target) == nil || w.isProved(in.Target) {
			w.joinRows(in.Target, taken)
		}
		w.witnessed = wasWitnessed
	case w.branchesIntoFunction(in.Target, taken):
		w.leave(taken, w.ra, w.unknownCallee(doubtfully), false)
	case w.isUnsureBranch(in):
		wasWitnessed := w.witnessed
		w.fallInto(in.Target, taken)
		w.witnessed = wasWitnessed
	default:
		w.jump(in.Target, taken)
	}
	if w.assume(&w.state, opposites[in.Condition]) {
		w.frameChanged = true
	}
}

func (w *walk) needsWitness() bool { return w.manner == fromGuess || w.manner == fromLabel }

// fallInto reports whether the block goes on at next, and otherwise deals with what is there.
func (w *walk) fallInto(next uint64, s *state) bool {
	m := w.marksAt(next)
	switch {
	case m&isEntry != 0 && w.entersWithoutFP(s):
		w.arrive(next, s, true)
	case m&isStart == 0 || m&isEntry != 0:
		// Assembly may run into another function. A compiler's code does so only on a path that is never taken.
		if w.hasNoFrame(s, w.ra) {
			w.leave(s, w.ra, w.calleeAt(next), false)
		} else if w.manner != warily && w.manner != withinBounds {
			w.contradicted = true
		}
	case m&isReferred != 0 && w.runsIntoFunction(next, s):
		w.leave(s, w.ra, w.unknownCallee(doubtfully), false)
	case m&isFarTarget != 0 && w.runsIntoColdPart(): // the path ends without a witness
	case w.needsWitness() && w.isProved(next):
		w.joinRows(next, s)
	case m&isTarget != 0 && w.strays.has(next):
		w.summary.returns = max(w.summary.returns, doubtfully)
	case m&isTarget != 0:
		w.arrive(next, s, false)
	default:
		return true
	}
	return false
}

// entersWithoutFP reports whether s would start another function with FP overwritten.
// That function's own rows are then false on this path, so the walk goes on to contest them.
func (w *walk) entersWithoutFP(s *state) bool {
	return !w.needsWitness() && w.hasNoFrame(s, w.ra) && s.regs[w.fp] != entryValue(w.fp)
}

func (w *walk) jump(target uint64, s *state) {
	m := w.marksAt(target)
	isOutside := w.regionAt(target) == nil
	switch {
	case w.manner == withinBounds && isOutside:
	case m&isEntry != 0 && w.entersWithoutFP(s):
		w.arrive(target, s, true)
	case m&isEntry != 0 || isOutside && isStub(w.program, target):
		w.leave(s, w.ra, w.calleeAt(target), true)
	case isOutside || w.needsWitness() && w.isProved(target):
		w.joinRows(target, s)
	case w.isUnsureTarget(target):
		w.fallInto(target, s)
	default:
		w.arrive(target, s, true)
	}
}

// joinRows ends a path in code that has its rows already. They must agree.
func (w *walk) joinRows(target uint64, s *state) {
	w.summary.returns = max(w.summary.returns, doubtfully)
	w.summary.preserved &= w.machine.CalleeSaved
	frame := w.frameAt(target)
	if frame == nil {
		return
	}
	there := interpreter{Code: w.Code, state: *s}
	if there.bearsOut(frame) {
		w.witnessed = true
	} else {
		w.contradicted = true
	}
}

func (w *walk) jumpThrough(target value, via decode.Reg) {
	cases := w.cases(target)
	isUnsure := unsureCases(cases, w.blocks[0].addr)
	for _, addr := range cases {
		w.mark(addr, isTarget)
		if isUnsure(addr) && w.marksAt(addr)&isEntry == 0 {
			w.fallInto(addr, &w.state)
		} else {
			w.jump(addr, &w.state)
		}
	}
	_, isImported := w.imports.get(uint64(target.offset))
	switch {
	case cases != nil:
	case target.symbol == constant && (w.regionAt(uint64(target.offset)) == nil || w.marksAt(uint64(target.offset))&isEntry != 0):
		w.jump(uint64(target.offset), &w.state) // a veneer
	case target.symbol == constant && w.marksAt(uint64(target.offset))&isStart != 0:
		w.mark(uint64(target.offset), isTarget)
		w.jump(uint64(target.offset), &w.state)
	case target.symbol == returnAddress && w.machine.HasLinkRegister:
		// A function that has saved the link register may use it for a computed goto.
		w.leave(&w.state, via, callee{returns: surely, preserved: ^uint32(0)}, via != w.ra || !w.needsWitness())
	case w.hasNoFrame(&w.state, w.ra):
		// It may be a computed goto, so it is a witness only if it goes to another file.
		w.leave(&w.state, w.ra, w.calleeOf(target), target.symbol == global && isImported)
	default:
		w.summary.returns = max(w.summary.returns, doubtfully)
		w.summary.preserved &= w.machine.CalleeSaved
	}
}

// leave ends a path with a return or a tail call, after which the function behaves as then.
func (w *walk) leave(s *state, via decode.Reg, then callee, isWitness bool) {
	if w.manner == withinBounds {
		return
	}
	w.noteCopyOfRA(via)
	kept := w.keptRegisters(s)
	mustKeep := uint32(0)
	if isWitness && w.needsWitness() {
		mustKeep = 1 << w.fp
	}
	if !w.hasNoFrame(s, via) || mustKeep&^kept != 0 {
		w.contradicted = true
		return
	}
	w.witnessed = w.witnessed || isWitness
	w.summary.returns = max(w.summary.returns, then.returns)
	w.summary.needsAlignment = w.summary.needsAlignment || then.needsAlignment
	if then.returns != never {
		w.summary.preserved &= kept & then.preserved
	}
}

func (w *walk) call(in *decode.Inst, addr, next uint64) bool {
	if w.manner == withinBounds {
		return w.callWithinBounds(addr)
	}
	called := w.calledBy(in)
	isFrameless := w.hasNoFrame(&w.state, w.ra)
	switch {
	case w.isMisaligned(called):
		w.contradicted = true
	case called.needsAlignment && w.regs[w.sp].symbol == cfa:
		w.summary.needsAlignment = true
		w.hasPrologue = w.hasPrologue || !w.machine.HasLinkRegister
	}
	w.returnFrom(called.preserved, addr)
	if (w.needsWitness() || w.machine.HasLinkRegister) && w.rowOf(&w.state).Reason == reason.RARule {
		w.contradicted = true // no function makes a call without having saved its return address
	}
	comesBack := w.comesBack(called, next)
	switch {
	case comesBack == never:
		w.giveUpCall(next, &w.state)
		return false
	case w.needsWitness() && isFrameless && comesBack == doubtfully && w.marksAt(next)&(isPadding|isReferred) != 0:
		// If this is a label that ends its function, the next function's return would bear the guess out.
		return false
	case w.confirmed.has(next) || comesBack > doubtfully && w.manner != warily && w.manner != fromLabel:
		return true
	}
	doubt := push(&w.doubtful)
	doubt.addr = next
	doubt.state = w.state
	w.contradicted = w.contradicted || len(w.doubtful) > maxBlocks
	return false
}

// giveUpCall is for a call that is taken not to return. If it does return, and another path leads
// there too, that path's rows would name the link register, which the call has overwritten.
func (w *walk) giveUpCall(next uint64, behind *state) {
	isSaved := w.rowOf(behind).RA.Deref
	if w.machine.HasLinkRegister && !isSaved && w.marksAt(w.skipPadding(next))&isTarget != 0 {
		w.contradicted = true
	}
}

// callWithinBounds applies a call in Go's assembly, and reports whether the walk goes on behind it.
func (w *walk) callWithinBounds(addr uint64) bool {
	// The runtime's routine that grows the stack takes the return address here, and puts it back.
	const forGrowing = 3
	overwritesRA := w.machine.HasLinkRegister && w.hasNoFrame(&w.state, w.ra)
	growsStack := overwritesRA && w.regs[forGrowing] == w.regs[w.ra]
	w.returnFrom(w.machine.CalleeSaved, addr)
	if growsStack {
		w.set(w.ra, value{symbol: returnAddress}, addr)
	}
	return growsStack || !overwritesRA
}
