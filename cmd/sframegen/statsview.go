package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/ianlancetaylor/demangle"

	"github.com/sframegen/sframegen/internal/check"
	"github.com/sframegen/sframegen/internal/source/compact"
)

// widths counts rows whose fields take 1, 2 and 4 bytes.
type widths [3]uint64

func (w widths) MarshalJSON() ([]byte, error) {
	return json.Marshal(map[string]uint64{"1": w[0], "2": w[1], "4": w[2]})
}

func (w widths) String() string {
	all := float64(max(w[0]+w[1]+w[2], 1)) / 100
	return fmt.Sprintf("%.0f%% / %.0f%% / %.0f%%", float64(w[0])/all, float64(w[1])/all, float64(w[2])/all)
}

type loss check.Loss

func (l loss) MarshalJSON() ([]byte, error) {
	type share struct {
		Function text   `json:"function"`
		Bytes    uint64 `json:"bytes"`
	}
	largest := []share{}
	for _, s := range l.Largest {
		largest = append(largest, share{text(s.From + s.Function), s.Bytes})
	}
	return json.Marshal(map[string]any{"reason": l.Reason, "bytes": l.Bytes, "largest": largest})
}

func (l loss) examples() string {
	const longest = 48 // C++ names run to pages
	var parts []string
	for _, s := range l.Largest {
		name := []rune(text(s.From + demangled(s.Function, demangle.NoParams, demangle.NoTemplateParams)).String())
		if len(name) > longest {
			name = []rune(string(name[:longest/4]) + "…" + string(name[len(name)-longest*3/4:]))
		}
		parts = append(parts, string(name)+" ("+byteSize(s.Bytes)+")")
	}
	return strings.Join(parts, ", ")
}

type losses []check.Loss

func (ls losses) MarshalJSON() ([]byte, error) {
	list := make([]loss, len(ls))
	for i, l := range ls {
		list[i] = loss(l)
	}
	return json.Marshal(list)
}

// print continues a line that names the file.
func (f *figures) print(a *app) {
	source := cmp.Or(f.CFISource, "CFI")
	a.printf(", %s, %s of code, %s of %s\n", count(f.Functions, "function"), byteSize(f.CodeBytes), byteSize(f.CFISize), source)
	if f.CallSitesOnly {
		a.printf("  %s\n", compact.CallSitesOnly)
	}
	printFigure(a, "  padding", byteSize(f.PaddingBytes), "")
	printFigure(a, "  without CFI", byteSize(f.WithoutCFI.Bytes), f.WithoutCFI.examples())
	if f.Inferable != 0 {
		printFigure(a, "    --infer", byteSize(f.Inferable), "of that can be inferred; v2 may express less of it than v3")
	}
	for _, t := range f.Tables {
		t.print(a, source)
	}
	a.printf("\n")
}

func printFigure(a *app, label, value, rest string) {
	a.printf("%-20s %10s%s\n", label, value, when(rest != "", "  "+rest))
}

func (t *tableFigures) print(a *app, source string) {
	a.printf("  %s %s\n", t.Format, cmp.Or(when(t.Generated, "would give"), "table"))
	code := t.Unpadded
	printFigure(a, "    of all code", percent(code.CoveredCode, code.CodeBytes), bar(code.CoveredCode, code.CodeBytes))
	printFigure(a, "    of CFI", percent(t.Right, t.CFI), bar(t.Right, t.CFI))
	beside := fmt.Sprintf("%s %.2f of %s", bar(uint64(t.TableSize), t.cfiSize), float64(t.TableSize)/float64(t.cfiSize), source)
	printFigure(a, "    size", byteSize(t.TableSize), when(t.cfiSize != 0, beside))
	if t.CompactSize != 0 {
		saved := 100 - 100*float64(t.CompactSize)/float64(max(t.compactedSize, 1))
		printFigure(a, "    --compact", byteSize(t.CompactSize), fmt.Sprintf("%s saves %.0f%%", bar(uint64(t.CompactSize), t.cfiSize), saved))
	}
	a.printf("    %s in %s; of 1 / 2 / 4 bytes: offsets %s, words %s\n", count(t.Rows, "row"), count(t.FDEs, "FDE"), t.OffsetWidths, t.WordWidths)
	if len(t.Origins) != 0 {
		a.printf("    rows from %s\n", t.Origins)
	}
	for _, l := range t.Uncovered {
		printFigure(a, "    "+l.Reason, byteSize(l.Bytes), loss(l).examples())
	}
}
