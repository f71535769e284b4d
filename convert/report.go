package convert

import (
	"github.com/sframegen/sframegen/internal/budget"
	"github.com/sframegen/sframegen/internal/generate"
	"github.com/sframegen/sframegen/internal/rows"
	"github.com/sframegen/sframegen/internal/source"
	"github.com/sframegen/sframegen/internal/source/compact"
	"github.com/sframegen/sframegen/sframe"
)

// Report says what a conversion did. For an archive the figures are sums over its members.
type Report struct {
	Kind    string // "linked", "object", "archive" or "mach-o"
	ABI     sframe.ABI
	Version sframe.Version

	Functions    int    // with CFI
	FDEs         int    // in the table
	CFIBytes     uint64 // of code that has CFI
	CoveredBytes uint64 // of those, with a row
	V3Bytes      uint64 // of those, what version 3 would cover
	StubBytes    uint64 // of PLT stubs without CFI that have a row

	CodeBytes        uint64 // of all code, with CFI or not; padding does not count
	CoveredCodeBytes uint64 // of those, with a row

	// Origins divides the bytes that have a row by the evidence for it: "cfi",
	// "compact-unwind", "plt", "go", "inferred", or "corrected" where an inferred row
	// replaces that of the CFI. It has no entry for an origin without any.
	Origins map[string]uint64

	Addr      uint64 // of the table
	TableSize int
	CFISize   uint64 // bytes that the CFI takes in the file
	FileSize  int64  // of the output

	Replaced  bool // the input had a table
	Unchanged bool // it had this very table, and the output equals it

	Skips    []Skip
	Warnings []string
	Members  int // of an archive that have a table
}

// Skip is a range of code without a row.
type Skip struct {
	Member     string // in an archive
	Section    string // in an object, where addresses count from its start
	Start, End uint64
	FuncStart  uint64
	Function   string // with Options.Names, if a symbol or section names it
	Reason     string // a stable name, such as [SkipCFARegister]
	Detail     string // for damaged CFI, the place and the cause
	InV3       bool   // version 3 can express it
}

func (c *Converter) newReport(f *source.File, result *generate.Result) *Report {
	described, _ := f.Described() // the table was made from it
	cfi := result.CFI()
	r := &Report{
		Kind: string(f.Kind), ABI: sframe.ABI(f.Arch.ABI), Version: c.options.Version,
		Functions: len(described.Funcs), FDEs: result.Table.NumFuncs(), CFISize: described.Size,
		CFIBytes: cfi.Bytes, CoveredBytes: cfi.Covered, V3Bytes: cfi.CoveredInV3, StubBytes: result.Origins[rows.PLT].Covered,
		CodeBytes: result.CodeBytes, CoveredCodeBytes: result.CoveredCodeBytes, Origins: result.CoveredByOrigin(),
		Warnings: result.Warnings,
	}
	if r.FDEs != 0 {
		r.TableSize = result.Table.Size()
	}
	if f.CallSitesOnly() {
		r.Warnings = append(r.Warnings, compact.CallSitesOnly)
	}
	names := budget.NewNames(f.FileSize)
	for _, s := range result.Skips {
		// Users know an object's addresses as offsets in a section.
		section, start := f.Locate(s.Start)
		base := s.Start - start
		skip := Skip{
			Section: names.Take(section), Start: start, End: s.End - base, FuncStart: s.FuncStart - base,
			Reason: s.Reason, Detail: s.Detail, InV3: s.InV3,
		}
		if c.options.Names {
			skip.Function = names.Take(f.Symbols().Name(s.Start))
		}
		r.Skips = append(r.Skips, skip)
	}
	return r
}

func (r *Report) addMember(name string, m *Report, names *budget.Names) {
	r.ABI = m.ABI
	r.Functions += m.Functions
	r.FDEs += m.FDEs
	r.CFIBytes += m.CFIBytes
	r.CoveredBytes += m.CoveredBytes
	r.V3Bytes += m.V3Bytes
	r.CoveredCodeBytes += m.CoveredCodeBytes
	for origin, covered := range m.Origins {
		r.Origins[origin] += covered
	}
	r.TableSize += m.TableSize
	r.CFISize += m.CFISize
	r.Replaced = r.Replaced || m.Replaced
	for _, skip := range m.Skips {
		skip.Member = names.Take(name)
		r.Skips = append(r.Skips, skip)
	}
	for _, warning := range m.Warnings {
		r.Warnings = append(r.Warnings, names.Take(name)+": "+warning)
	}
}
