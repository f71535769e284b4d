package main

import (
	"errors"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/sframegen/sframegen/internal/check"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/rows"
)

// There are two measures of coverage. The share of the CFI says how much of what
// the file describes has reached the table. The share of all code says what a
// profiler will get, and comes first: for a program built without CFI they are 100% and under 1%.

// codeShare is the part of a result that says how much of all code has a row.
type codeShare struct {
	CodeBytes    uint64  `json:"code_bytes"`
	CoveredCode  uint64  `json:"covered_code_bytes"`
	CodeCoverage float64 `json:"code_coverage"`
}

func shareOf(c check.Coverage) codeShare {
	return codeShare{c.Bytes, c.Covered, ratio(c.Covered, c.Bytes)}
}

func (s codeShare) coverage() check.Coverage {
	return check.Coverage{Bytes: s.CodeBytes, Covered: s.CoveredCode}
}

// beside words both measures.
func (s codeShare) beside(coveredCFI, cfi uint64) string {
	line := percent(s.CoveredCode, s.CodeBytes) + " of code"
	if cfi != 0 {
		line += " and " + percent(coveredCFI, cfi) + " of CFI"
	}
	return line + " covered"
}

// origins divides the bytes that have a row by the evidence for it.
type origins map[string]uint64

func (o origins) String() string {
	var parts []string
	for origin := range rows.NumOrigins {
		if n := o[origin.String()]; n != 0 {
			parts = append(parts, origin.String()+" ("+byteSize(n)+")")
		}
	}
	return strings.Join(parts, ", ")
}

// skippedProgram is a file that got no table, but whose code counts.
type skippedProgram struct {
	outcome
	codeShare
}

// codeAsIs measures a file that the command has passed over.
func (b *batch) codeAsIs(a *app, in openFile) (total check.Coverage, isProgram bool) {
	defer b.pool.Enter()()
	units, _, err := b.units(in)
	for _, u := range units {
		total.Add(check.CoverageAsIs(a.ctx, u.File))
	}
	return total, err == nil
}

// wantsCodeOf reports whether the code of a file that gave this error belongs in the figures.
func (b *batch) wantsCodeOf(in openFile, err error) bool {
	isShown := b.json || (b.isBulk() || in.output != nil) && !b.quiet || b.minCodeCoverage.percent != 0
	why := reason.Of(err)
	return b.countsCode && isShown && why != reason.NotELF && why != reason.NotAProgram && why != reason.MachO
}

// withCoverage is a result that has measured its file's code.
type withCoverage interface{ coverage() check.Coverage }

// countCode adds a file's code to the total, and holds it against --min-code-coverage.
func (b *batch) countCode(r result) {
	measured, ok := r.(withCoverage)
	if !ok {
		return
	}
	code := measured.coverage()
	o := r.head()
	b.code.Add(code)
	if missed := b.minCodeCoverage.missedBy(code.Covered, code.Bytes); missed != "" {
		o.found = true
		o.Message += text(when(o.Message != "", "; ")) + missed
		if o.Outcome == outcomePassed {
			o.Outcome = outcomeFailed
		}
	}
}

// minCoverage is a flag with the least percentage that must have a row.
type minCoverage struct {
	flag, measure string
	percent       float64
}

func (m *minCoverage) Type() string { return "PERCENT" }

func (m *minCoverage) String() string { return strconv.FormatFloat(m.percent, 'f', -1, 64) }

func (m *minCoverage) Set(s string) error {
	v, err := strconv.ParseFloat(strings.TrimSpace(strings.TrimSuffix(s, "%")), 64)
	if err != nil || !(v >= 0 && v <= 100) {
		return errors.New("expected a number from 0 to 100, such as 99.5")
	}
	m.percent = v
	return nil
}

func coverageFlags(flags *pflag.FlagSet, ofCFI, ofCode *minCoverage) {
	*ofCFI = minCoverage{flag: "min-coverage", measure: "coverage"}
	*ofCode = minCoverage{flag: "min-code-coverage", measure: "code coverage"}
	flags.Var(ofCFI, ofCFI.flag, "exit 1 if a table covers less than this of the code that has CFI")
	flags.Var(ofCode, ofCode.flag, "exit 1 if less than this of a file's code has a row, also if the file is skipped")
}

// missedBy returns a message if covered is too small a part of all.
func (m *minCoverage) missedBy(covered, all uint64) text {
	if float64(covered)*100 >= m.percent*float64(all) {
		return ""
	}
	return text(m.measure + " of " + percent(covered, all) + " is below --" + m.flag + " " + m.String())
}
