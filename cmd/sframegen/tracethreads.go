package main

import (
	"cmp"
	"fmt"

	"github.com/sframegen/sframegen/internal/budget"
	"github.com/sframegen/sframegen/internal/process"
	"github.com/sframegen/sframegen/internal/trace"
)

// threadsView shows the threads of a core or of a running process, frame by frame.
type threadsView struct {
	File     text           `json:"file"`
	Machine  string         `json:"machine"`
	Warnings []text         `json:"warnings,omitempty"`
	Threads  []tracedThread `json:"threads"`

	app   *app
	run   *traceRun
	names *budget.Names
}

type tracedThread struct {
	ID     int32            `json:"id"`
	Signal int              `json:"signal"`
	Frames []tracedFrame    `json:"frames"`
	End    string           `json:"end"`
	Reason process.Obstacle `json:"reason,omitempty"`
}

type tracedFrame struct {
	PC            address        `json:"pc"`
	ReturnAddress bool           `json:"return_address"`
	Module        text           `json:"module,omitempty"`
	Address       *address       `json:"address,omitempty"`
	Function      symbolName     `json:"function,omitempty"`
	Offset        uint64         `json:"offset,omitempty"`
	Generated     bool           `json:"generated"`
	Inferred      bool           `json:"inferred,omitempty"`
	Method        process.Method `json:"method,omitempty"`
}

func newThreadsView(a *app, name string, run *traceRun) *threadsView {
	const likeAFileOf = 4 << 20 // one long name may stand in every frame
	return &threadsView{File: text(name), app: a, run: run, names: budget.NewNames(likeAFileOf)}
}

func tracedFrames(s *trace.Sample, isStrict bool) []tracedFrame {
	frames := make([]tracedFrame, len(s.Frames))
	for i := range s.Frames {
		f := &s.Frames[i]
		frame := tracedFrame{PC: address(f.PC), ReturnAddress: f.IsReturnAddress, Inferred: f.IsInferred, Method: f.Method}
		name, offset := s.Process.NameOf(f)
		frame.Function = symbolName(name)
		frame.Offset = offset
		if m := f.Module; m != nil && !m.IsAnonymous {
			frame.Module = text(m.Name)
			frame.Address = new(address(f.PC - m.Bias))
			frame.Generated = f.Method == process.ByGeneratedRow || m.File != nil && !m.File.HasTable() && !isStrict
		}
		frames[i] = frame
	}
	return frames
}

func (v *threadsView) add(s *trace.Sample) error {
	frames := tracedFrames(s, v.run.Strict)
	for i := range frames {
		frames[i].Module = text(v.names.Take(string(frames[i].Module)))
		frames[i].Function = symbolName(v.names.Take(string(frames[i].Function)))
	}
	v.Threads = append(v.Threads, tracedThread{ID: s.TID, Signal: s.Signal, Frames: frames, End: s.End.String(), Reason: s.Obstacle})
	return nil
}

func (v *threadsView) finish(report *trace.Report) error {
	v.Machine = report.Machine
	v.Warnings = texts(warningsOf(report))
	if v.run.asJSON {
		writeJSON(v.app.out, v)
		return nil
	}
	for i, t := range v.Threads {
		v.app.printf("%sThread %d%s\n", when(i > 0, "\n"), t.ID, when(t.Signal != 0, fmt.Sprintf(" (signal %d)", t.Signal)))
		for n := range t.Frames {
			v.app.printf("  #%-3d %s\n", n, t.Frames[n].line())
		}
		v.app.printf("  end: %s\n", t.End)
	}
	return nil
}

func (f *tracedFrame) line() string {
	line := fmt.Sprintf("0x%016x %s", uint64(f.PC), cmp.Or(when(f.Function != "", fmt.Sprintf("%s+%#x", f.Function, f.Offset)), "??"))
	if f.Address != nil {
		line += fmt.Sprintf(" in %s+%s", f.Module, f.Address)
	}
	line += when(f.Generated, " (generated)") + when(f.Inferred, " (inferred)")
	switch f.Method {
	case process.ByRule:
		return line + " (by a rule beyond SFrame)"
	case process.ByFramePointer:
		return line + " (caller guessed from the frame pointer)"
	case process.BySearch:
		return line + " (caller guessed from a word in the frame)"
	case process.ByBadCall:
		return line + " (caller guessed, as after a bad call)"
	}
	return line
}
