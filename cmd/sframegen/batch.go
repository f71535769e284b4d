package main

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"os"
	"runtime"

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

	found   bool // a check found something
	isNamed bool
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
	jobs                                    int
	objects, packages, json, quiet, verbose bool
	filesFrom                               string

	rewriter *rewriter // nil if the command changes no file
	// outcomes are those of a package in which the command has changed an entry, and of any other.
	outcomes struct{ changed, otherwise string }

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
	flags.BoolVar(&b.packages, "packages", false, "with -r, also look into packages, tar archives and images")
	flags.StringVar(&b.filesFrom, "files-from", "", "also take the files named in `LIST` (- is standard input), which end in NULs or line ends")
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
	info   fs.FileInfo
	entry  *tree.File
	names  []string      // its hard links among the paths given
	output *bytes.Buffer // takes the new content of a file from a package, and is otherwise nil
}

// work is what a command does to one file. It may return a result as well as an error.
type work func(in openFile) (result, error)

// isBulk reports whether the user has not typed each file's name.
func (b *batch) isBulk() bool { return b.Recursive || b.filesFrom != "" }

// paths returns the arguments, and the names in any list.
func (b *batch) paths(a *app, args []string) ([]string, error) {
	if b.filesFrom == "" && len(args) == 0 {
		return nil, usageError("expected FILE...")
	}
	if b.filesFrom == "" {
		return args, nil
	}
	listed, err := readFileList(a, b.filesFrom)
	return append(args, listed...), about(b.filesFrom, err)
}

// run hands each file to work.
func (b *batch) run(a *app, args []string, work work) error {
	paths, err := b.paths(a, args)
	if err != nil {
		return err
	}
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
	bar := newProgress(a, files, b.isBulk() && !b.quiet)
	parallel.InOrder(b.cores(), len(files), func(i int) result {
		defer bar.advance(files[i].Size)
		return b.one(a, files[i], work)
	}, func(r result) {
		if p, isPackage := r.(*packageResult); isPackage {
			bar.around(func() { b.reportEntries(a, p) })
		} else {
			b.countCode(r)
		}
		b.tally(a, r.head())
		if b.isWorthAWord(r.head()) {
			bar.around(func() { b.report(a, r) })
		}
	})
	bar.finish()
	return nil
}

func (b *batch) one(a *app, file *tree.File, work work) result {
	// Another converter may be at work on the same file. It will be done soon.
	const maxAttempts = 5
	r, err := b.attempt(a, file, work)
	for n := 1; n < maxAttempts && errors.Is(err, binfile.ErrChanged); n++ {
		r, err = b.attempt(a, file, work)
	}
	return concluded(r, err, file)
}

// concluded returns the result of a file, with its name and what its error means.
func concluded(r result, err error, file *tree.File) result {
	if r == nil {
		r = &outcome{}
	}
	o := r.head()
	o.File = text(file.Path)
	o.isNamed = file.Named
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

func (b *batch) attempt(a *app, file *tree.File, work work) (result, error) {
	if file.IsImage {
		return b.imageLayout(a, file, work)
	}
	f, info, names, err := file.Open()
	if err != nil {
		return nil, err
	}
	defer f.Close()
	in := openFile{File: f, info: info, entry: file, names: names}
	if b.isPackage(in) {
		return b.packedFile(a, in, work)
	}
	return b.workOnFile(a, in, work)
}

func (b *batch) workOnFile(a *app, in openFile, work work) (result, error) {
	if !in.entry.Named && !b.objects && isObjectOrArchive(in.File, in.info.Size()) {
		return nil, reason.Refuse(reason.Object, "an object or archive: a linker merges only its own SFrame version, so these need --objects")
	}
	r, err := work(in)
	if r == nil && b.wantsCodeOf(in, err) {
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
