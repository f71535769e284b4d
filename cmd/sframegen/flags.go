package main

import (
	"errors"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/sframegen/sframegen/internal/format/wire"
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

// optionFlags turns the options that the library's errors name into our flags.
var optionFlags = strings.NewReplacer(
	"Options.MoveHeaders", "--move-headers", "Options.Infer", "convert --infer", "Options.Compact", "--compact", "Options.Arch", "--arch", "Converter.Table", "--raw -o",
)

func inFlagTerms(err error) string { return optionFlags.Replace(err.Error()) }
