package main

import (
	"fmt"
	"io/fs"
	"os"
	"sync/atomic"
	"syscall"

	"github.com/spf13/pflag"

	"github.com/sframegen/sframegen/binfile"
	"github.com/sframegen/sframegen/internal/sys/tree"
)

// rewriter is what convert and remove share: the flags that say where the new file goes.
type rewriter struct {
	batch
	target      binfile.Target
	outputGiven func() bool
	staleFiles  atomic.Int64 // that keep their old content under another name
}

func (w *rewriter) define(flags *pflag.FlagSet, verbose string) {
	flags.StringVarP(&w.target.Path, "output", "o", "", "write to `OUT` (- is standard output) and leave FILE as it is")
	flags.BoolVarP(&w.target.DryRun, "dry-run", "n", false, "report what would happen, and write nothing")
	flags.BoolVar(&w.target.NoSync, "no-sync", false, "in place, do not wait for the disk; for roots that a crash may lose")
	w.outputGiven = func() bool { return flags.Changed("output") }
	w.batch.define(flags, verbose)
	w.rewriter = w
}

func (w *rewriter) checkFlags(a *app, args []string) error {
	switch output := w.target.Path; {
	case w.outputGiven() && output == "": // an unset shell variable must not mean "in place"
		return usageError("-o needs a file name")
	case output != "" && (len(args) != 1 || w.isBulk()):
		return usageError("-o takes exactly one FILE, and no -r")
	case output != "":
		return w.claimOutput(a)
	}
	for _, path := range args {
		if tree.IsPipe(path) {
			return usageError(path + " is a pipe, which cannot be replaced: give -o")
		}
	}
	return nil
}

// claimOutput finds out whether -o means one of our own descriptors, and keeps
// messages out of what is written there.
func (w *rewriter) claimOutput(a *app) error {
	name := w.target.Path
	if name == "-" {
		return w.writeTo(a, os.Stdout)
	}
	output, err := tree.ResolveOutput(name)
	if err != nil {
		return about(name, err)
	}
	if !output.IsDescriptor || output.Descriptor < 0 {
		return nil
	}
	// This is checked before we open a file that might get the same number.
	if _, err := os.Stat(output.Path); err != nil {
		return about(name, syscall.EBADF)
	}
	if standard := []*os.File{os.Stdin, os.Stdout, os.Stderr}; output.Descriptor < len(standard) {
		return w.writeTo(a, standard[output.Descriptor])
	}
	// Opening the path anew would lose the descriptor's position, and fails for a socket.
	return w.writeTo(a, os.NewFile(uintptr(output.Descriptor), name))
}

func (w *rewriter) writeTo(a *app, f *os.File) error {
	w.target.Writer = f
	toStdout := isSameStream(f, os.Stdout)
	if toStdout && w.json {
		return usageError("-o " + w.target.Path + " and --json would share standard output")
	}
	w.quiet = w.quiet || toStdout
	if !toStdout && isSameStream(f, os.Stderr) {
		a.stderr = os.Stdout
	}
	return nil
}

// isSameStream reports whether writes to a and b would mix. In /dev/null they do not.
func isSameStream(a, b *os.File) bool {
	infoA, errA := a.Stat()
	infoB, errB := b.Stat()
	return a == b || errA == nil && errB == nil && os.SameFile(infoA, infoB) && infoA.Mode()&fs.ModeDevice == 0
}

// targetFor returns where this file goes.
func (w *rewriter) targetFor(in openFile) *binfile.Target {
	if in.output != nil {
		return &binfile.Target{Writer: in.output}
	}
	target := w.target
	if len(in.names) > 1 {
		target.Links = in.names
	}
	return &target
}

// warningsOf words what writing a file has left undone.
func (w *rewriter) warningsOf(written *binfile.Written) []text {
	return append(texts(written.Warnings), w.staleLinkWarnings(written.StaleLinks)...)
}

// staleLinkWarnings words the hard links that were not replaced. In a tree whose files are
// all linked from a cache, as in a conda environment, one warning for each would
// bury everything else, so there they are summed up unless each is asked for.
func (w *rewriter) staleLinkWarnings(links int) (warnings []text) {
	switch {
	case links == 0:
	case w.isBulk() && !w.verbose && !w.json:
		w.staleFiles.Add(1)
	default:
		warnings = append(warnings, text(fmt.Sprintf("the old content stays under %s outside the paths given", count(links, "other hard link"))))
	}
	return warnings
}

func (w *rewriter) summarise(a *app, figures string) {
	w.batch.summarise(a, figures)
	if n := w.staleFiles.Load(); n != 0 {
		a.note("warning: the old content of %s stays under other hard links outside the paths given; -v lists them", count(n, "file"))
	}
}
