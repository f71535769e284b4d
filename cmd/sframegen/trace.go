package main

import (
	"cmp"
	"fmt"

	"github.com/spf13/pflag"

	"github.com/sframegen/sframegen/internal/format/corefile"
	"github.com/sframegen/sframegen/internal/sys/tree"
	"github.com/sframegen/sframegen/internal/trace"
)

func traceCommand() command {
	return command{
		name: "trace", args: "CORE", minArgs: 1, maxArgs: 1, summary: "print the stacks in a core file, from SFrame alone",
		about: `Walks every thread's stack with the modules' SFrame tables, for a core of any supported
machine, and says why each walk ended. A module without a table gets one in memory, and its
frames are marked "generated". Exits 1 if the core is damaged, or a module that a walk needs
is missing or is not the one that ran.`,
		examples: []example{
			{"trace core", "print all stacks"},
			{"trace --exe app --sysroot /usr/aarch64-linux-gnu qemu_app.core", "read a core that lists no files"},
		},
		define: func(flags *pflag.FlagSet) runner {
			var options trace.Options
			var asJSON bool
			flags.StringVar(&options.Exe, "exe", "", "the program is at `PATH`")
			flags.StringVar(&options.Sysroot, "sysroot", "", "look for the core's paths under `DIR` first")
			flags.BoolVar(&options.Strict, "strict", false, "use only the tables that the modules have")
			flags.IntVar(&options.MaxDepth, "max-depth", 1024, "stop after `N` frames")
			jsonFlag(flags, &asJSON, "in all")
			return func(a *app, args []string) error {
				if options.MaxDepth < 1 {
					return usageError("--max-depth must be at least 1")
				}
				r, err := traceCore(a, args[0], options)
				if err != nil {
					return about(args[0], err)
				}
				if asJSON {
					writeJSON(a.out, r)
				} else {
					r.print(a)
				}
				for _, warning := range r.Warnings {
					a.note("%s: warning: %s", args[0], string(warning))
					a.found()
				}
				return nil
			}
		},
	}
}

type traceResult struct {
	File     text           `json:"file"`
	Machine  string         `json:"machine"`
	Warnings []text         `json:"warnings,omitempty"`
	Threads  []tracedThread `json:"threads"`
}

type tracedThread struct {
	ID     int           `json:"id"`
	Signal int           `json:"signal"`
	Frames []tracedFrame `json:"frames"`
	End    string        `json:"end"`
}

type tracedFrame struct {
	PC            address    `json:"pc"`
	ReturnAddress bool       `json:"return_address"`
	Module        text       `json:"module,omitempty"`
	Address       *address   `json:"address,omitempty"`
	Function      symbolName `json:"function,omitempty"`
	Offset        uint64     `json:"offset,omitempty"`
	Generated     bool       `json:"generated"`
	Inferred      bool       `json:"inferred,omitempty"`
}

func traceCore(a *app, path string, options trace.Options) (*traceResult, error) {
	f, info, err := tree.OpenInput(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	core, err := corefile.Open(f, info.Size())
	if err != nil {
		return nil, err
	}
	threads, warnings, err := trace.Stacks(a.ctx, core, options)
	r := &traceResult{File: text(path), Machine: core.Arch.Name, Warnings: texts(warnings)}
	for _, t := range threads {
		thread := tracedThread{ID: t.ID, Signal: t.Signal, End: t.End.String()}
		for _, f := range t.Frames {
			frame := tracedFrame{address(f.PC), f.IsReturnAddress, text(f.Module), nil, symbolName(f.Symbol), f.Offset, f.Generated, f.Inferred}
			if f.Module != "" {
				frame.Address = new(address(f.Addr))
			}
			thread.Frames = append(thread.Frames, frame)
		}
		r.Threads = append(r.Threads, thread)
	}
	return r, err
}

func (r *traceResult) print(a *app) {
	for i, t := range r.Threads {
		a.printf("%sThread %d%s\n", when(i > 0, "\n"), t.ID, when(t.Signal != 0, fmt.Sprintf(" (signal %d)", t.Signal)))
		for n, f := range t.Frames {
			a.printf("  #%-3d 0x%016x %s", n, uint64(f.PC), cmp.Or(when(f.Function != "", fmt.Sprintf("%s+%#x", f.Function, f.Offset)), "??"))
			if f.Address != nil {
				a.printf(" in %s+%s", f.Module, f.Address)
			}
			a.printf("%s%s\n", when(f.Generated, " (generated)"), when(f.Inferred, " (inferred)"))
		}
		a.printf("  end: %s\n", t.End)
	}
}
