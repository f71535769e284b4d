package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/pflag"

	"github.com/sframegen/sframegen/internal/budget"
	"github.com/sframegen/sframegen/internal/process"
	"github.com/sframegen/sframegen/internal/sys/tree"
	"github.com/sframegen/sframegen/internal/trace"
)

// traceRun is one run of the trace command.
type traceRun struct {
	process.Options
	pid            int
	asJSON, folded bool
	pprofPath      string
	event          string
}

func traceCommand() command {
	return command{
		name: "trace", args: "CORE|PERF.DATA", maxArgs: 1, summary: "walk the stacks of a core, a perf recording or a running process",
		about: `Walks every stack of a core, of what "perf record --call-graph dwarf" has written, or of a
running process, for any supported machine. The input may be compressed, and - is standard
input. Each frame takes its module's SFrame table, else a row made in memory, else the CFI's
own rule, else the frame pointer; inferred and guessed frames are marked.

Threads are printed frame by frame. A recording gives a summary of how complete its stacks
are, and of what would complete the rest. Exits 1 if the input is damaged, or if a module that
a thread's walk needs is missing or is not the one that ran.`,
		examples: []example{
			{"trace core", "print all stacks"},
			{"trace --pprof cpu.pb.gz perf.data", "make a profile for go tool pprof"},
			{"trace --strict perf.data", "see what a kernel would get from the tables that the files have"},
			{"trace --pid 4711", "see what a process is doing"},
			{"trace --exe app --sysroot /usr/aarch64-linux-gnu qemu_app.core", "read a core that lists no files"},
		},
		define: func(flags *pflag.FlagSet) runner {
			t := &traceRun{}
			flags.IntVar(&t.pid, "pid", 0, "stop the process `PID`, walk its threads, and let it go on")
			flags.StringVar(&t.Exe, "exe", "", "the program of a core or a process is at `PATH`")
			flags.StringVar(&t.Sysroot, "sysroot", "", "look for the recorded paths under `DIR` first")
			flags.BoolVar(&t.Strict, "strict", false, "use only the tables that the modules have")
			flags.IntVar(&t.MaxDepth, "max-depth", budget.WalkDepth, "stop after `N` frames")
			flags.StringVar(&t.event, "event", "", "take only the samples of the event `NAME`; --folded takes the first by default")
			flags.BoolVar(&t.folded, "folded", false, "write a line for each stack, root first, for a flame graph")
			flags.StringVar(&t.pprofPath, "pprof", "", "write a profile in pprof's format to `OUT` (- is standard output)")
			jsonFlag(flags, &t.asJSON, "in all; for a recording, one a sample and then the summary")
			return t.run
		},
	}
}

func (t *traceRun) check(args []string) error {
	toStdout := 0
	for _, isChosen := range []bool{t.asJSON, t.folded, t.pprofPath == "-"} {
		if isChosen {
			toStdout++
		}
	}
	switch {
	case t.MaxDepth < 1:
		return usageError("--max-depth must be at least 1")
	case t.pid < 0, (t.pid != 0) == (len(args) != 0):
		return usageError("expected CORE or PERF.DATA, or else --pid PID")
	case toStdout > 1:
		return usageError("only one of --json, --folded and --pprof - can have standard output")
	}
	return nil
}

func (t *traceRun) run(a *app, args []string) error {
	err := t.check(args)
	if err != nil {
		return err
	}
	t.Cache = perfCache()
	if t.pid != 0 {
		name := fmt.Sprintf("process %d", t.pid)
		return about(name, t.show(a, name, nil, func(visit trace.Visitor) (*trace.Report, error) { return trace.Live(a.ctx, t.pid, t.Options, visit) }))
	}
	return about(args[0], t.traceFile(a, args[0]))
}

// perfCache returns where perf keeps copies of the files that it has recorded.
func perfCache() string {
	home, err := os.UserHomeDir()
	if err != nil {
		return os.Getenv("PERF_BUILDID_DIR")
	}
	return cmp.Or(os.Getenv("PERF_BUILDID_DIR"), filepath.Join(home, ".debug"))
}

func (t *traceRun) traceFile(a *app, path string) error {
	file, err := tree.OpenStream(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if t.pprofPath != "" && isSameFile(file, t.pprofPath) {
		return errors.New("--pprof would write over it")
	}
	in, err := trace.Open(file)
	if err != nil {
		return err
	}
	defer in.Close()
	if in.Recording != nil && t.Exe != "" {
		return errors.New("--exe is not for a recording, which may hold many programs; use --sysroot")
	}
	return t.show(a, path, in, func(visit trace.Visitor) (*trace.Report, error) {
		if in.Core != nil {
			return trace.Core(a.ctx, in.Core, t.Options, visit)
		}
		return trace.Recording(a.ctx, in.Recording, t.Options, visit)
	})
}

func isSameFile(file *os.File, path string) bool {
	info, err := file.Stat()
	other, otherErr := os.Stat(path)
	return err == nil && otherErr == nil && os.SameFile(info, other)
}

// show runs the walks, and gives their stacks to the views. in is nil for a running process.
func (t *traceRun) show(a *app, name string, in *trace.Input, walk func(trace.Visitor) (*trace.Report, error)) error {
	isRecording := in != nil && in.Recording != nil
	views, err := t.views(a, name, isRecording)
	if err != nil {
		return err
	}
	var bar *progress
	chooser := &eventChooser{wanted: t.event, takesOne: t.folded}
	if isRecording {
		bar = newSampleProgress(a, in.Size, !t.asJSON)
		chooser.recording = in.Recording
	}
	report, err := walk(func(s *trace.Sample) error {
		if isRecording {
			bar.reach(in.Recording.Offset())
		}
		isTaken, err := chooser.takes(s.Event)
		for i := 0; i < len(views) && isTaken && err == nil; i++ {
			err = views[i].add(s)
		}
		return err
	})
	bar.finish()
	for i := 0; i < len(views) && err == nil; i++ {
		err = views[i].finish(report)
	}
	if err != nil {
		return err
	}
	if note := chooser.note(); note != "" {
		a.note("%s: %s", name, note)
	}
	for _, warning := range warningsOf(report) {
		a.note("%s: warning: %s", name, warning)
	}
	// A build's recording names many files that are gone, and still makes a good profile.
	if len(report.Damage) != 0 || len(report.Warnings) != 0 && !isRecording {
		a.found()
	}
	return nil
}
