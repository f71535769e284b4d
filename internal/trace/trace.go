// Package trace walks all stacks of an input: the threads of a core or of a running
// process, or the samples that perf has recorded. Each becomes a [Sample].
package trace

import (
	"github.com/sframegen/sframegen/internal/format/perfdata"
	"github.com/sframegen/sframegen/internal/process"
)

// The obstacles that only a recording has.
const (
	StackCut process.Obstacle = "stack-cut" // perf's copy of the stack is full
	NoStack  process.Obstacle = "no-stack"  // the kernel could copy none of it, as in exec and exit
	RedZone  process.Obstacle = "red-zone"  // the frame is described by a word below SP, where perf's copy begins
	Is32Bit  process.Obstacle = "32-bit"
)

// Sample is one stack. It is valid only during the call that is given it.
type Sample struct {
	Event        *perfdata.Event // nil for a thread
	PID, TID     int32
	Command      string
	Signal       int // that has ended the process, for the thread that took it
	Time, Period uint64

	Kernel      []uint64 // innermost first
	kernelNames func(addr uint64) string

	// Stack is empty for a kernel thread, and for a 32-bit program.
	process.Stack
	Obstacle process.Obstacle // why it is not complete, or ""
	Process  *process.Process
}

// IsKernelOnly reports whether there is no program's stack to be walked.
func (s *Sample) IsKernelOnly() bool { return len(s.Frames) == 0 && s.Obstacle == "" }

// KernelName returns the function of the kernel's frame i, or "".
func (s *Sample) KernelName(i int) string {
	if i == 0 {
		return s.kernelNames(s.Kernel[i])
	}
	return s.kernelNames(s.Kernel[i] - 1) // a return address
}

// Visitor is given each stack.
type Visitor func(*Sample) error

// Report is what is known once all stacks have been walked.
type Report struct {
	Machine string
	// Damage is what is wrong with the input, and Warnings what is with the files that it names.
	Damage, Warnings []string
	Lost             uint64 // records
}
