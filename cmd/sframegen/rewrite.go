package main

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"syscall"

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
	target         tree.Output // where output leads
}

func (w *rewriter) define(flags *pflag.FlagSet, verbose string) {
	flags.StringVarP(&w.output, "output", "o", "", "write to `OUT` (- is standard output) and leave FILE as it is")
	flags.BoolVarP(&w.dryRun, "dry-run", "n", false, "report what would happen, and write nothing")
	flags.BoolVar(&w.noSync, "no-sync", false, "in place, do not wait for the disk; for roots that a crash may lose")
	w.outputGiven = func() bool { return flags.Changed("output") }
	w.batch.define(flags, verbose)
}

func (w *rewriter) checkFlags(a *app, args []string) error {
	switch {
	case w.outputGiven() && w.output == "": // an unset shell variable must not mean "in place"
		return usageError("-o needs a file name")
	case w.output != "" && (len(args) != 1 || w.Recursive):
		return usageError("-o takes exactly one FILE, and no -r")
	case w.output == "":
		return nil
	}
	return w.findTarget(a)
}

const stdoutDescriptor, stderrDescriptor = 1, 2

// findTarget resolves -o, and keeps messages out of what is written there.
func (w *rewriter) findTarget(a *app) (err error) {
	w.target = tree.Output{IsDescriptor: true, Descriptor: stdoutDescriptor}
	if w.output != "-" {
		w.target, err = tree.ResolveOutput(w.output)
		if err != nil {
			return about(w.output, err)
		}
	}
	// Checked now, before this process opens a file that would get the same number.
	if _, err := os.Stat(w.target.Path); err != nil && w.target.IsDescriptor && w.output != "-" {
		return about(w.output, syscall.EBADF)
	}
	toStdout, toStderr := w.sharesFileWith(os.Stdout), w.sharesFileWith(os.Stderr)
	if toStdout && w.json {
		return usageError("-o " + w.output + " and --json would share standard output")
	}
	w.quiet = w.quiet || toStdout
	if toStderr && !toStdout {
		a.stderr = os.Stdout
	}
	return nil
}

// sharesFileWith reports whether the output goes where f does.
func (w *rewriter) sharesFileWith(f *os.File) bool {
	if w.output == "-" {
		return f == os.Stdout
	}
	target, targetErr := os.Stat(w.target.Path)
	info, err := f.Stat()
	if err != nil || targetErr != nil {
		return false
	}
	// Nothing is spoilt by sharing /dev/null.
	isDevice := info.Mode()&fs.ModeDevice != 0
	return os.SameFile(target, info) && (w.target.IsDescriptor || !info.Mode().IsRegular()) && !isDevice
}

// edit writes the new file to dst, which is nil in a dry run, and reports whether it differs.
type edit func(dst elfwrite.Destination) (changed bool, err error)

// inPlace reports whether the output is the input, by whatever name.
func (w *rewriter) inPlace(in input) bool {
	return w.output == "" || !w.target.IsDescriptor && w.target.Path == in.entry.Real[0]
}

// rewrite returns warnings for the user.
func (w *rewriter) rewrite(a *app, in input, change edit) ([]text, error) {
	if !w.inPlace(in) {
		return nil, w.writeCopy(a, in, change)
	}
	var dst elfwrite.Destination
	next := replace.NewLike(in.File, in.names[0])
	defer next.Discard()
	if !w.dryRun {
		dst = next
	}
	changed, err := change(dst)
	if err != nil || !changed {
		return nil, err
	}
	if err := replace.Sealed(in.File, in.names); err != nil {
		return nil, err
	}
	if w.dryRun {
		err = next.Rehearse(in.info, in.names)
	} else {
		err = next.Replace(in.info, in.names, !w.noSync)
	}
	if others := tree.Links(in.info) - len(in.names); others > 0 && err == nil {
		return []text{text(fmt.Sprintf("the old content stays under %s outside the paths given", count(others, "other hard link")))}, nil
	}
	return nil, err
}

func (w *rewriter) writeCopy(a *app, in input, change edit) error {
	if target, err := os.Stat(w.target.Path); err == nil && w.target.IsDescriptor && os.SameFile(target, in.info) {
		return fmt.Errorf("%s is open on this very file; leave out -o to replace it", w.output)
	}
	return w.writeOutput(a, in.info.Mode().Perm(), func(dst elfwrite.Destination) (bool, error) {
		_, err := change(dst)
		if why := reason.Of(err); why == reason.HasTable || why == reason.NoTable { // OUT is wanted all the same
			copier := splice.NewWriter(dst)
			copier.Copy(0, in.File, 0, uint64(in.info.Size()))
			return copier.Err() == nil, cmp.Or(copier.Err(), err)
		}
		return err == nil, err
	})
}

// writeOutput keeps what write made if that reports true, whatever its error.
func (w *rewriter) writeOutput(a *app, perm fs.FileMode, write edit) error {
	path := w.target.Path
	info, statErr := os.Stat(path)
	if statErr == nil && info.IsDir() {
		return about(w.output, syscall.EISDIR)
	}
	// A descriptor, a device or a pipe is written to, not renamed over.
	isStream := w.target.IsDescriptor || statErr == nil && !info.Mode().IsRegular()
	var dst elfwrite.Destination
	var publish func() error
	switch {
	case w.dryRun && isStream:
		publish = func() error { return nil }
	case w.dryRun:
		publish = func() error { return replace.CheckTarget(path) }
	case isStream:
		buffer := &splice.Buffer{}
		dst, publish = buffer, func() error { return w.stream(a, buffer.Bytes) }
	default:
		next := replace.New(path, perm)
		defer next.Discard()
		dst, publish = next, func() error { return next.Publish(path) }
	}
	keep, err := write(dst)
	if keep {
		return cmp.Or(about(w.output, publish()), err)
	}
	return err
}

func (w *rewriter) stream(a *app, b []byte) (err error) {
	var f *os.File
	switch descriptor := w.target.Descriptor; {
	case !w.target.IsDescriptor:
		f, err = os.OpenFile(w.target.Path, os.O_WRONLY, 0)
	case descriptor < 0:
		f, err = os.OpenFile(w.target.Path, os.O_WRONLY|os.O_APPEND, 0)
	case descriptor == stdoutDescriptor:
		_, err = a.out.Write(b)
		return err
	case descriptor == stderrDescriptor:
		_, err = os.Stderr.Write(b)
		return err
	default:
		// Opening the path anew would lose the descriptor's position, and fails for a socket.
		f = os.NewFile(uintptr(descriptor), w.output)
	}
	if err != nil {
		return tree.WithoutPath(err)
	}
	_, err = f.Write(b)
	return cmp.Or(tree.WithoutPath(err), f.Close())
}
