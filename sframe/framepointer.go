package sframe

// Code that keeps a frame pointer points it at a record of two words: the caller's
// frame pointer and the return address. Other code uses the register for anything,
// so a step by it is checked as far as that can be done, and stays a guess.

const (
	wordSize = 8
	// largestFrame is how far above SP a frame pointer is believed.
	largestFrame = 1 << 20
)

func savesFrameRecord(frame *Frame) bool {
	return frame.FP.Base == CFA && frame.FP.Deref && frame.RA == Rule{Base: CFA, Deref: true, Offset: frame.FP.Offset + wordSize}
}

func (c *Cursor) followFramePointer(caller *step) End {
	fp, hasFP := c.regs.Get(c.arch.FP)
	if !hasFP || fp%wordSize != 0 || fp < c.floor || fp-c.floor > largestFrame {
		return EndNoTable
	}
	callerFP, end := c.load(fp)
	if end != NotEnded {
		return end
	}
	pc, end := c.load(fp + wordSize)
	if end != NotEnded {
		return end
	}
	caller.PC = c.withoutSignature(pc)
	if caller.PC == 0 {
		return EndNoTable
	}
	caller.guessed = true
	caller.Set(c.arch.FP, callerFP)
	// Where a call pushes the return address, the record is the top of the frame. Elsewhere it can lie anywhere in it.
	caller.values[c.arch.SP] = fp + 2*wordSize
	if c.arch.FixedRA != 0 {
		caller.Set(c.arch.SP, fp+2*wordSize)
	}
	return NotEnded
}
