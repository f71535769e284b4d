package process

import (
	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/source/dwarf"
	"github.com/sframegen/sframegen/sframe"
)

// A function that realigns its stack saves the old SP in its frame. If it then moves SP in a loop,
// as OpenSSL's SHA-512 does, it carries a copy along just below SP, and its CFI names that one.
// perf records nothing below SP, but it has the original, somewhere further up.

// patched is memory of which one word is given.
type patched struct {
	arch.Memory
	word arch.Excerpt
}

func (p *patched) ReadMemory(b []byte, addr uint64) bool {
	return p.word.ReadMemory(b, addr) || p.Memory.ReadMemory(b, addr)
}

// lacksWordBelowSP reports whether a rule for the CFA fails for want of such a word, and where that is.
func (w *Walker) lacksWordBelowSP(f *Frame, rules *dwarf.Rules) (addr uint64, lacks bool) {
	regs := w.cursor.Registers()
	state := dwarf.State{Arch: w.arch, Registers: &regs, Memory: (*target)(w)}
	_, end := state.Value(&rules.CFA)
	return w.UnreadableAt, end == sframe.EndUnreadableMemory && f.sp-w.UnreadableAt-1 < arch.LargestRedZone
}

// stepBySearch tries each word of the frame in the place of the missing one, from SP up,
// and takes the first with which the rules lead to behind a call.
func (w *Walker) stepBySearch(f, caller *Frame, rules *dwarf.Rules) sframe.End {
	const wordSize, largestFrame = 8, 16 << 10
	missing, lacks := w.lacksWordBelowSP(f, rules)
	if !lacks {
		return sframe.EndUnreadableMemory
	}
	isFound := false
	recorded := w.memory
	trial := &patched{recorded, arch.Excerpt{Start: missing, Bytes: make([]byte, wordSize)}}
	before := w.cursor
	w.memory = trial
	for at := f.sp; !isFound && at-f.sp < largestFrame && recorded.ReadMemory(trial.word.Bytes, at); at += wordSize {
		pointsUp := w.arch.Order.U64(trial.word.Bytes)-at-1 < largestFrame
		if pointsUp {
			w.cursor = before
			isFound = w.stepBy(f, caller, rules) == sframe.NotEnded && caller.Site != nil && caller.isPlausible()
		}
	}
	w.memory = recorded
	w.UnreadableAt = missing
	if !isFound {
		w.cursor = before
		f.Method = ""
		return sframe.EndUnreadableMemory
	}
	f.Method = BySearch
	return sframe.NotEnded
}
