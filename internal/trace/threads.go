package trace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/budget"
	"github.com/sframegen/sframegen/internal/format/corefile"
	"github.com/sframegen/sframegen/internal/format/elffile"
	"github.com/sframegen/sframegen/internal/process"
	"github.com/sframegen/sframegen/internal/sys/attach"
	"github.com/sframegen/sframegen/internal/sys/tree"
)

// Core walks the threads of a core.
func Core(ctx context.Context, core *corefile.Core, o process.Options, visit Visitor) (*Report, error) {
	files := process.NewFiles(o)
	defer files.Close()
	files.Arch = core.Arch
	s := newSnapshot(core, core.Aux)
	// A process has the ID of its first thread, and the others are nearly always higher.
	s.PID = int32(slices.MinFunc(core.Threads, func(a, b corefile.Thread) int { return cmp.Compare(a.ID, b.ID) }).ID)
	for _, m := range core.Mappings {
		s.Mappings = append(s.Mappings, process.Mapping{Start: m.Start, End: m.End, Off: m.Off, IsData: m.IsData, Identity: process.Identity{Path: m.Path}})
	}
	for _, m := range core.Executable {
		s.Code = append(s.Code, process.Mapping{Start: m.Start, End: m.End})
	}
	// Threads may all claim one deep stack, or one that loops through signal frames.
	samples, err := walkThreads(ctx, files, s, core.Threads, int(min(budget.Frames.For(core.Size), math.MaxInt32)))
	if err != nil {
		return nil, err
	}
	err = visitAll(samples, visit)
	return &Report{Machine: core.Arch.Name, Damage: core.Warnings, Warnings: files.Warnings}, err
}

func newSnapshot(memory arch.Memory, aux map[uint64]uint64) *process.Snapshot {
	return &process.Snapshot{Memory: memory, Entry: aux[corefile.AuxEntry], Headers: aux[corefile.AuxHeaders], VDSO: aux[corefile.AuxVDSO]}
}

func walkThreads(ctx context.Context, files *process.Files, s *process.Snapshot, threads []corefile.Thread, framesLeft int) ([]Sample, error) {
	files.NeedsTables = files.Strict
	p, err := files.Restore(s)
	if err != nil {
		return nil, err
	}
	var samples []Sample
	var walker process.Walker
	for i := 0; i < len(threads) && ctx.Err() == nil; i++ {
		t := &threads[i]
		walker.MaxDepth = max(framesLeft, 1)
		stack := *walker.Walk(p, s.Memory, &t.Registers, t.SignatureMask)
		stack.Frames = slices.Clone(stack.Frames)
		framesLeft -= len(stack.Frames)
		samples = append(samples, Sample{PID: s.PID, TID: int32(t.ID), Signal: t.Signal, Period: 1, Stack: stack, Process: p})
	}
	return samples, ctx.Err()
}

// visitAll does what can wait until a process runs again.
func visitAll(samples []Sample, visit Visitor) error {
	for i := range samples {
		samples[i].Obstacle = samples[i].Stack.Obstacle()
		err := visit(&samples[i])
		if err != nil {
			return err
		}
	}
	return nil
}

// Live walks the threads of a running process, which is stopped meanwhile.
func Live(ctx context.Context, pid int, o process.Options, visit Visitor) (*Report, error) {
	if pid == os.Getpid() {
		return nil, errors.New("that is this very process")
	}
	machine, err := machineOf(pid)
	if err != nil {
		return nil, err
	}
	// The process may see other files under the same paths, as in a container.
	o.Sysroot = cmp.Or(o.Sysroot, fmt.Sprintf("/proc/%d/root", pid))
	files := process.NewFiles(o)
	defer files.Close()
	files.Arch = machine
	var samples []Sample
	err = attach.While(pid, machine.ExtraNote.Type, func(p *attach.Process) error {
		s, err := liveSnapshot(machine, p)
		if err != nil {
			return err
		}
		s.PID = int32(pid)
		samples, err = walkThreads(ctx, files, s, liveThreads(machine, p), math.MaxInt32)
		return err
	})
	if err != nil {
		return nil, err
	}
	err = visitAll(samples, visit)
	return &Report{Machine: machine.Name, Warnings: files.Warnings}, err
}

func machineOf(pid int) (*arch.Arch, error) {
	tasks, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	if err != nil || len(tasks) == 0 {
		return nil, errors.New("there is no such process")
	}
	// The first thread may have ended before the others.
	exe, info, err := tree.OpenRegular(fmt.Sprintf("/proc/%s/exe", tasks[len(tasks)-1].Name()))
	if err != nil {
		return nil, fmt.Errorf("its program cannot be read: %w", err)
	}
	defer exe.Close()
	file, err := elffile.OpenAny(exe, info.Size())
	if err != nil {
		return nil, fmt.Errorf("its program: %w", err)
	}
	return file.Arch, nil
}

func liveSnapshot(machine *arch.Arch, p *attach.Process) (*process.Snapshot, error) {
	id := strconv.Itoa(p.Threads[0].ID)
	aux, err := os.ReadFile("/proc/" + id + "/auxv")
	if err != nil {
		return nil, err
	}
	mappings, err := attach.Mappings(id)
	if err != nil {
		return nil, err
	}
	exe, _ := os.Readlink("/proc/" + id + "/exe")
	s := newSnapshot(p.Memory, corefile.DecodeAux(machine, aux))
	for _, m := range mappings {
		mapping := process.Mapping{Start: m.Start, End: m.End, Off: m.Off, IsData: !m.IsCode}
		if !strings.HasPrefix(m.Path, "/") {
			s.Code = append(s.Code, mapping)
			continue
		}
		// These lead to the file even if it has been deleted or replaced. The first needs privileges.
		mapping.Path = m.Path
		mapping.Elsewhere = []string{fmt.Sprintf("/proc/%s/map_files/%x-%x", id, m.Start, m.End)}
		if m.Path == exe {
			mapping.Elsewhere = append(mapping.Elsewhere, "/proc/"+id+"/exe")
		}
		s.Mappings = append(s.Mappings, mapping)
	}
	return s, nil
}

func liveThreads(machine *arch.Arch, p *attach.Process) (threads []corefile.Thread) {
	for _, t := range p.Threads {
		regs, _ := corefile.DecodeRegisters(machine, t.General) // without them, the walk ends at once
		thread := corefile.Thread{ID: t.ID, Registers: regs}
		thread.ReadExtra(machine, t.Extra)
		threads = append(threads, thread)
	}
	return threads
}
