package main

import (
	"errors"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/sframegen/sframegen/internal/check"
	"github.com/sframegen/sframegen/internal/parallel"
)

// There are two measures of coverage. The share of the CFI says how much of what
// the file describes has reached the table. The share of all code says what a
// profiler will get, and comes first: for a Go program they are 100% and under 1%.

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

// skippedProgram is a file that got no table, but whose code counts.
type skippedProgram struct {
	outcome
	codeShare
}

// skippedMeasurer returns what a batch needs to count the code of skipped programs.
func (s *source) skippedMeasurer(a *app, pool *parallel.Pool) func(in input) (check.Coverage, bool) {
	return func(in input) (total check.Coverage, isProgram bool) {
		defer pool.Enter()()
		units, _, err := s.units(in.File, in.info.Size())
		for _, u := range units {
			total.Add(check.CoverageAsIs(a.ctx, pool, u.Program))
		}
		return total, err == nil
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
