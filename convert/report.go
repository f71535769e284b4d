package convert

import (
	"github.com/sframegen/sframegen/internal/budget"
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
	Reason     string // a stable name, such as "cfa-register"
	Detail     string // for damaged CFI, the place and the cause
	InV3       bool   // version 3 can express it
}

func (r *Report) addMember(name string, m *Report, names *budget.Names) {
	r.ABI = m.ABI
	r.Functions += m.Functions
	r.FDEs += m.FDEs
	r.CFIBytes += m.CFIBytes
	r.CoveredBytes += m.CoveredBytes
	r.V3Bytes += m.V3Bytes
	r.CoveredCodeBytes += m.CoveredCodeBytes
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
