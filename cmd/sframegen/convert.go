package main

import (
	"cmp"
	"fmt"
	"sync"

	"github.com/spf13/pflag"

	"github.com/sframegen/sframegen/convert"
	"github.com/sframegen/sframegen/elfwrite"
	"github.com/sframegen/sframegen/internal/check"
	"github.com/sframegen/sframegen/internal/elffile"
	"github.com/sframegen/sframegen/internal/parallel"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/splice"
	"github.com/sframegen/sframegen/internal/wire"
	"github.com/sframegen/sframegen/sframe"
)

func convertCommand() command {
	return command{
		name: "convert", args: "FILE...", minArgs: 1, summary: "add an SFrame table to programs, libraries, objects and archives",
		about: `Makes a table from each file's .eh_frame and .debug_frame and puts it into the file,
in place of any that it has. Without -o the file is replaced, wholly or not at all, and keeps
its owner, mode, modification time, attributes and hard links. Code that the format cannot
describe is left out and reported.

v2 is for glibc, LLVM and binutils 2.45 or later. v3 is for the Linux unwinder and binutils
2.46 or later, and covers more. v1 is for binutils 2.40.`,
		examples: []example{
			{"convert -o ls.out /usr/bin/ls", "write a converted copy"},
			{"convert -r --format v3 --compact build/root", "convert a whole tree with the smallest tables"},
			{"convert --raw -o app.sframe --arch arm64 app.dylib", "write the bare table of a Mach-O file"},
		},
		define: func(flags *pflag.FlagSet) runner {
			c := &converter{options: convert.Options{Version: sframe.V2}}
			formatFlag(flags, &c.options.Version, "write v1, v2 or v3")
			flags.BoolVar(&c.options.Compact, "compact", false, "join and share rows for a smaller table; for linked files")
			flags.BoolVar(&c.source.raw, "raw", false, "write the bare section to OUT instead of an ELF file")
			flags.BoolVar(&c.options.KeepExisting, "keep-existing", false, "skip files that have a table")
			flags.BoolVar(&c.options.MoveHeaders, "move-headers", false, "where there is no other room, move the program headers; perf may then lose a library's frames, and a program must not be stripped")
			coverageFlags(flags, &c.minCoverage, &c.minCodeCoverage)
			c.source.debugFileFlag(flags)
			c.source.archFlag(flags)
			c.define(flags, "list the uncovered ranges, and files that are not ELF")
			return c.run
		},
	}
}

type converter struct {
	rewriter
	options     convert.Options
	source      source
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
	case c.source.raw && c.output == "":
		return usageError("--raw needs -o")
	case c.source.debugPath != "" && (len(args) != 1 || c.Recursive):
		return usageError("--debug-file takes exactly one FILE, and no -r")
	case c.options.Compact && c.options.Version == sframe.V1:
		return usageError("--compact needs v2 or v3")
	}
	if err := c.source.openDebugFile(); err != nil {
		return err
	}
	c.options.Jobs, c.options.Names, c.options.DebugFile, c.options.Arch = c.cores(), c.json || c.verbose, c.source.debug, c.source.arch
	c.engine = convert.New(c.options)
	c.measureSkipped = c.source.skippedMeasurer(a, parallel.NewPool(c.cores()))
	if err := c.batch.run(a, args, func(in input) (result, error) { return c.file(a, in) }); err != nil {
		return err
	}
	c.summarise(a, when(c.total.cfi != 0, fmt.Sprintf("%s of CFI covered, %+d bytes%s%s",
		percent(c.total.covered, c.total.cfi), c.total.growth, when(c.dryRun, " (dry run)"), v3Hint(c.total.v3Gain, c.code.Bytes))))
	return nil
}

func (c *converter) file(a *app, in input) (result, error) {
	var report *convert.Report
	var warnings []text
	var err error
	if c.source.raw {
		report, err = c.bare(a, in)
	} else {
		warnings, err = c.rewrite(a, in, func(dst elfwrite.Destination) (changed bool, err error) {
			// Look first where there may be nothing to do, so that a second run writes nothing.
			if dst != nil && c.inPlace(in) && hasTable(in) {
				if report, err = c.engine.File(a.ctx, nil, in.File, in.info.Size()); err != nil || report.Unchanged {
					return false, err
				}
			}
			report, err = c.engine.File(a.ctx, dst, in.File, in.info.Size())
			return err == nil && !report.Unchanged, err
		})
	}
	if report == nil || err != nil && report.FDEs != 0 {
		return nil, err
	}
	r := c.newResult(report, in)
	if err != nil {
		return r, err
	}
	r.Warnings, r.Message = append(r.Warnings, warnings...), c.minCoverage.missedBy(report.CoveredBytes, report.CFIBytes)
	r.found = r.Message != ""
	c.mu.Lock()
	defer c.mu.Unlock()
	c.total.covered += r.CoveredBytes
	c.total.cfi += r.CFIBytes
	c.total.v3Gain += r.v3Gain()
	c.total.growth += r.SizeAfter - r.SizeBefore
	return r, nil
}

func hasTable(in input) bool {
	f, err := elffile.Open(in.File, in.info.Size())
	return err == nil && f.HasTable()
}

func (c *converter) bare(a *app, in input) (*convert.Report, error) {
	if c.inPlace(in) {
		return nil, usageError("--raw would overwrite the file with its table")
	}
	data, report, err := c.engine.Table(a.ctx, in.File, in.info.Size())
	if err != nil {
		return report, err
	}
	return report, c.writeOutput(a, 0o666, func(dst elfwrite.Destination) (bool, error) {
		w := splice.NewWriter(dst)
		w.Put(0, data)
		return w.Err() == nil, w.Err()
	})
}

type convertResult struct {
	outcome
	Kind    string `json:"kind"`
	Machine string `json:"machine"`
	Format  string `json:"format"`
	codeShare
	Functions     int         `json:"functions"`
	FDEs          int         `json:"fdes"`
	Coverage      float64     `json:"coverage"`
	CFIBytes      uint64      `json:"cfi_bytes"`
	CoveredBytes  uint64      `json:"covered_bytes"`
	V3Bytes       uint64      `json:"v3_covered_bytes"`
	StubBytes     uint64      `json:"stub_bytes"`
	Address       address     `json:"address"`
	TableSize     int         `json:"table_size"`
	CFISize       uint64      `json:"cfi_size"`
	SizeBefore    int64       `json:"size_before"`
	SizeAfter     int64       `json:"size_after"`
	Replaced      bool        `json:"replaced"`
	DryRun        bool        `json:"dry_run,omitempty"`
	Members       int         `json:"members,omitempty"`
	Linker        string      `json:"linker,omitempty"`
	CallSitesOnly bool        `json:"call_sites_only,omitempty"`
	Uncovered     []uncovered `json:"uncovered"`

	verbose, raw bool
}

type uncovered struct {
	span
	Reason string `json:"reason"`
	Detail text   `json:"detail,omitempty"`
	InV3   bool   `json:"in_v3"`
}

func (c *converter) newResult(report *convert.Report, in input) *convertResult {
	r := &convertResult{
		outcome: outcome{Outcome: cmp.Or(when(report.Unchanged, "unchanged"), "converted"), Warnings: texts(report.Warnings)},
		Kind:    report.Kind, Machine: report.ABI.String(), Format: report.Version.String(),
		codeShare: shareOf(check.Coverage{Bytes: report.CodeBytes, Covered: report.CoveredCodeBytes}),
		Functions: report.Functions, FDEs: report.FDEs, Coverage: ratio(report.CoveredBytes, report.CFIBytes),
		CFIBytes: report.CFIBytes, CoveredBytes: report.CoveredBytes, V3Bytes: report.V3Bytes, StubBytes: report.StubBytes,
		Address: address(report.Addr), TableSize: report.TableSize, CFISize: report.CFISize,
		SizeBefore: in.info.Size(), SizeAfter: cmp.Or(report.FileSize, in.info.Size()), Replaced: report.Replaced && !report.Unchanged,
		DryRun: c.dryRun, Members: report.Members, CallSitesOnly: report.Kind == string(program.MachO),
		Uncovered: make([]uncovered, len(report.Skips)), verbose: c.verbose, raw: c.source.raw,
	}
	if kind := program.Kind(report.Kind); kind == program.Object || kind == program.Archive {
		r.Linker = wire.ForVersion(uint8(report.Version)).Linker
	}
	for i, s := range report.Skips {
		r.Uncovered[i] = uncovered{span{text(s.Member), text(s.Section), text(s.Function), address(s.Start), address(s.End)}, s.Reason, text(s.Detail), s.InV3}
	}
	return r
}

// v3Gain returns the bytes at which v3 would let a walk go on. Outermost frames
// do not count: every program has one, and the walk ends there either way.
func (r *convertResult) v3Gain() (n uint64) {
	for _, u := range r.Uncovered {
		if u.InV3 && u.Reason != reason.Outermost {
			n += uint64(u.End - u.Start)
		}
	}
	return n
}

// v3Hint mentions v3 where it would add at least a hundredth of the code.
func v3Hint(gain, code uint64) string {
	return when(gain != 0 && gain*100 >= code, "; v3 would cover "+count(gain, "byte")+" more")
}

func (r *convertResult) print(a *app) {
	if r.Outcome != outcomeError {
		a.printf("%s: %s, %s%s, %s table of %s", r.File, r.beside(r.CoveredBytes, r.CFIBytes), when(r.Members != 0, count(r.Members, "member")+", "),
			count(r.Functions, "function"), r.Format, byteSize(r.TableSize))
		a.printf("%s\n", when(r.raw, " for address "+r.Address.String())+
			when(r.Outcome == "unchanged", " (unchanged)")+when(r.Replaced, " (replaces the old one)")+when(r.DryRun, " (dry run)")+
			v3Hint(r.v3Gain(), r.CodeBytes)+
			when(r.Linker != "", "; link with "+r.Linker+" (lld merges no version)")+when(r.found, "; "+r.Message.String()))
	}
	for _, u := range r.Uncovered {
		if r.verbose {
			a.printf("  uncovered %s: %s%s%s\n", u.span, u.Reason, when(u.Detail != "", ": "+u.Detail.String()), when(u.InV3, " (v3 covers it)"))
		}
	}
}
