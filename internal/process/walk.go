package process

import (
	"cmp"

	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/budget"
	"github.com/sframegen/sframegen/sframe"
)

// Method is how a walk got from a frame to its caller. The values appear in JSON output.
type Method string

// The methods, in the order in which they are tried.
const (
	BySignalFrame  Method = "signal"    // the registers that the kernel has saved
	ByLoadedTable  Method = "table"     // the file's own SFrame table
	ByGeneratedRow Method = "generated" // a row made in memory, from CFI, Go's table or the instructions
	ByRule         Method = "rule"      // a rule that no row can say, or that needs another register than SP and FP
	BySearch       Method = "search"    // a guess: such a rule, with a word of the frame in the place of one that was not recorded
	ByBadCall      Method = "bad-call"  // a guess: the PC is not in code, so a call has just gone astray
	ByFramePointer Method = "frame-pointer"
)

// Frame is one level of a stack.
type Frame struct {
	PC              uint64
	IsReturnAddress bool
	// IsInferred says that the way on was proved from instructions.
	IsInferred bool
	Method     Method  // "" if there is no way on
	Module     *Module // nil if none holds PC
	Site       *Site   // nil if there is no file, or PC is not in its code

	sp uint64 // 0 if it is not known
}

// Stack is the result of a walk. It is valid until the next.
type Stack struct {
	Frames []Frame // innermost first
	End    sframe.End
	// UnreadableAt is the address that could not be read, if that is the End.
	UnreadableAt uint64
}

// IsComplete reports whether the walk has reached the start of the program or the thread.
func (s *Stack) IsComplete() bool { return s.End == sframe.EndOutermost }

// Walker walks stacks, one after the other. The zero value is ready for use.
type Walker struct {
	Stack
	// MaxDepth, if not 0, is a lower limit than that of the options.
	MaxDepth int

	process  *Process
	arch     *arch.Arch
	memory   arch.Memory
	cursor   sframe.Cursor
	switches int // to a lower stack, by a rule
	// top is the last frame of which all registers are known, with those.
	top          int
	topRegisters sframe.Registers
}

// Walk walks the stack that regs describe. signatureMask is as in [sframe.Cursor].
func (w *Walker) Walk(p *Process, memory arch.Memory, regs *sframe.Registers, signatureMask uint64) *Stack {
	w.process = p
	w.arch = p.files.Arch
	w.memory = memory
	w.switches = 0
	w.Stack = Stack{Frames: w.Frames[:0]}
	limit := cmp.Or(p.files.MaxDepth, budget.WalkDepth)
	if w.MaxDepth != 0 {
		limit = min(limit, w.MaxDepth)
	}
	w.cursor = sframe.Cursor{SignatureMask: signatureMask, MaxDepth: limit + 1}
	w.restart(regs, false)
	next := w.current()
	for {
		if !next.IsReturnAddress {
			w.top = len(w.Frames)
			w.topRegisters = w.cursor.Registers()
		}
		w.Frames = append(w.Frames, next)
		w.End = w.step(&w.Frames[len(w.Frames)-1], &next)
		if w.End == sframe.NotEnded && len(w.Frames) >= limit {
			w.End = sframe.EndDepthLimit
		}
		if w.End != sframe.NotEnded {
			return &w.Stack
		}
	}
}

func (w *Walker) restart(regs *sframe.Registers, isReturnAddress bool) {
	w.cursor.StartAtReturnAddress = isReturnAddress
	w.cursor.Reset(sframe.ABI(w.arch.ABI), (*target)(w), regs)
}

// target is a Walker as its cursor sees it. The walker hands the cursor each row, so it has no tables.
type target Walker

func (t *target) Table(uint64) *sframe.Section { return nil }

func (t *target) ReadMemory(b []byte, addr uint64) bool {
	if t.memory.ReadMemory(b, addr) {
		return true
	}
	t.UnreadableAt = addr
	m := t.process.ModuleAt(addr)
	return m != nil && m.File != nil && m.File.ReadMemory(b, addr-m.Bias)
}

// current returns the cursor's frame.
func (w *Walker) current() Frame {
	f := Frame{PC: w.cursor.PC(), IsReturnAddress: w.cursor.IsReturnAddress()}
	regs := w.cursor.Registers()
	f.sp, _ = regs.Get(w.arch.SP)
	f.Module = w.process.ModuleAt(f.Within())
	if m := f.Module; m != nil && m.File != nil && m.File.Segments.Find(f.Within()-m.Bias) != nil {
		f.Site = m.File.siteAt(f.PC-m.Bias, f.IsReturnAddress)
	}
	return f
}

// Within returns an address within the frame's instruction. A call may be the last of its function.
func (f *Frame) Within() uint64 {
	if f.IsReturnAddress {
		return f.PC - 1
	}
	return f.PC
}

// IsGuess reports whether the frame's caller was guessed.
func (f *Frame) IsGuess() bool {
	return f.Method == ByFramePointer || f.Method == BySearch || f.Method == ByBadCall
}

// isInCode is also true where a missing file leaves that open.
func (f *Frame) isInCode() bool { return f.Site != nil || f.Module != nil && f.Module.File == nil }

// isPlausible reports whether a function could have been called from there.
func (f *Frame) isPlausible() bool {
	return f.isInCode() && (f.Site == nil || !f.IsReturnAddress || f.Site.followsCall || f.Site.isTrampoline)
}

// step finds the caller of f, which is the cursor's frame.
func (w *Walker) step(f, caller *Frame) sframe.End {
	if (f.Site == nil || f.Site.isTrampoline) && w.attempt(caller, w.cursor.Step, false) == sframe.NotEnded {
		f.Method = BySignalFrame
		return sframe.NotEnded
	}
	end := sframe.EndNoTable
	if f.Site != nil {
		end = w.stepByFile(f, caller)
	}
	if end == sframe.EndNoTable && f.Site != nil && f.Site.trampolineBack != 0 && w.attempt(caller, w.stepFromTrampoline, true) == sframe.NotEnded {
		f.Method = BySignalFrame
		return sframe.NotEnded
	}
	if w.process.files.Strict || end != sframe.EndNoTable && end != sframe.EndRegisterUnknown {
		return end
	}
	return w.guess(f, caller, end)
}

// attempt takes a step. If that fails, or must be plausible and is not, it leaves the cursor as it was.
func (w *Walker) attempt(caller *Frame, step func() bool, mustBePlausible bool) sframe.End {
	before := w.cursor
	if step() {
		*caller = w.current()
		if !mustBePlausible || caller.isPlausible() {
			return sframe.NotEnded
		}
	}
	end := cmp.Or(w.cursor.End(), sframe.EndNoTable)
	w.cursor = before
	return end
}

func (w *Walker) stepByFile(f, caller *Frame) sframe.End {
	site := f.Site
	isStrict := w.process.files.Strict
	r := site.loaded
	method := ByLoadedTable
	switch {
	case r != nil:
	case site.file.HasTable() && site.isOutermost():
		f.Method = ByLoadedTable
		return sframe.EndOutermost
	case isStrict:
		return sframe.EndNoTable
	default:
		r = site.madeRow()
		method = ByGeneratedRow
	}
	before := w.cursor
	end := sframe.EndNoTable
	if r != nil {
		end = w.stepByRow(f, caller, r, method)
	}
	switch {
	case isStrict || end == sframe.EndOutermost || end == sframe.NotEnded && caller.isPlausible():
		return end
	case end == sframe.EndNoTable || end == sframe.EndRegisterUnknown:
		w.cursor = before
		return w.stepByRules(f, caller, end)
	}
	// Where a row leads to nonsense, the CFI may be wrong. Only then is the function audited.
	isBeyondCopy := end == sframe.EndUnreadableMemory && r.CFA.Reg == w.arch.SP
	if isBeyondCopy || site.correctedRow() == nil {
		return end
	}
	w.cursor = before
	return w.stepByRow(f, caller, site.correctedRow(), ByGeneratedRow)
}

func (w *Walker) stepByRow(f, caller *Frame, r *row, method Method) sframe.End {
	frame := &r.Frame
	if r.addend != 0 {
		var end sframe.End
		frame, end = w.withAddend(r)
		if end != sframe.NotEnded {
			return end
		}
	}
	end := sframe.NotEnded
	if w.cursor.StepWith(frame, r.isSignal) {
		*caller = w.current()
	} else {
		end = w.cursor.End()
	}
	// A return address of 0 can mark a thread's start, but that is no function which was just running.
	if end == sframe.EndOutermost && !frame.Outermost() && len(w.Frames) == 1 {
		return sframe.EndNoProgress
	}
	if end != sframe.NotEnded && end != sframe.EndOutermost {
		return end
	}
	f.IsInferred = r.isInferred
	switch {
	case end == sframe.NotEnded && w.cursor.ByFramePointer():
		f.Method = ByFramePointer
	case r.isBeyond:
		f.Method = ByRule
	default:
		f.Method = method
	}
	return end
}

// guess is the last resort. end is what stands if it fails.
func (w *Walker) guess(f, caller *Frame, end sframe.End) sframe.End {
	if !f.isInCode() {
		if f.IsReturnAddress || w.attempt(caller, w.stepFromEntry, true) != sframe.NotEnded {
			return end
		}
		f.Method = ByBadCall
		return sframe.NotEnded
	}
	w.cursor.FramePointers = true
	guessed := w.attempt(caller, w.cursor.Step, true)
	w.cursor.FramePointers = false
	// In a file's code without any rule, the register may hold anything, so its being out of reach proves nothing.
	isChained := f.Site == nil || w.cursor.ByFramePointer()
	switch {
	case guessed == sframe.NotEnded:
		f.Method = ByFramePointer
		return guessed
	case guessed == sframe.EndUnreadableMemory && isChained:
		return guessed
	}
	return end
}

// stepFromTrampoline steps as from the start of the trampoline that ends at the last frame. The kernel
// may have restored SP already, and not yet PC. So the frame counts only if it leads a little way up.
func (w *Walker) stepFromTrampoline() bool {
	const largestSignalFrame = 64 << 10
	f := &w.Frames[len(w.Frames)-1]
	regs := w.cursor.Registers()
	regs.PC -= f.Site.trampolineBack
	w.restart(&regs, false)
	return w.cursor.Step() && w.current().sp-f.sp < largestSignalFrame
}

// stepFromEntry steps as from a function's first instruction.
func (w *Walker) stepFromEntry() bool {
	frame := sframe.Frame{CFA: sframe.Rule{Base: sframe.Register, Reg: w.arch.SP, Offset: w.arch.EntryCFA()}}
	if w.arch.FixedRA != 0 {
		frame.RA = sframe.Rule{Base: sframe.CFA, Deref: true, Offset: int32(w.arch.FixedRA)}
	}
	return w.cursor.StepWith(&frame, false)
}
