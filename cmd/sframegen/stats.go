package main

import (
	"fmt"

	"github.com/spf13/pflag"

	"github.com/sframegen/sframegen/internal/check"
	"github.com/sframegen/sframegen/internal/generate"
	"github.com/sframegen/sframegen/internal/input"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/rows"
	"github.com/sframegen/sframegen/sframe"
)

func statsCommand() command {
	return command{
		name: "stats", args: "FILE...", summary: "show coverage and size",
		about: `Shows how much of the CFI and of all code a table covers, what it leaves out and why, the
widths of its rows, its size against the CFI's, and what --compact would save. For a file
without a table it shows what v2 and v3 would give. Several files get a total.`,
		examples: []example{{"stats /usr/bin/bash", "see what a table would cost"}, {"stats -r build/root", "sum up a tree"}},
		define: func(flags *pflag.FlagSet) runner {
			s := &measurer{}
			s.read.debugFileFlag(flags)
			s.read.archFlag(flags)
			s.define(flags, "with -r, show each file in full, and list files that are not ELF")
			return s.run
		},
	}
}

type measurer struct {
	batch
	total figures
	files int
}

func (m *measurer) run(a *app, args []string) error {
	if err := m.read.openDebugFile(); err != nil {
		return err
	}
	m.countsCode = true
	m.outcomes.otherwise = "measured"
	if err := m.batch.run(a, args, func(in openFile) (result, error) { return m.file(a, in) }); err != nil {
		return err
	}
	if m.files > 1 {
		a.printf("%sTotal of %s", when(m.isBulk() && !m.verbose, "\n"), count(m.files, "file"))
		m.total.print(a)
	}
	m.summarise(a, when(m.total.isProjection(), "files without a table count as if converted to v2"))
	return nil
}

type statsResult struct {
	outcome
	Kind         program.Kind `json:"kind"`
	Machine      string       `json:"machine"`
	CodeCoverage float64      `json:"code_coverage"`
	figures

	code        uint64 // without padding, and with the members that have no CFI
	measurer    *measurer
	isInPackage bool
}

// coverage is that of the file's own table, or else of the default format.
func (r *statsResult) coverage() check.Coverage {
	var total check.Coverage
	for _, t := range r.Tables {
		if !t.Generated || t.Format == sframe.V2.String() {
			total.Covered += t.Unpadded.CoveredCode
		}
	}
	total.Bytes = r.code
	return total
}

func (r *statsResult) print(a *app) {
	m := r.measurer
	m.files++
	m.total.add(&r.figures, string(r.File))
	if (m.isBulk() || r.isInPackage) && !m.verbose {
		t := &r.Tables[0]
		code := r.coverage()
		a.printf("%s %7s of code %7s of CFI %10s %s  %s%s\n", bar(code.Covered, code.Bytes), percent(code.Covered, code.Bytes),
			percent(t.Right, t.CFI), byteSize(t.TableSize), t.Format, r.File, when(t.Generated, " (no table yet)"))
		return
	}
	a.printf("%s: %s", r.File, r.Machine)
	r.figures.print(a)
}

func (m *measurer) file(a *app, in openFile) (result, error) {
	defer m.pool.Enter()()
	units, kind, err := m.units(in)
	if err != nil {
		return nil, err
	}
	r := &statsResult{outcome: outcome{Outcome: "measured"}, Kind: kind, Machine: units[0].Arch.Name, measurer: m, isInPackage: in.output != nil}
	for _, u := range units {
		f, err := m.measure(a, u)
		if err != nil && (u.Member == "" || reason.Of(err) == "") {
			return nil, u.Failed(err)
		}
		if err != nil {
			r.code += u.CodeBytes()
			continue
		}
		r.add(f, u.Member)
		r.code += f.Tables[0].Unpadded.CodeBytes
	}
	if len(r.Tables) == 0 {
		return nil, reason.Refuse(reason.NoCFI, "no member of the archive is an object with CFI")
	}
	r.CodeCoverage = shareOf(r.coverage()).CodeCoverage
	return r, nil
}

// measure describes the unit's own table, or else those that v2 and v3 would give.
func (m *measurer) measure(a *app, u input.Unit) (*figures, error) {
	versions := []sframe.Version{sframe.V2, sframe.V3}
	noRows := u.CheckDescribed()
	var own *program.Table
	switch {
	case u.HasTable():
		var err error
		own, err = u.Table()
		if err != nil {
			return nil, err
		}
		versions = []sframe.Version{own.Parts[0].Version()}
	case reason.Of(noRows) == reason.NoCFI && u.Inferable().Size() != 0:
		return nil, fmt.Errorf("%w, for %s of its %s of code", noRows, byteSize(u.Inferable().Size()), byteSize(u.CodeBytes()))
	case noRows != nil:
		return nil, noRows
	}
	code, err := check.MeasureCode(u.File)
	if err != nil {
		return nil, err
	}
	f := newFigures(code, u.CallSitesOnly())
	for _, version := range versions {
		table := own
		if own == nil {
			table, _, err = generate.InMemory(a.ctx, u.File, generate.Options{Version: version})
			if err != nil {
				return nil, err
			}
		}
		measured, err := check.MeasureTable(a.ctx, u.File, table)
		if err != nil {
			return nil, err
		}
		t := newTableFigures(measured, code, version, own == nil)
		isInferred := measured.Origins[rows.Inferred.String()] != 0
		compact := generate.Options{Version: version, Compact: true, Infer: isInferred}
		if (noRows == nil || isInferred) && compact.Check(u.Kind) == nil {
			smaller, _, err := generate.InMemory(a.ctx, u.File, compact)
			if err != nil {
				return nil, err
			}
			t.CompactSize = smaller.Size
			t.compactedSize = t.TableSize
		}
		f.Tables = append(f.Tables, t)
	}
	return f, nil
}
