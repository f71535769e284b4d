package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/sframegen/sframegen/binfile"
	"github.com/sframegen/sframegen/internal/check"
	"github.com/sframegen/sframegen/internal/format/ar"
	"github.com/sframegen/sframegen/internal/format/elffile"
	"github.com/sframegen/sframegen/internal/input"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/sys/parallel"
	"github.com/sframegen/sframegen/internal/sys/tree"
)

// convert, remove, verify and stats all take many files. A batch finds them, works on
// several at once, and reports on each in a fixed order. A refusal is trouble for a
// file that the user has named, and routine for one that was found in a tree.

// Outcomes of a file. Each command adds its own.
const (
	outcomeSkipped = "skipped"
	outcomeError   = "error"
	outcomePassed  = "passed"
	outcomeFailed  = "failed"
)

// outcome starts every file's result.
type outcome struct {
	File     text   `json:"file"`
	Outcome  string `json:"outcome"`
	Reason   string `json:"reason,omitempty"`
	Message  text   `json:"message,omitempty"`
	Warnings []text `json:"warnings,omitempty"`

	found bool // a check found something
}

func (o *outcome) head() *outcome { return o }

// result is what a command has to say about one file.
type result interface {
	head() *outcome
	// print is called in the order of the files, unless the output is JSON.
	print(a *app)
}

// print has nothing to add for a file that gave only an error.
func (o *outcome) print(*app) {}

// batch runs a command over files and trees.
type batch struct {
	tree.Options
	jobs                          int
	objects, json, quiet, verbose bool

	read            readFlags
	pool            *parallel.Pool // for the work that the command line does itself
	countsCode      bool           // also that of the programs which the command passes over
	minCodeCoverage minCoverage

	code    check.Coverage // of all files
	counts  map[string]int // by outcome
	reasons map[string]int // of skipped files
}

func (b *batch) define(flags *pflag.FlagSet, verbose string) {
	flags.BoolVarP(&b.Recursive, "recursive", "r", false, "go through directories, and skip files in them that are not for us")
	flags.StringArrayVar(&b.Exclude, "exclude", nil, "with -r, leave out names or paths that match `GLOB`; may be repeated")
	flags.BoolVar(&b.objects, "objects", false, "with -r, also take objects and archives")
	flags.IntVarP(&b.jobs, "jobs", "j", 0, "use at most `N` cores, for files and functions together (default all)")
	jsonFlag(flags, &b.json, "a file")
	flags.BoolVarP(&b.quiet, "quiet", "q", false, "print only errors, warnings and failed checks")
	flags.BoolVarP(&b.verbose, "verbose", "v", false, verbose)
}

// cores returns the -j in force.
func (b *batch) cores() int { return cmp.Or(max(b.jobs, 0), runtime.GOMAXPROCS(0)) }

// openFile is a file of a batch.
type openFile struct {
	*os.File
	info  fs.FileInfo
	entry *tree.File
	names []string // its hard links among the paths given
}

// run hands each file to work, which may return a result as well as an error.
func (b *batch) run(a *app, paths []string, work func(in openFile) (result, error)) error {
	if b.jobs < 0 {
		return usageError("-j must not be negative")
	}
	if b.jobs != 0 && b.jobs < runtime.GOMAXPROCS(0) {
		runtime.GOMAXPROCS(b.jobs) // holds the garbage collector to it too
	}
	b.pool = parallel.NewPool(b.cores())
	files, err := tree.Collect(paths, b.Options)
	if err != nil {
		return usageError("--exclude: " + err.Error())
	}
	b.counts = map[string]int{}
	b.reasons = map[string]int{}
	bar := newProgress(a, files, b.Recursive && !b.quiet)
	parallel.InOrder(b.cores(), len(files), func(i int) result {
		defer bar.advance(files[i].Size)
		return b.one(a, files[i], work)
	}, func(r result) {
		b.countCode(r)
		if b.tally(a, r.head()) {
			bar.around(func() { b.report(a, r) })
		}
	})
	bar.finish()
	return nil
}

func (b *batch) one(a *app, file *tree.File, work func(in openFile) (result, error)) result {
	// Another converter may be at work on the same file. It will be done soon.
	const maxAttempts = 5
	r, err := b.attempt(a, file, work)
	for n := 1; n < maxAttempts && errors.Is(err, binfile.ErrChanged); n++ {
		r, err = b.attempt(a, file, work)
	}
	if r == nil {
		r = &outcome{}
	}
	o := r.head()
	o.File = text(file.Path)
	if err != nil {
		o.Outcome = outcomeError
		o.Reason = reason.Of(err)
		o.Message = text(inFlagTerms(err))
		// A file that already is as the user wants it is no trouble, even if named.
		if o.Reason != "" && !file.Named || o.Reason == reason.HasTable || o.Reason == reason.NoTable {
			o.Outcome = outcomeSkipped
		}
	}
	return r
}

func (b *batch) attempt(a *app, file *tree.File, work func(in openFile) (result, error)) (result, error) {
	f, info, names, err := file.Open()
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if !file.Named && !b.objects && isObjectOrArchive(f, info.Size()) {
		return nil, reason.Refuse(reason.Object, "an object or archive: a linker merges only its own SFrame version, so these need --objects")
	}
	in := openFile{f, info, file, names}
	r, err := work(in)
	if r == nil && b.wantsCodeOf(err) {
		if code, isProgram := b.codeAsIs(a, in); isProgram {
			r = &skippedProgram{codeShare: shareOf(code)}
		}
	}
	return r, err
}

// open hands a file to package binfile.
func (b *batch) open(in openFile) (*binfile.File, error) {
	return binfile.NewFile(in.File, &binfile.Options{DebugFile: b.read.DebugFile})
}

// units looks into a file. The caller has entered the pool.
func (b *batch) units(in openFile) ([]input.Unit, program.Kind, error) {
	return input.Open(in.File, in.info.Size(), b.pool, b.read.Options)
}

func isObjectOrArchive(f *os.File, size int64) bool {
	file, _ := elffile.Open(f, size)
	return file != nil && file.IsObject() || file == nil && ar.Is(f)
}

// tally counts a file, and reports whether it is worth a word.
func (b *batch) tally(a *app, o *outcome) bool {
	b.counts[o.Outcome]++
	if o.found {
		a.found()
	}
	if o.Outcome != outcomeSkipped {
		return true
	}
	b.reasons[o.Reason]++
	return b.json || o.found || !b.quiet && (o.Reason != reason.NotELF || b.verbose)
}

func (b *batch) report(a *app, r result) {
	o := r.head()
	switch {
	case b.json:
		writeJSON(a.out, r)
	case o.Outcome == outcomeSkipped:
		a.printf("%s: skipped (%s): %s\n", o.File, o.Reason, o.Message)
	case !b.quiet || o.found:
		r.print(a)
	}
	if o.Outcome == outcomeError {
		a.trouble("%s: %s", string(o.File), string(o.Message))
	}
	for _, warning := range o.Warnings {
		if !b.json {
			a.note("%s: warning: %s", string(o.File), string(warning))
		}
	}
}

// summarise closes a run over trees. With JSON it goes to standard error.
func (b *batch) summarise(a *app, figures string) {
	if !b.Recursive || b.quiet {
		return
	}
	list := func(counts map[string]int) (parts []string, total int) {
		for _, name := range slices.Sorted(maps.Keys(counts)) {
			parts = append(parts, fmt.Sprintf("%d %s", counts[name], name))
			total += counts[name]
		}
		return parts, total
	}
	outcomes, total := list(b.counts)
	reasons, _ := list(b.reasons)
	line := count(total, "file") + when(total != 0, ": ") + strings.Join(outcomes, ", ")
	if len(reasons) != 0 {
		line += "; skipped for: " + strings.Join(reasons, ", ")
	}
	if b.code.Bytes != 0 {
		line += "; " + percent(b.code.Covered, b.code.Bytes) + " of code covered"
	}
	if figures != "" {
		line += "; " + figures
	}
	if b.json {
		a.note("%s", line)
	} else {
		a.printf("%s\n", line)
	}
}
