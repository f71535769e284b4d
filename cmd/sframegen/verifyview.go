package main

import (
	"fmt"

	"github.com/sframegen/sframegen/binfile"
	"github.com/sframegen/sframegen/internal/check"
	"github.com/sframegen/sframegen/internal/input"
)

// judged is the JSON form of check.Bytes.
type judged struct {
	CFI           uint64 `json:"cfi_bytes"`
	Right         uint64 `json:"right_bytes"`
	Wrong         uint64 `json:"wrong_bytes"`
	Missing       uint64 `json:"missing_bytes"`
	Inexpressible uint64 `json:"inexpressible_bytes"`
	Unjudged      uint64 `json:"unjudged_bytes"`
}

func describeBytes(b check.Bytes) string {
	return fmt.Sprintf("%s right, %d wrong, %d missing, %d inexpressible, %d without CFI to judge by",
		count(b.Right, "byte"), b.Wrong, b.Missing, b.Inexpressible, b.Unjudged)
}

type verifyResult struct {
	outcome
	Kind    string `json:"kind"`
	Machine string `json:"machine"`
	Format  string `json:"format,omitempty"`
	codeShare
	Coverage float64 `json:"coverage"`
	judged
	Corrected  uint64       `json:"corrected_bytes,omitempty"`
	Waived     uint64       `json:"waived_bytes,omitempty"`
	Faults     []text       `json:"faults"`
	Findings   []finding    `json:"findings"`
	Omitted    int          `json:"omitted,omitempty"`
	CrossCheck *crossResult `json:"cross_check,omitempty"`
	Audit      *auditResult `json:"audit,omitempty"`

	verbose bool
}

type finding struct {
	Kind string `json:"kind"`
	span
	Reason string `json:"reason,omitempty"`
	Waived bool   `json:"waived,omitempty"`
	CFI    *rules `json:"cfi,omitempty"`
	Table  *rules `json:"table,omitempty"`
}

type crossResult struct {
	Judged     int        `json:"judged_functions"`
	Sampled    int        `json:"sampled_functions"`
	Unjudged   int        `json:"unjudged_functions"`
	Mismatches []mismatch `json:"mismatches"`
}

type mismatch struct {
	span
	Differs string `json:"differs"`
	Waived  bool   `json:"waived,omitempty"`
	Table   *rules `json:"table,omitempty"`
}

func newVerifyResult(v *binfile.Verdict, verbose bool) *verifyResult {
	r := &verifyResult{
		outcome: outcome{Warnings: texts(v.Warnings)},
		Kind:    v.Kind, Machine: v.ABI.String(), Format: when(v.Version != 0, v.Version.String()),
		codeShare: shareOf(check.Coverage{Bytes: v.CodeBytes, Covered: v.CoveredCodeBytes}),
		Coverage:  ratio(v.RightBytes+v.CorrectedBytes, v.CFIBytes),
		judged:    judged{v.CFIBytes, v.RightBytes, v.WrongBytes, v.MissingBytes, v.InexpressibleBytes, v.UnjudgedBytes},
		Corrected: v.CorrectedBytes, Waived: v.WaivedBytes, Faults: texts(v.Faults), Findings: []finding{}, Omitted: v.Omitted, verbose: verbose,
	}
	place := func(f binfile.Finding) span {
		return spanOf(input.Place{Member: f.Member, Section: f.Section, Function: f.Function, Start: f.Start, End: f.End})
	}
	for _, f := range v.Findings {
		r.Findings = append(r.Findings, finding{f.Kind, place(f), f.Reason, f.Waived, verdictRules(v.ABI, f.CFI), verdictRules(v.ABI, f.Table)})
	}
	if c := v.CrossCheck; c != nil {
		r.CrossCheck = &crossResult{c.Judged, c.Sampled, c.Unjudged, []mismatch{}}
		for _, f := range c.Disputed {
			r.CrossCheck.Mismatches = append(r.CrossCheck.Mismatches, mismatch{place(f), f.Reason, f.Waived, verdictRules(v.ABI, f.Table)})
		}
	}
	return r
}

func (r *verifyResult) print(a *app) {
	if r.Audit != nil && r.Format == "" {
		a.printf("%s: %s, no table\n", r.File, r.Outcome)
	} else {
		a.printf("%s: %s, %s%s; %s\n", r.File, r.Outcome, when(r.Format != "", r.Format+", "), r.beside(r.Right+r.Corrected, r.CFI), describeBytes(check.Bytes(r.judged)))
	}
	if r.Corrected != 0 {
		a.printf("  corrected: in %s the CFI is wrong, and the table has the inferred row; --audit lists them\n", count(r.Corrected, "byte"))
	}
	if r.Waived != 0 {
		a.printf("  waived: %s of the wrong ones\n", count(r.Waived, "byte"))
	}
	if r.Message != "" {
		a.printf("  %s\n", r.Message)
	}
	for _, fault := range r.Faults {
		a.printf("  fault: %s\n", fault)
	}
	lines := limiter{all: r.verbose}
	for _, f := range r.Findings {
		if lines.allows(f.Kind + when(f.Waived, " waived")) {
			a.printf("  %s %s%s\n    CFI:   %s\n    table: %s\n", f.Kind, f.span, when(f.Reason != "", ": "+f.Reason)+when(f.Waived, " (waived)"), f.CFI, f.Table)
		}
	}
	if c := r.CrossCheck; c != nil {
		a.printf("  cross-check: %s judged, %d sampled, %d could not be judged; %s\n",
			count(c.Judged, "function"), c.Sampled, c.Unjudged, count(len(c.Mismatches), "disagreement"))
		for _, m := range c.Mismatches {
			switch {
			case !lines.allows("delve"):
			case m.Table == nil:
				a.printf("  only the second reader finds the FDE at %s\n", m.span)
			default:
				a.printf("  delve disagrees on %s at %s%s\n    table: %s\n", m.Differs, m.span, when(m.Waived, " (waived)"), m.Table)
			}
		}
	}
	if r.Audit != nil {
		r.Audit.print(a, &lines)
	}
	lines.finish(a, r.Omitted)
}
