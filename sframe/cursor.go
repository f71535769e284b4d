package sframe

import (
	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/budget"
)

// Target is the process whose stack a Cursor walks.
type Target interface {
	// ReadMemory fills b from addr and reports whether it could. It must not keep b.
	// Code is read only to recognise signal trampolines, and may be refused.
	ReadMemory(b []byte, addr uint64) bool
	// Table returns the table of the module that holds pc, parsed with the
	// address at which it is loaded, or nil.
	Table(pc uint64) *Section
}

// Registers is the state of one frame. In the zero value no register is known.
type Registers struct {
	PC     uint64
	values [arch.MaxRegisters]uint64
	known  uint32
}

// Set records a register by its DWARF number. Numbers that no row can name are ignored.
func (r *Registers) Set(n uint16, value uint64) {
	if n < arch.MaxRegisters {
		r.values[n] = value
		r.known |= 1 << n
	}
}

// Get returns a register by its DWARF number, and whether it is known.
func (r *Registers) Get(n uint16) (uint64, bool) {
	if r.known>>n&1 == 0 {
		return 0, false
	}
	return r.values[n], true
}

// End is the reason why a walk ended.
type End uint8

// The reasons. Only EndOutermost means that the trace is complete.
const (
	NotEnded            End = iota
	EndOutermost            // the row says so, or the return address is 0
	EndNoTable              // no table has a row for the PC
	EndRegisterUnknown      // the row needs a register that is lost in this frame
	EndUnreadableMemory     // the stack cannot be read
	EndNoProgress           // the caller's frame would not lie above this one
	EndDepthLimit           // there are Cursor.MaxDepth frames already
)

// String returns a stable name, such as "no-table".
func (e End) String() string {
	names := [...]string{"not-ended", "outermost", "no-table", "register-unknown", "unreadable-memory", "no-progress", "depth-limit"}
	if int(e) < len(names) {
		return names[e]
	}
	return "unknown"
}

// Cursor walks a stack from the innermost frame outwards, without allocating.
// It belongs to one goroutine, and can be Reset for the next stack.
//
// SFrame restores only SP and FP. Other registers are known in the innermost
// frame and in one that a signal interrupted.
type Cursor struct {
	// MaxDepth limits the frames of a walk. The default is 1024.
	MaxDepth int
	// SignatureMask has the bits of a signed return address that are not
	// address. The default is the top 16 bits.
	SignatureMask uint64
	// FramePointers lets Step follow the frame pointer where no table has a row, on
	// x86-64 and AArch64. That is a guess, which can skip frames. See ByFramePointer.
	FramePointers bool
	// StartAtReturnAddress says that the PC given to Reset follows a call.
	StartAtReturnAddress bool

	arch          *arch.Arch
	target        Target
	regs          Registers
	returnAddress bool
	guessed       bool   // the last step followed the frame pointer
	floor         uint64 // SP, or the least that it can be if it is not known
	depth         int
	switches      int // to a lower stack
	end           End
	buf           [arch.LongestSigReturn]byte
}

// Reset starts a walk at the frame that regs describe.
func (c *Cursor) Reset(abi ABI, target Target, regs *Registers) {
	c.arch = arch.ForABI(uint8(abi))
	c.target = target
	c.regs = *regs
	c.returnAddress = c.StartAtReturnAddress
	c.guessed = false
	c.floor, _ = c.stackPointer()
	c.depth = 1
	c.switches = 0
	c.end = NotEnded
}

// PC returns the current frame's program counter.
func (c *Cursor) PC() uint64 { return c.regs.PC }

// Registers returns what is known of the current frame.
func (c *Cursor) Registers() Registers { return c.regs }

// IsReturnAddress reports whether PC follows a call. If so, look up PC-1: the
// call may be the last instruction of its function.
func (c *Cursor) IsReturnAddress() bool { return c.returnAddress }

// ByFramePointer reports whether the current frame was guessed from a frame pointer.
// On AArch64 its SP is then not known.
func (c *Cursor) ByFramePointer() bool { return c.guessed }

// End returns why Step reported false.
func (c *Cursor) End() End { return c.end }

// step is the frame that a step leads to.
type step struct {
	Registers
	interrupted bool // by a signal, so its PC is no return address
	guessed     bool
	switched    bool
}

// Step moves to the caller's frame. If it reports false, the frame stays as it was.
func (c *Cursor) Step() bool {
	if c.end != NotEnded {
		return false
	}
	var caller step
	return c.take(&caller, c.unwind(&caller))
}

// StepWith is Step with a row that the caller has found for the current frame, in
// whatever way. signal is as in [Func]. It may be tried after a step has failed.
func (c *Cursor) StepWith(frame *Frame, signal bool) bool {
	var caller step
	if c.arch == nil || c.target == nil {
		return c.take(&caller, EndNoTable)
	}
	return c.take(&caller, c.followRow(&caller, frame, signal))
}

func (c *Cursor) take(caller *step, end End) bool {
	limit := c.MaxDepth
	if limit <= 0 {
		limit = budget.WalkDepth
	}
	if end == NotEnded && c.depth >= limit {
		end = EndDepthLimit
	}
	c.end = end
	if end != NotEnded {
		return false
	}
	c.floor = caller.values[c.arch.SP]
	c.regs = caller.Registers
	c.returnAddress = !caller.interrupted
	c.guessed = caller.guessed
	c.depth++
	if caller.switched {
		c.switches++
	}
	return true
}

func (c *Cursor) stackPointer() (sp uint64, known bool) {
	if c.arch == nil {
		return 0, false
	}
	return c.regs.Get(c.arch.SP)
}

func (c *Cursor) unwind(caller *step) End {
	if c.arch == nil || c.target == nil {
		return EndNoTable
	}
	sp, hasSP := c.stackPointer()
	if !hasSP && !c.guessed {
		return EndRegisterUnknown
	}
	// The kernel's frame has every register, which no row can say, and on most
	// machines no table covers the trampoline at all.
	saved := c.arch.SignalTrampoline(c.target, c.buf[:], c.regs.PC, c.returnAddress)
	if saved != nil && hasSP {
		caller.interrupted = true
		return c.readBlock(&caller.Registers, saved, sp)
	}
	pc := c.regs.PC
	if c.returnAddress {
		pc--
	}
	table := c.target.Table(pc)
	if table != nil && table.arch == c.arch {
		f, row, found := table.Lookup(pc)
		if found {
			return c.followRow(caller, &row.Frame, f.Signal)
		}
	}
	if c.FramePointers && c.arch.HasFrameRecords {
		return c.followFramePointer(caller)
	}
	return EndNoTable
}

func (c *Cursor) followRow(caller *step, frame *Frame, signal bool) End {
	_, hasSP := c.stackPointer()
	if !hasSP && c.guessed && countsFromSP(c.arch, frame) && savesFrameRecord(frame) {
		// If the function has also pointed FP at its record, that tells where its frame is.
		byRecord := *frame
		byRecord.CFA = Rule{Base: Register, Reg: c.arch.FP, Offset: -frame.FP.Offset}
		frame = &byRecord
		caller.guessed = true
	}
	end := c.apply(&caller.Registers, frame)
	caller.interrupted = signal
	if end != NotEnded || signal {
		return end // a handler may have run on another stack
	}
	callerSP := caller.values[c.arch.SP]
	switch {
	case caller.PC == 0:
		return EndOutermost
	case c.switchesStack(frame, callerSP):
		caller.switched = true
	case callerSP < c.floor, callerSP == c.floor && c.returnAddress:
		// Only a function that has called nothing yet can be without a frame.
		return EndNoProgress
	}
	return NotEnded
}

func countsFromSP(a *arch.Arch, frame *Frame) bool { return frame.CFA.Reg == a.SP && !frame.CFA.Deref }

// switchesStack reports whether a register or a slot leads to another stack at a lower
// address, as it can where Go calls C. A walk gets few of these, so a loop still ends.
func (c *Cursor) switchesStack(frame *Frame, callerSP uint64) bool {
	return !countsFromSP(c.arch, frame) && callerSP < c.floor && c.floor-callerSP >= budget.SmallestStack && c.switches < budget.StackSwitches
}

// apply evaluates a frame's rules, all against the current state.
func (c *Cursor) apply(caller *Registers, frame *Frame) (end End) {
	if frame.Outermost() {
		return EndOutermost
	}
	cfa, end := c.value(frame.CFA, 0, 0)
	if end != NotEnded {
		return end
	}
	caller.PC, end = c.value(frame.RA, cfa, c.arch.RA)
	if end != NotEnded {
		return end
	}
	if frame.SignedRA {
		caller.PC = c.withoutSignature(caller.PC)
	}
	caller.Set(c.arch.SP, cfa-uint64(c.arch.CFABias))
	// A lost FP matters only if a later frame needs it.
	if fp, end := c.value(frame.FP, cfa, c.arch.FP); end == NotEnded {
		caller.Set(c.arch.FP, fp)
	}
	return NotEnded
}

func (c *Cursor) withoutSignature(addr uint64) uint64 {
	if c.SignatureMask != 0 {
		return addr &^ c.SignatureMask
	}
	return addr & (1<<c.arch.AddressBits - 1)
}

func (c *Cursor) value(r Rule, cfa uint64, own uint16) (uint64, End) {
	base := cfa
	known := true
	switch r.Base {
	case Same:
		base, known = c.regs.Get(own)
	case Register:
		base, known = c.regs.Get(r.Reg)
	case Undefined:
		known = false
	}
	switch {
	case !known:
		return 0, EndRegisterUnknown
	case r.Deref:
		return c.load(base + uint64(r.Offset))
	}
	return base + uint64(r.Offset), NotEnded
}

func (c *Cursor) load(addr uint64) (uint64, End) {
	if !c.target.ReadMemory(c.buf[:8], addr) {
		return 0, EndUnreadableMemory
	}
	return c.arch.Order.U64(c.buf[:]), NotEnded
}

func (c *Cursor) readBlock(caller *Registers, saved *arch.RegisterBlock, sp uint64) (end End) {
	caller.PC, end = c.load(sp + uint64(saved.PC))
	for n, slot := range saved.Slots {
		if value, failed := c.load(sp + uint64(slot)); failed == NotEnded {
			caller.Set(uint16(n), value)
		}
	}
	return end
}
