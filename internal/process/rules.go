package process

import (
	"cmp"

	"github.com/sframegen/sframegen/cfi"
	"github.com/sframegen/sframegen/internal/budget"
	"github.com/sframegen/sframegen/internal/source/dwarf"
	"github.com/sframegen/sframegen/sframe"
)

// Some frames are beyond SFrame: OpenSSL loads its CFA and then adds to it, and the
// dynamic linker counts its frame from rbx while it calls other functions. For those
// the walker follows the CFI's own rules, and starts the cursor afresh at the caller.

// stepByRules returns end if there are no rules.
func (w *Walker) stepByRules(f, caller *Frame, end sframe.End) sframe.End {
	rules := f.Site.rulesFor(w.arch.FP)
	if rules == nil {
		return end
	}
	end = w.stepBy(f, caller, rules)
	if end == sframe.EndUnreadableMemory && !f.IsReturnAddress {
		return w.stepBySearch(f, caller, rules)
	}
	return end
}

func (w *Walker) stepBy(f, caller *Frame, rules *dwarf.Rules) sframe.End {
	regs := w.cursor.Registers()
	next, end := w.follow(rules, &regs)
	if end == sframe.EndRegisterUnknown {
		w.recoverRegisters(&regs)
		next, end = w.follow(rules, &regs)
	}
	if end != sframe.NotEnded {
		return end
	}
	callerSP, _ := next.Get(w.arch.SP)
	if !rules.IsSignal && !w.allowsStep(f, callerSP) {
		return sframe.EndNoProgress
	}
	f.Method = ByRule
	if next.PC == 0 {
		return sframe.EndOutermost
	}
	w.restart(&next, !rules.IsSignal)
	*caller = w.current()
	return sframe.NotEnded
}

// allowsStep is the cursor's test of progress: a walk may change to a lower stack only a few times, so that a loop ends.
func (w *Walker) allowsStep(f *Frame, callerSP uint64) bool {
	if callerSP > f.sp || callerSP == f.sp && !f.IsReturnAddress {
		return true
	}
	w.switches++
	return f.sp-callerSP >= budget.SmallestStack && w.switches <= budget.StackSwitches
}

func (w *Walker) follow(rules *dwarf.Rules, regs *sframe.Registers) (caller sframe.Registers, end sframe.End) {
	state := dwarf.State{Arch: w.arch, Registers: regs, Memory: (*target)(w)}
	if rules.CFA.Kind == cfi.Same {
		return caller, sframe.EndNoTable
	}
	state.CFA, end = state.Value(&rules.CFA)
	if end != sframe.NotEnded {
		return caller, end
	}
	sp, endOfSP := state.Value(&rules.SP)
	caller.Set(w.arch.SP, sp)
	fp, endOfFP := state.Value(&rules.Register)
	if endOfFP == sframe.NotEnded {
		caller.Set(w.arch.FP, fp)
	}
	caller.PC, end = state.Value(&rules.RA)
	if rules.IsSigned {
		caller.PC &^= cmp.Or(w.cursor.SignatureMask, ^uint64(0)<<w.arch.AddressBits)
	}
	return caller, cmp.Or(end, endOfSP)
}

// recoverRegisters adds the registers that functions keep to those of the last frame.
func (w *Walker) recoverRegisters(regs *sframe.Registers) {
	for register := range w.arch.Registers {
		_, isKnown := regs.Get(register)
		if isKnown || w.arch.CalleeSaved>>register&1 == 0 {
			continue
		}
		if value, isRecovered := w.recoverRegister(register); isRecovered {
			regs.Set(register, value)
		}
	}
}

// recoverRegister goes inwards from the last frame, to the first callee that has saved the register.
func (w *Walker) recoverRegister(register uint16) (value uint64, isRecovered bool) {
	const farthest = 256 // so that a walk stays linear
	last := len(w.Frames) - 1
	for i := last - 1; i >= w.top; i-- {
		f := &w.Frames[i]
		if f.Method == ByBadCall {
			continue
		}
		if f.Site == nil || f.IsInferred || f.Method == ByFramePointer || last-i > farthest {
			return 0, false
		}
		rules := f.Site.rulesFor(register)
		if rules == nil {
			return 0, false
		}
		if rules.Register.Kind == cfi.Same {
			continue
		}
		state := dwarf.State{Arch: w.arch, Registers: &sframe.Registers{}, Memory: (*target)(w), CFA: w.Frames[i+1].sp + uint64(w.arch.CFABias)}
		state.Registers.Set(w.arch.SP, f.sp)
		if i == w.top {
			state.Registers = &w.topRegisters
		}
		value, end := state.Value(&rules.Register)
		if end == sframe.NotEnded || i != w.top || !f.Site.leavesWithoutWriting(register) {
			return value, end == sframe.NotEnded
		}
	}
	return w.topRegisters.Get(register)
}

// withAddend returns the row with its CFA worked out, as a distance from SP.
func (w *Walker) withAddend(r *row) (*sframe.Frame, sframe.End) {
	regs := w.cursor.Registers()
	base, hasBase := regs.Get(r.CFA.Reg)
	sp, hasSP := regs.Get(w.arch.SP)
	if !hasBase || !hasSP {
		return nil, sframe.EndRegisterUnknown
	}
	word, isRead := w.arch.ReadWord((*target)(w), base+uint64(r.CFA.Offset))
	if !isRead {
		return nil, sframe.EndUnreadableMemory
	}
	distance := int64(word-sp) + int64(r.addend)
	if distance != int64(int32(distance)) {
		return nil, sframe.EndNoProgress
	}
	frame := r.Frame
	frame.CFA = sframe.Rule{Base: sframe.Register, Reg: w.arch.SP, Offset: int32(distance)}
	return &frame, sframe.NotEnded
}
