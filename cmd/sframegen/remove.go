package main

import (
	"github.com/spf13/pflag"
)

func removeCommand() command {
	return command{
		name: "remove", args: "FILE...", summary: "take the SFrame table out again",
		about: `Gives back the very bytes that convert was given. If another tool made the table or has edited
the file since, it takes out the section and its program header, and leaves a file that runs.
Files are replaced as by convert. A file without a table is skipped.`,
		examples: []example{{"remove ls.out", "remove one table"}, {"remove -r --objects build/root", "remove all in a tree"}},
		define: func(flags *pflag.FlagSet) runner {
			w := &rewriter{}
			w.outcomes.changed = "removed"
			w.outcomes.otherwise = "unchanged"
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
	Restored   bool  `json:"restored"`
	DryRun     bool  `json:"dry_run,omitempty"`
}

func (r *removeResult) print(a *app) {
	a.printf("%s: table removed, %+d bytes%s%s\n", r.File, r.SizeAfter-r.SizeBefore, when(r.Restored, ", as it was before it was converted"), when(r.DryRun, " (dry run)"))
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
		SizeBefore: in.info.Size(), SizeAfter: written.Size, Restored: written.Restored, DryRun: w.target.DryRun,
	}, nil
}
