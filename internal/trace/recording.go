package trace

import (
	"bytes"
	"context"
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/format/perfdata"
	"github.com/sframegen/sframegen/internal/process"
	"github.com/sframegen/sframegen/internal/sys/attach"
)

var errNoUserStacks = errors.New("the samples hold no user stacks; record with: perf record --call-graph dwarf -- COMMAND")

// replay follows the processes of a recording through time. It is a perfdata.Handler.
type replay struct {
	ctx       context.Context //nolint:containedctx // the reader calls back without one
	recording *perfdata.Recording
	visit     Visitor
	files     *process.Files
	processes map[int32]*running
	commands  map[int32]string // by thread
	ended     []*perfdata.Task // that are not yet forgotten

	kernelText perfdata.Mapping
	kernel     *process.Kernel // once it is needed

	walker process.Walker
	stack  arch.Excerpt // all that a sample shows of the memory
	sample Sample
}

type running struct {
	*process.Process
	threads map[int32]bool
}

// Recording walks the samples of the events that have user stacks.
func Recording(ctx context.Context, recording *perfdata.Recording, o process.Options, visit Visitor) (*Report, error) {
	r := &replay{ctx: ctx, recording: recording, visit: visit, files: process.NewFiles(o), processes: map[int32]*running{}, commands: map[int32]string{}}
	defer r.files.Close()
	r.files.VDSO = r.ownVDSO
	r.sample.kernelNames = r.kernelName
	err := recording.Read(r)
	switch {
	case err != nil:
	case len(recording.Events) == 0:
		err = errors.New(strings.Join(append(recording.Warnings, "the recording names no event"), "; "))
	case !r.hasUserStacks():
		err = errNoUserStacks
	}
	report := &Report{Damage: recording.Warnings, Warnings: r.files.Warnings, Lost: recording.Lost}
	if r.files.Arch != nil {
		report.Machine = r.files.Arch.Name
	}
	return report, err
}

func (r *replay) hasUserStacks() bool {
	return slices.ContainsFunc(r.recording.Events, (*perfdata.Event).HasUserStacks)
}

func (r *replay) processOf(pid int32) *running {
	p := r.processes[pid]
	if p == nil {
		p = &running{r.files.NewProcess(pid), map[int32]bool{}}
		r.processes[pid] = p
	}
	return p
}

func (r *replay) Mapping(m *perfdata.Mapping) {
	id := bytes.Clone(m.BuildID)
	if len(id) == 0 {
		id = r.recording.BuildIDs[m.Path]
	}
	switch {
	case !m.IsKernel:
		r.processOf(m.PID).Map(process.Mapping{Start: m.Start, End: m.End, Off: m.Off, IsData: !m.IsCode, Identity: process.Identity{Path: m.Path, BuildID: id}})
	case strings.HasPrefix(m.Path, process.KernelName):
		r.kernelText = *m
		r.kernelText.BuildID = id
	}
}

func (r *replay) Task(t *perfdata.Task) {
	switch t.Change {
	case perfdata.Ended:
		r.end(t)
		return
	case perfdata.Started:
		r.commands[t.TID] = r.commands[t.ParentTID]
		if t.PID != t.ParentPID {
			r.processes[t.PID] = &running{r.processOf(t.ParentPID).Fork(t.PID), map[int32]bool{}}
		}
	case perfdata.Executed:
		delete(r.processes, t.PID)
		r.commands[t.TID] = t.Name
	case perfdata.Renamed:
		r.commands[t.TID] = t.Name
	case perfdata.Found:
	}
	r.processOf(t.PID).threads[t.TID] = true
}

// end forgets a thread only after some more have ended, since it is still sampled on its way out.
func (r *replay) end(t *perfdata.Task) {
	const remembered = 256
	if p := r.processes[t.PID]; p != nil {
		delete(p.threads, t.TID)
	}
	r.ended = append(r.ended, t)
	if len(r.ended) <= remembered {
		return
	}
	oldest := r.ended[0]
	r.ended = r.ended[1:]
	p := r.processes[oldest.PID]
	if p == nil || !p.threads[oldest.TID] { // else its number has been used again
		delete(r.commands, oldest.TID)
	}
	if p != nil && len(p.threads) == 0 {
		delete(r.processes, oldest.PID)
	}
}

func (r *replay) Sample(recorded *perfdata.Sample) error {
	switch {
	case !r.hasUserStacks():
		return errNoUserStacks
	case r.ctx.Err() != nil || !recorded.Event.HasUserStacks():
		return r.ctx.Err()
	}
	s := &r.sample
	*s = Sample{
		Event: recorded.Event, PID: recorded.PID, TID: recorded.TID, Command: r.commandOf(recorded),
		Time: recorded.Time, Period: recorded.Period, Kernel: recorded.Kernel, kernelNames: s.kernelNames,
	}
	switch {
	case recorded.Is32Bit:
		s.Obstacle = Is32Bit
	case recorded.Arch != nil && recorded.Registers.PC != 0 || len(recorded.Stack) != 0:
		r.walk(s, recorded)
	}
	return r.visit(s)
}

func (r *replay) commandOf(s *perfdata.Sample) string {
	const idleTask = 0
	command, isNamed := r.commands[s.TID]
	switch {
	case isNamed:
		return command
	case s.TID == idleTask:
		return "swapper"
	}
	return r.commands[s.PID]
}

func (r *replay) walk(s *Sample, recorded *perfdata.Sample) {
	const largestStack = 8 << 20 // what lies further up is taken for another one
	r.files.Arch = recorded.Arch
	r.stack.Start, _ = recorded.Registers.Get(recorded.Arch.SP)
	r.stack.Bytes = recorded.Stack
	if p := r.processes[s.PID]; p != nil {
		s.Process = p.Process
	} else {
		s.Process = r.files.NewProcess(s.PID)
	}
	s.Stack = *r.walker.Walk(s.Process, &r.stack, &recorded.Registers, 0)
	s.Obstacle = s.Stack.Obstacle()
	switch {
	case s.IsComplete():
	case len(recorded.Stack) == 0:
		s.Obstacle = NoStack
	case s.Obstacle == process.Unreadable && recorded.StackIsCut && s.UnreadableAt-r.stack.Start < largestStack:
		s.Obstacle = StackCut
	case s.Obstacle == process.Unreadable && r.stack.Start-s.UnreadableAt <= arch.LargestRedZone:
		s.Obstacle = RedZone
	}
}

// isOfRunningKernel is a weaker test than the build ID, for the recordings that have none.
func (r *replay) isOfRunningKernel() bool {
	release, err := os.ReadFile("/proc/sys/kernel/osrelease")
	return err == nil && strings.TrimSpace(string(release)) == r.recording.KernelRelease
}

func (r *replay) kernelName(addr uint64) string {
	if r.kernel == nil {
		id := r.kernelText.BuildID
		if id == nil {
			id = r.recording.BuildIDs[process.KernelName]
		}
		anchor := strings.TrimPrefix(r.kernelText.Path, process.KernelName)
		r.kernel = r.files.NewKernel(id, r.isOfRunningKernel(), anchor, r.kernelText.Off)
	}
	return r.kernel.NameAt(addr)
}

// ownVDSO returns that of this process, unless the recording is known to be of another kernel.
func (r *replay) ownVDSO() []byte {
	if r.recording.KernelRelease != "" && !r.isOfRunningKernel() {
		return nil
	}
	mappings, _ := attach.Mappings("self")
	i := slices.IndexFunc(mappings, func(m attach.Mapping) bool { return m.Path == "[vdso]" })
	memory, err := attach.OpenMemory("self")
	if err != nil {
		return nil
	}
	defer memory.Close()
	if i < 0 {
		return nil
	}
	image := make([]byte, mappings[i].End-mappings[i].Start)
	if !memory.ReadMemory(image, mappings[i].Start) {
		return nil
	}
	return image
}
