package main

import (
	"cmp"
	"fmt"

	"github.com/sframegen/sframegen/convert"
	"github.com/sframegen/sframegen/internal/check"
	"github.com/sframegen/sframegen/internal/format/wire"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/rows"
)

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
	Origins       origins     `json:"origins"`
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

func (c *converter) newResult(report *convert.Report, in openFile) *convertResult {
	r := &convertResult{
		outcome: outcome{Outcome: cmp.Or(when(report.Unchanged, "unchanged"), "converted"), Warnings: texts(report.Warnings)},
		Kind:    report.Kind, Machine: report.ABI.String(), Format: report.Version.String(),
		codeShare: shareOf(check.Coverage{Bytes: report.CodeBytes, Covered: report.CoveredCodeBytes}),
		Functions: report.Functions, FDEs: report.FDEs, Coverage: ratio(report.CoveredBytes, report.CFIBytes),
		CFIBytes: report.CFIBytes, CoveredBytes: report.CoveredBytes, V3Bytes: report.V3Bytes, StubBytes: report.StubBytes, Origins: report.Origins,
		Address: address(report.Addr), TableSize: report.TableSize, CFISize: report.CFISize,
		SizeBefore: in.info.Size(), SizeAfter: cmp.Or(report.FileSize, in.info.Size()), Replaced: report.Replaced && !report.Unchanged,
		DryRun: c.target.DryRun, Members: report.Members, CallSitesOnly: report.Kind == string(program.MachO),
		Uncovered: make([]uncovered, len(report.Skips)), verbose: c.verbose, raw: c.read.raw,
	}
	if kind := program.Kind(report.Kind); kind == program.Object || kind == program.Archive {
		r.Linker = wire.ForVersion(uint8(report.Version)).Linker
	}
	for i, s := range report.Skips {
		r.Uncovered[i] = uncovered{span{text(s.Member), text(s.Section), symbolName(s.Function), address(s.Start), address(s.End)}, s.Reason, text(s.Detail), s.InV3}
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
		a.printf("%s: %s\n", r.File, r.summary())
	}
	if !r.verbose {
		return
	}
	if len(r.Origins) != 0 {
		a.printf("  rows from %s\n", r.Origins)
	}
	for _, u := range r.Uncovered {
		a.printf("  uncovered %s: %s%s%s\n", u.span, u.Reason, when(u.Detail != "", ": "+u.Detail.String()), when(u.InV3, " (v3 covers it)"))
	}
}

func (r *convertResult) summary() string {
	line := r.beside(r.CoveredBytes, r.CFIBytes) + ", "
	inferred := r.Origins[rows.Inferred.String()] + r.Origins[rows.Corrected.String()]
	line += when(inferred != 0, count(inferred, "byte")+" inferred, ")
	line += when(r.Members != 0, count(r.Members, "member")+", ")
	line += fmt.Sprintf("%s, %s table of %s", count(r.Functions, "function"), r.Format, byteSize(r.TableSize))
	line += when(r.raw, " for address "+r.Address.String())
	line += when(r.Outcome == "unchanged", " (unchanged)")
	line += when(r.Replaced, " (replaces the old one)")
	line += when(r.DryRun, " (dry run)")
	line += v3Hint(r.v3Gain(), r.CodeBytes)
	line += when(r.Linker != "", "; link with "+r.Linker+" (lld merges no version)")
	return line + when(r.found, "; "+r.Message.String())
}
