package main

import (
	"slices"

	"github.com/spf13/pflag"

	"github.com/sframegen/sframegen/convert"
	"github.com/sframegen/sframegen/internal/check"
	"github.com/sframegen/sframegen/internal/parallel"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/sframe"
)

func statsCommand() command {
	return command{
		name: "stats", args: "FILE...", minArgs: 1, summary: "show coverage and size",
		about: `Shows how much of the CFI and of all code a table covers, what it leaves out and why, the
widths of its rows, its size against the CFI's, and what --compact would save. For a file
without a table it shows what v2 and v3 would give. Several files get a total.`,
		examples: []example{{"stats /usr/bin/bash", "see what a table would cost"}, {"stats -r build/root", "sum up a tree"}},
		define: func(flags *pflag.FlagSet) runner {
			s := &measurer{}
			s.source.debugFileFlag(flags)
			s.source.archFlag(flags)
			s.define(flags, "with -r, show each file in full, and list files that are not ELF")
			return s.run
		},
	}
}

type measurer struct {
	batch
	source source
	pool   *parallel.Pool
	total  figures
	files  int
}

func (m *measurer) run(a *app, args []string) error {
	if err := m.source.openDebugFile(); err != nil {
		return err
	}
	m.pool = parallel.NewPool(m.cores())
	if err := m.batch.run(a, args, func(in input) (result, error) { return m.file(a, in) }); err != nil {
		return err
	}
	if m.files > 1 {
		a.printf("%sTotal of %s", when(m.Recursive && !m.verbose, "\n"), count(m.files, "file"))
		m.total.print(a)
	}
	m.summarise(a, "")
	return nil
}

type statsResult struct {
	outcome
	Kind    program.Kind `json:"kind"`
	Machine string       `json:"machine"`
	figures

	measurer *measurer
}

func (r *statsResult) print(a *app) {
	m := r.measurer
	m.files++
	if m.total.add(&r.figures, string(r.File)); m.Recursive && !m.verbose {
		t := &r.Tables[0]
		a.printf("%s %7s %10s %s  %s%s\n", bar(t.Right, t.CFI), percent(t.Right, t.CFI), byteSize(t.TableSize), t.Format, r.File, when(t.Generated, " (no table yet)"))
		return
	}
	a.printf("%s: %s", r.File, r.Machine)
	r.figures.print(a)
}

func (m *measurer) file(a *app, in input) (result, error) {
	defer m.pool.Enter()()
	units, kind, err := m.source.units(in.File, in.info.Size())
	if err != nil {
		return nil, err
	}
	r := &statsResult{outcome: outcome{Outcome: "measured"}, Kind: kind, Machine: units[0].Arch.Name, measurer: m}
	for _, u := range units {
		f, err := m.measure(a, u)
		if err != nil && (u.member == "" || reason.Of(err) == "") {
			return nil, u.failed(err)
		}
		if err == nil {
			r.add(f, u.member)
		}
	}
	if len(r.Tables) == 0 {
		return nil, reason.Refuse(reason.NoCFI, "no member of the archive is an object with CFI")
	}
	return r, nil
}

func (m *measurer) measure(a *app, u unit) (*figures, error) {
	versions := []sframe.Version{sframe.V2, sframe.V3}
	var own *program.Table
	_, cfiErr := u.CFI()
	if u.HasTable() {
		var err error
		if own, err = u.Table(); err != nil {
			return nil, err
		}
		versions = []sframe.Version{own.Parts[0].Version()}
	} else if cfiErr != nil {
		return nil, cfiErr
	}
	code, err := check.MeasureCode(u.Program)
	if err != nil {
		return nil, err
	}
	f := newFigures(code, u.Kind == program.MachO)
	// Beside other files, one core each is all that -j allows.
	jobs := m.cores()
	if m.Recursive {
		jobs = 1
	}
	for _, version := range versions {
		table, options := own, convert.Options{Version: version, Jobs: jobs}
		if own == nil {
			if table, err = m.source.generate(a, u, options); err != nil {
				return nil, err
			}
		}
		measured, err := check.MeasureTable(a.ctx, u.Program, table, check.Options{Pool: m.pool, Bare: true})
		if err != nil {
			return nil, err
		}
		t := newTableFigures(measured, code, version, own == nil)
		if options.Compact = true; u.Kind != program.Object && version != sframe.V1 && cfiErr == nil {
			if table, err = m.source.generate(a, u, options); err != nil {
				return nil, err
			}
			t.CompactSize, t.compactedSize = table.Size, t.TableSize
		}
		f.Tables = append(f.Tables, t)
	}
	return f, nil
}

// figures describe a file, or the sum of several.
type figures struct {
	Functions     int            `json:"functions"`
	CodeBytes     uint64         `json:"code_bytes"`
	PaddingBytes  uint64         `json:"padding_bytes"`
	CFISize       uint64         `json:"cfi_size"`
	CFISource     string         `json:"cfi_source"`
	WithoutCFI    loss           `json:"without_cfi"`
	CallSitesOnly bool           `json:"call_sites_only,omitempty"`
	Tables        []tableFigures `json:"tables"`
}

type tableFigures struct {
	Format       string  `json:"format"`
	Generated    bool    `json:"generated"`
	Coverage     float64 `json:"coverage"`
	CodeCoverage float64 `json:"code_coverage"`
	judged
	CoveredCode  uint64 `json:"covered_code_bytes"`
	TableSize    int    `json:"table_size"`
	CompactSize  int    `json:"compact_size,omitempty"`
	FDEs         uint64 `json:"fdes"`
	Rows         uint64 `json:"rows"`
	OffsetWidths widths `json:"offset_widths"`
	WordWidths   widths `json:"word_widths"`
	Uncovered    losses `json:"uncovered"`

	// Of the files that this sum is over.
	code, cfiSize uint64
	compactedSize int
}

func newFigures(code *check.Code, callSitesOnly bool) *figures {
	return &figures{
		Functions: code.Functions, CodeBytes: code.Bytes, PaddingBytes: code.Padding, CFISize: code.CFISize,
		CFISource: code.CFISource, WithoutCFI: loss(code.WithoutCFI), CallSitesOnly: callSitesOnly,
	}
}

func newTableFigures(m *check.Figures, code *check.Code, version sframe.Version, generated bool) tableFigures {
	return tableFigures{
		Format: version.String(), Generated: generated, judged: judged(m.Bytes), CoveredCode: m.CoveredCode,
		TableSize: m.Size, FDEs: m.FDEs, Rows: m.Rows, OffsetWidths: m.Offsets, WordWidths: m.Words, Uncovered: m.Losses,
		code: code.Bytes, cfiSize: code.CFISize,
	}
}

// add sums other into f. Its functions are named with where they are from.
func (f *figures) add(other *figures, from string) {
	if f.CFISource != "" && f.CFISource != other.CFISource {
		f.CFISource = "CFI"
	} else {
		f.CFISource = other.CFISource
	}
	f.Functions, f.CodeBytes, f.PaddingBytes = f.Functions+other.Functions, f.CodeBytes+other.CodeBytes, f.PaddingBytes+other.PaddingBytes
	f.CFISize, f.CallSitesOnly, f.WithoutCFI.Reason = f.CFISize+other.CFISize, f.CallSitesOnly || other.CallSitesOnly, other.WithoutCFI.Reason
	(*check.Loss)(&f.WithoutCFI).Add(located(check.Loss(other.WithoutCFI), from))
	for _, t := range other.Tables {
		i := slices.IndexFunc(f.Tables, func(have tableFigures) bool { return have.Format == t.Format && have.Generated == t.Generated })
		if i < 0 {
			i, f.Tables = len(f.Tables), append(f.Tables, tableFigures{Format: t.Format, Generated: t.Generated})
		}
		f.Tables[i].add(&t, from)
	}
}

func (t *tableFigures) add(other *tableFigures, from string) {
	(*check.Bytes)(&t.judged).Add(check.Bytes(other.judged))
	t.CoveredCode, t.code, t.cfiSize = t.CoveredCode+other.CoveredCode, t.code+other.code, t.cfiSize+other.cfiSize
	t.TableSize, t.CompactSize, t.compactedSize = t.TableSize+other.TableSize, t.CompactSize+other.CompactSize, t.compactedSize+other.compactedSize
	t.FDEs, t.Rows = t.FDEs+other.FDEs, t.Rows+other.Rows
	t.Coverage, t.CodeCoverage = ratio(t.Right, t.CFI), ratio(t.CoveredCode, t.code)
	for i := range t.OffsetWidths {
		t.OffsetWidths[i] += other.OffsetWidths[i]
		t.WordWidths[i] += other.WordWidths[i]
	}
	for _, l := range other.Uncovered {
		t.Uncovered = append(t.Uncovered, located(l, from))
	}
	t.Uncovered = check.MergeLosses(t.Uncovered...)
}

func located(l check.Loss, from string) check.Loss {
	l.Largest = slices.Clone(l.Largest)
	for i := range l.Largest {
		l.Largest[i].Function = when(from != "", from+": ") + l.Largest[i].Function
	}
	return l
}
