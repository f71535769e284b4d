package main

import (
	"github.com/spf13/pflag"
)

func removeCommand() command {
	return command{
		name: "remove", args: "FILE...", minArgs: 1, summary: "take the SFrame table out again",
		about: `Takes out the section and its program header, whoever made them, and leaves a file that
runs. Files are replaced as by convert. A file without a table is skipped.`,
		examples: []example{{"remove ls.out", "remove one table"}, {"remove -r --objects build/root", "remove all in a tree"}},
		define: func(flags *pflag.FlagSet) runner {
			w := &rewriter{}
			w.define(flags, "list files that are not ELF")
			return func(a *app, args []string) error {
				if err := w.checkFlags(a, args); err != nil {
					return err
				}
				if err := w.run(a, args, func(in openFile) (result, error) { return removeFile(w, in) }); err != nil {
					return err
				}
				w.summarise(a, "")
				return nil
			}
		},
	}
}

type removeResult struct {
	outcome
	SizeBefore int64 `json:"size_before"`
	SizeAfter  int64 `json:"size_after"`
	DryRun     bool  `json:"dry_run,omitempty"`
}

func (r *removeResult) print(a *app) {
	a.printf("%s: table removed, %+d bytes%s\n", r.File, r.SizeAfter-r.SizeBefore, when(r.DryRun, " (dry run)"))
}

func removeFile(w *rewriter, in openFile) (result, error) {
	f, err := w.open(in)
	if err != nil {
		return nil, err
	}
	written, err := f.Remove(w.targetFor(in))
	if err != nil {
		return nil, err
	}
	return &removeResult{
		outcome:    outcome{Outcome: "removed", Warnings: w.warningsOf(written)},
		SizeBefore: in.info.Size(), SizeAfter: written.Size, DryRun: w.target.DryRun,
	}, nil
}
