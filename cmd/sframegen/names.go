package main

import (
	"slices"
	"strings"

	"github.com/ianlancetaylor/demangle"

	"github.com/sframegen/sframegen/internal/program"
)

// symbolName is a function's name as the file spells it. People see it demangled.
// JSON keeps the spelling, which is what other tools know it by.
type symbolName string

func (s symbolName) String() string { return text(demangled(string(s))).String() }

func (s symbolName) MarshalText() ([]byte, error) { return text(s).MarshalText() }

// demangled returns a C++ or Rust name as its source has it, and any other as it is.
func demangled(name string, options ...demangle.Option) string {
	// A short name can stand for a very long one, so both lengths have a limit.
	const longestInput, longestOutputLog2 = 4096, 11
	mangled := name
	if strings.HasPrefix(name, "__Z") || strings.HasPrefix(name, "__R") {
		mangled = name[1:] // Mach-O puts an underscore in front of every name
	}
	if len(name) > longestInput {
		return name
	}
	plain, err := demangle.ToString(mangled, append(options, demangle.MaxLength(longestOutputLog2))...)
	if err != nil {
		return name
	}
	return plain
}

// symbolFinder finds the code that a user names in one table's file.
type symbolFinder struct {
	shown
	demangled map[string][]string // the spellings of each demangled name; made when needed
}

// spellings returns the names in the file that a name may mean: itself, its
// Mach-O form, or those that demangle to it, with or without their parameters.
func (f *symbolFinder) spellings(name string) []string {
	if f.isBare() {
		return nil
	}
	for _, spelling := range []string{name, when(f.Kind == program.MachO, "_"+name)} {
		if spelling != "" && len(f.Symbols().Find(spelling)) != 0 {
			return []string{spelling}
		}
	}
	if _, err := parseAddress(name); err == nil {
		return nil // a list of addresses shall not pay for demangling every symbol
	}
	if f.demangled == nil {
		f.demangled = map[string][]string{}
		for _, spelling := range f.Symbols().Names() {
			for _, plain := range slices.Compact([]string{demangled(spelling), demangled(spelling, demangle.NoParams)}) {
				if plain != spelling {
					f.demangled[plain] = append(f.demangled[plain], spelling)
				}
			}
		}
	}
	return f.demangled[name]
}

func newSymbolFinders(tables []shown) []*symbolFinder {
	finders := make([]*symbolFinder, len(tables))
	for i, t := range tables {
		finders[i] = &symbolFinder{shown: t}
	}
	return finders
}
