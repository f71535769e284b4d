package main

import (
	"fmt"
	"slices"
	"sync"

	"github.com/spf13/pflag"

	"github.com/sframegen/sframegen/binfile"
	"github.com/sframegen/sframegen/convert"
	"github.com/sframegen/sframegen/internal/generate"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/sys/replace"
	"github.com/sframegen/sframegen/internal/sys/splice"
	"github.com/sframegen/sframegen/sframe"
)

func convertCommand() command {
	return command{
		name: "convert", args: "FILE...", summary: "add an SFrame table to programs, libraries, objects, packages and images",
		about: `Makes a table from each file's .eh_frame, .debug_frame and Go table and puts it into the file,
in place of any that it has. Without -o the file is replaced, wholly or not at all, and keeps
its owner, mode, modification time, attributes and hard links. Code that the format cannot
describe is left out and reported. A .deb, a wheel, a tar archive or an image is rewritten with
its programs converted, and its checksums and digests brought up to date.

v2 is for glibc, LLVM and binutils 2.45 or later. v3 is for the Linux unwinder and binutils
2.46 or later, and covers more. v1 is for binutils 2.40.`,
		examples: []example{
			{"convert -o ls.out /usr/bin/ls", "write a converted copy"},
			{"convert -r --format v3 --compact build/root", "convert a whole tree with the smallest tables"},
			{"convert zlib1g_1.2.13_amd64.deb", "convert a package without rebuilding it"},
			{"convert --infer --format v3 libx265.so.199", "cover hand-written assembly too"},
			{"convert --raw -o app.sframe --arch arm64 app.dylib", "write the bare table of a Mach-O file"},
		},
		define: func(flags *pflag.FlagSet) runner {
			c := &converter{options: convert.Options{Version: sframe.V2}}
			formatFlag(flags, &c.options.Version, "write v1, v2 or v3")
			flags.BoolVar(&c.options.Compact, "compact", false, "join and share rows for a smaller table; for linked files")
			flags.BoolVar(&c.options.Infer, "infer", false, "prove rows from the instructions where the CFI is missing or wrong; for linked x86-64 and AArch64 files")
			flags.BoolVar(&c.read.raw, "raw", false, "write the bare section to OUT instead of an ELF file")
			flags.BoolVar(&c.options.KeepExisting, "keep-existing", false, "skip files that have a table")
			flags.BoolVar(&c.options.MoveHeaders, "move-headers", false, "where there is no other room, move the program headers; perf may then lose a library's frames, and a program must not be stripped")
			coverageFlags(flags, &c.minCoverage, &c.minCodeCoverage)
			c.read.debugFileFlag(flags)
			c.read.archFlag(flags)
			c.define(flags, "list the uncovered ranges, and files that are not ELF")
			return c.run
		},
	}
}

type converter struct {
	rewriter
	options     convert.Options
	minCoverage minCoverage
	engine      *convert.Converter

	mu    sync.Mutex
	total struct {
		covered, cfi uint64
		v3Gain       uint64
		growth       int64
	}
}

func (c *converter) run(a *app, args []string) error {
	switch err := c.checkFlags(a, args); {
	case err != nil:
		return err
	case c.read.raw && c.target.Path == "":
		return usageError("--raw needs -o")
	case c.read.debugPath != "" && (len(args) != 1 || c.isBulk()):
		return usageError("--debug-file takes exactly one FILE, and no -r")
	}
	table := generate.Options{Version: c.options.Version, Compact: c.options.Compact}
	if err := table.Check(program.Linked); err != nil {
		return usageError(err.Error())
	}
	if err := c.read.openDebugFile(); err != nil {
		return err
	}
	c.options.Jobs = c.cores()
	c.options.Names = c.json || c.verbose
	c.options.DebugFile = c.read.DebugFile
	c.options.Arch = c.read.Arch
	c.engine = convert.New(c.options)
	c.countsCode = true
	c.outcomes.changed = "converted"
	c.outcomes.otherwise = "unchanged"
	if err := c.batch.run(a, args, func(in openFile) (result, error) { return c.file(a, in) }); err != nil {
		return err
	}
	figures := fmt.Sprintf("%s of CFI covered, %+d bytes", percent(c.total.covered, c.total.cfi), c.total.growth) +
		when(c.target.DryRun, " (dry run)") + v3Hint(c.total.v3Gain, c.code.Bytes)
	c.summarise(a, when(c.total.cfi != 0 || c.total.growth != 0, figures))
	return nil
}

func (c *converter) file(a *app, in openFile) (result, error) {
	write := c.convertFile
	if c.read.raw {
		write = c.writeBareTable
	}
	report, written, err := write(a, in)
	if report == nil {
		return nil, err
	}
	r := c.newResult(report, in)
	if err != nil {
		return r, err
	}
	r.Warnings = append(r.Warnings, c.warningsOf(written)...)
	r.Message = c.minCoverage.missedBy(report.CoveredBytes, report.CFIBytes)
	r.found = r.Message != ""
	c.mu.Lock()
	defer c.mu.Unlock()
	c.total.covered += r.CoveredBytes
	c.total.cfi += r.CFIBytes
	c.total.v3Gain += r.v3Gain()
	c.total.growth += r.SizeAfter - r.SizeBefore
	return r, nil
}

func (c *converter) convertFile(a *app, in openFile) (*convert.Report, *binfile.Written, error) {
	f, err := c.open(in)
	if err != nil {
		return nil, nil, err
	}
	return f.Convert(a.ctx, c.engine, c.targetFor(in))
}

func (c *converter) writeBareTable(a *app, in openFile) (*convert.Report, *binfile.Written, error) {
	output, err := replace.NewOutput(c.target.Path, c.target.Writer, c.target.DryRun)
	if err != nil {
		return nil, nil, err
	}
	if slices.ContainsFunc(in.names, output.Is) || output.CheckApartFrom(in.info) != nil {
		return nil, nil, usageError("--raw would overwrite the file with its table")
	}
	data, report, err := c.engine.Table(a.ctx, in.File, in.info.Size())
	if err != nil {
		return report, nil, err
	}
	defer output.Discard()
	w := splice.NewWriter(output.Start(0o666))
	w.Put(0, data)
	if err := w.Err(); err != nil {
		return nil, nil, err
	}
	if err := output.Finish(); err != nil {
		return nil, nil, err
	}
	return report, &binfile.Written{Size: report.FileSize}, nil
}
