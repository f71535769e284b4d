// Package perfdata reads what `perf record` writes, as a file or into a pipe, in
// either byte order, compressed or not.
//
// A recording is a stream of records. Samples are most of them. The others say which
// processes exist and what they have mapped, so a sample makes sense only after all
// that came before it in time. perf writes one CPU's records after another's, so the
// reader sorts them again, and holds only as many as that needs.
package perfdata

import (
	"errors"
	"fmt"
	"io"

	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/format/wire"
	"github.com/sframegen/sframegen/sframe"
)

// Recording is an open recording. It belongs to one goroutine.
// In a pipe, the fields are filled in by the records that come before the first sample.
type Recording struct {
	Events        []*Event
	BuildIDs      map[string][]byte // by path
	KernelRelease string            // "" if it is not known
	Warnings      []string
	// Lost is how many records the kernel has dropped, so far.
	Lost uint64

	order       wire.Order
	machineName string
	eventsByID  map[uint64]*Event
	data        io.Reader
	offset      int64 // in the input, of the next record
	dataEnd     int64 // or 0 if that is not known
	lostRecords uint64
	lostSamples uint64
}

// Handler is given the records in the order of their time. It must keep none of their slices.
type Handler interface {
	Sample(*Sample) error
	Mapping(*Mapping)
	Task(*Task)
}

// Sample is one sample.
type Sample struct {
	Event        *Event
	PID, TID     int32
	Time, Period uint64
	Kernel       []uint64 // the kernel's frames, innermost first

	// Arch is nil if the sample has no registers of a 64-bit program. Is32Bit then tells why.
	Arch      *arch.Arch
	Is32Bit   bool
	Registers sframe.Registers
	Stack     []byte // from SP up
	// StackIsCut says that perf's copy is full, so the stack may go on.
	StackIsCut bool
}

// Mapping is a range of a process, or of the kernel, that has been mapped or has changed its protection.
type Mapping struct {
	PID             int32
	Start, End, Off uint64
	Path            string // or a name such as //anon or [vdso]
	BuildID         []byte // nil if the record has none
	IsCode          bool
	IsKernel        bool
}

// TaskChange is what has happened to a thread.
type TaskChange uint8

// The changes.
const (
	Renamed  TaskChange = iota
	Executed            // it has a new name and an empty address space
	Started             // by Parent; a new process starts with a copy of its address space
	Found               // it was running when the recording began
	Ended
)

// Task is a change to a thread.
type Task struct {
	Change               TaskChange
	PID, TID             int32
	ParentPID, ParentTID int32
	Name                 string
}

const (
	magicLittle, magicBig = "PERFILE2", "2ELIFREP"
	// PrefixSize is how many bytes tell whether an input is a recording, and of which kind.
	PrefixSize = 16
)

func orderOf(prefix []byte) (order wire.Order, isRecording bool) {
	if len(prefix) < PrefixSize {
		return order, false
	}
	magic := string(prefix[:len(magicBig)])
	return wire.Order{Big: magic == magicBig}, magic == magicBig || magic == magicLittle
}

// Is reports whether an input that starts with prefix is a recording.
func Is(prefix []byte) bool {
	_, isRecording := orderOf(prefix)
	return isRecording
}

// IsStream reports whether it is one that perf has written into a pipe. Those can be read in one pass.
func IsStream(prefix []byte) bool {
	order, isRecording := orderOf(prefix)
	return isRecording && order.U64(prefix[len(magicBig):]) == PrefixSize
}

func newRecording(prefix []byte) (*Recording, error) {
	order, isRecording := orderOf(prefix)
	if !isRecording {
		return nil, errors.New("not a recording of perf")
	}
	return &Recording{order: order, BuildIDs: map[string][]byte{}, eventsByID: map[uint64]*Event{}}, nil
}

// OpenStream starts to read a recording that [IsStream].
func OpenStream(from io.Reader) (*Recording, error) {
	prefix := make([]byte, PrefixSize)
	_, err := io.ReadFull(from, prefix)
	if err != nil {
		return nil, err
	}
	r, err := newRecording(prefix)
	if err != nil {
		return nil, err
	}
	r.data = from
	r.offset = PrefixSize
	return r, nil
}

// Offset returns how far the input has been read.
func (r *Recording) Offset() int64 { return r.offset }

func (r *Recording) warn(format string, args ...any) {
	const maxWarnings = 20
	if len(r.Warnings) < maxWarnings {
		r.Warnings = append(r.Warnings, fmt.Sprintf(format, args...))
	}
}
