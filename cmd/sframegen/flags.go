package main

import (
	"errors"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/sframegen/sframegen/internal/wire"
	"github.com/sframegen/sframegen/sframe"
)

// Flags that several commands share are defined here, so that they read alike.

func jsonFlag(flags *pflag.FlagSet, target *bool, unit string) {
	flags.BoolVar(target, "json", false, "write JSON, one line "+unit)
}

type formatValue sframe.Version

func (v *formatValue) Type() string { return "VERSION" }

func (v *formatValue) String() string {
	if *v == 0 {
		return ""
	}
	return sframe.Version(*v).String()
}

func (v *formatValue) Set(s string) error {
	n, err := strconv.ParseUint(strings.TrimPrefix(strings.ToLower(s), "v"), 10, 8)
	if err != nil || wire.ForVersion(uint8(n)) == nil {
		return errors.New("expected v1, v2 or v3")
	}
	*v = formatValue(n)
	return nil
}

func formatFlag(flags *pflag.FlagSet, target *sframe.Version, usage string) {
	flags.Var((*formatValue)(target), "format", usage)
	flags.Lookup("format").Annotations = map[string][]string{choices: {"v1", "v2", "v3"}}
}

// minCoverage is a percentage of the code that has CFI.
type minCoverage float64

func (m *minCoverage) Type() string { return "PERCENT" }

func (m *minCoverage) String() string { return strconv.FormatFloat(float64(*m), 'f', -1, 64) }

func (m *minCoverage) Set(s string) error {
	v, err := strconv.ParseFloat(strings.TrimSpace(strings.TrimSuffix(s, "%")), 64)
	if err != nil || !(v >= 0 && v <= 100) {
		return errors.New("expected a number from 0 to 100, such as 99.5")
	}
	*m = minCoverage(v)
	return nil
}

func (m *minCoverage) define(flags *pflag.FlagSet) {
	flags.Var(m, "min-coverage", "exit 1 if a table covers less than this of the code that has CFI")
}

// missedBy returns a message if covered is too small a part of all.
func (m *minCoverage) missedBy(covered, all uint64) text {
	if float64(covered)*100 >= float64(*m)*float64(all) {
		return ""
	}
	return text("coverage of " + percent(covered, all) + " is below --min-coverage " + m.String())
}

// parseAddress reads hex, with or without 0x.
func parseAddress(s string) (uint64, error) {
	return strconv.ParseUint(strings.TrimPrefix(strings.ToLower(s), "0x"), 16, 64)
}

func (a *address) Type() string { return "HEX" }

func (a *address) Set(s string) error {
	v, err := parseAddress(s)
	if err != nil {
		return errors.New("expected an address in hex")
	}
	*a = address(v)
	return nil
}
