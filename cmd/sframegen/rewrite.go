package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/pflag"

	"github.com/sframegen/sframegen/elfwrite"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/replace"
	"github.com/sframegen/sframegen/internal/splice"
	"github.com/sframegen/sframegen/internal/tree"
)

// rewriter is what convert and remove share: where the new file goes.
type rewriter struct {
	batch
	output         string
	dryRun, noSync bool
	outputGiven    func() bool
}

func (w *rewriter) define(flags *pflag.FlagSet, verbose string) {
	flags.StringVarP(&w.output, "output", "o", "", "write to `OUT` (- is standard output) and leave FILE as it is")
	flags.BoolVarP(&w.dryRun, "dry-run", "n", false, "report what would happen, and write nothing")
	flags.BoolVar(&w.noSync, "no-sync", false, "in place, do not wait for the disk; for roots that a crash may lose")
	w.outputGiven = func() bool { return flags.Changed("output") }
	w.batch.define(flags, verbose)
}

func (w *rewriter) checkFlags(args []string) error {
	switch {
	case w.outputGiven() && w.output == "": // an unset shell variable must not mean "in place"
		return usageError("-o needs a file name")
	case w.output != "" && (len(args) != 1 || w.Recursive):
		return usageError("-o takes exactly one FILE, and no -r")
	case w.output == "-" && w.json:
		return usageError("-o - and --json would share standard output")
	}
	w.quiet = w.quiet || w.output == "-"
	return nil
}

// edit writes the new file to dst, which is nil in a dry run, and reports whether it differs.
type edit func(dst elfwrite.Destination) (changed bool, err error)

// inPlace reports whether the output is the input, by whatever name.
func (w *rewriter) inPlace(in input) bool {
	if w.output == "" {
		return true
	}
	resolved, err := tree.Resolve(w.output)
	return err == nil && resolved == in.entry.Real[0]
}

// rewrite returns warnings for the user.
func (w *rewriter) rewrite(a *app, in input, change edit) ([]text, error) {
	if !w.inPlace(in) {
		return nil, w.writeOutput(a, in.info.Mode().Perm(), func(dst elfwrite.Destination) (bool, error) {
			_, err := change(dst)
			if why := reason.Of(err); why == reason.HasTable || why == reason.NoTable { // OUT is wanted all the same
				copier := splice.NewWriter(dst)
				copier.Copy(0, in.File, 0, uint64(in.info.Size()))
				return copier.Err() == nil, cmp.Or(copier.Err(), err)
			}
			return err == nil, err
		})
	}
	paths := in.entry.Real
	var dst elfwrite.Destination
	next := replace.New(paths[0], 0o600)
	defer next.Discard()
	if !w.dryRun {
		dst = next
	}
	if changed, err := change(dst); err != nil || !changed {
		return nil, err
	}
	if err := replace.Sealed(in.File, paths); err != nil {
		return nil, err
	}
	var warnings []text
	if others := tree.Links(in.info) - len(paths); others > 0 {
		warnings = append(warnings, text(fmt.Sprintf("the old content stays under %s outside the paths given", count(others, "other hard link"))))
	}
	if w.dryRun {
		return warnings, nil
	}
	return warnings, next.Replace(in.File, in.info, paths, !w.noSync)
}

// writeOutput keeps what write made if that reports true, whatever its error.
func (w *rewriter) writeOutput(a *app, perm fs.FileMode, write edit) error {
	if w.dryRun {
		_, err := write(nil)
		return err
	}
	path := w.output
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	if info, err := os.Stat(path); w.output == "-" || err == nil && !info.Mode().IsRegular() {
		// A device or a pipe must not be renamed over.
		var buffer splice.Buffer
		keep, err := write(&buffer)
		if keep {
			return cmp.Or(w.stream(a, buffer.Bytes), err)
		}
		return err
	}
	next := replace.New(path, perm)
	defer next.Discard()
	keep, err := write(next)
	if keep {
		return cmp.Or(about(w.output, next.Publish(path)), err)
	}
	return err
}

func (w *rewriter) stream(a *app, b []byte) error {
	if w.output == "-" {
		_, err := a.out.Write(b)
		return err
	}
	f, err := os.OpenFile(w.output, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.Write(b)
	return errors.Join(err, f.Close())
}
