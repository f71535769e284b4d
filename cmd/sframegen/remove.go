package main

import (
	"slices"

	"github.com/spf13/pflag"

	"github.com/sframegen/sframegen/elfwrite"
	"github.com/sframegen/sframegen/internal/ar"
	"github.com/sframegen/sframegen/internal/elffile"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/splice"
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
				if err := w.run(a, args, func(in input) (result, error) { return removeFile(a, w, in) }); err != nil {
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

func removeFile(a *app, w *rewriter, in input) (result, error) {
	r := &removeResult{outcome: outcome{Outcome: "removed"}, SizeBefore: in.info.Size(), DryRun: w.dryRun}
	var err error
	r.Warnings, err = w.rewrite(a, in, func(dst elfwrite.Destination) (changed bool, err error) {
		if ar.Is(in.File) {
			r.SizeAfter, err = removeFromArchive(dst, in)
			return true, err
		}
		written, err := elfwrite.Remove(dst, in.File, in.info.Size())
		if err == nil {
			r.SizeAfter = written.Size
		}
		return true, err
	})
	if err != nil {
		return nil, err
	}
	return r, nil
}

func removeFromArchive(dst elfwrite.Destination, in input) (int64, error) {
	units, _, err := (&source{}).units(in.File, in.info.Size())
	if err != nil {
		return 0, err
	}
	if !slices.ContainsFunc(units, func(u unit) bool { return u.ELF.HasTableHeader() }) {
		return 0, reason.Refuse(reason.NoTable, "no member has an SFrame table")
	}
	archive, err := ar.Open(in.File, in.info.Size())
	if err != nil {
		return 0, err
	}
	return archive.Rewrite(dst, func(i int) ([]byte, error) {
		var out splice.Buffer
		m := archive.Members[i]
		if f, err := elffile.Open(m, m.Size()); err != nil || !f.IsObject() || !f.HasTableHeader() {
			return nil, nil //nolint:nilerr // damage was reported above; other members are kept
		}
		_, err := elfwrite.Remove(&out, m, m.Size())
		return out.Bytes, err
	})
}
