package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/sframegen/sframegen/internal/check"
	"github.com/sframegen/sframegen/internal/program"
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
		largest = append(largest, share{text(s.Function), s.Bytes})
	}
	return json.Marshal(map[string]any{"reason": l.Reason, "bytes": l.Bytes, "largest": largest})
}

func (l loss) examples() string {
	const longest = 48 // mangled names run to pages
	var parts []string
	for _, s := range l.Largest {
		name := []rune(text(s.Function).String())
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
		a.printf("  %s\n", program.CallSitesOnly)
	}
	a.printf("  padding        %10s\n", byteSize(f.PaddingBytes))
	a.printf("  without CFI    %10s%s\n", byteSize(f.WithoutCFI.Bytes), when(f.WithoutCFI.Bytes != 0, "  "+f.WithoutCFI.examples()))
	for _, t := range f.Tables {
		a.printf("  %s %s\n", t.Format, cmp.Or(when(t.Generated, "would give"), "table"))
		code := t.Unpadded
		a.printf("    of all code  %10s  %s\n", percent(code.CoveredCode, code.CodeBytes), bar(code.CoveredCode, code.CodeBytes))
		a.printf("    of CFI       %10s  %s\n", percent(t.Right, t.CFI), bar(t.Right, t.CFI))
		if a.printf("    size         %10s", byteSize(t.TableSize)); t.cfiSize != 0 {
			a.printf("  %s %.2f of %s", bar(uint64(t.TableSize), t.cfiSize), float64(t.TableSize)/float64(t.cfiSize), source)
		}
		if a.printf("\n"); t.CompactSize != 0 {
			a.printf("    --compact    %10s  %s saves %.0f%%\n", byteSize(t.CompactSize), bar(uint64(t.CompactSize), t.cfiSize),
				100-100*float64(t.CompactSize)/float64(max(t.compactedSize, 1)))
		}
		a.printf("    %s in %s; of 1 / 2 / 4 bytes: offsets %s, words %s\n", count(t.Rows, "row"), count(t.FDEs, "FDE"), t.OffsetWidths, t.WordWidths)
		for _, l := range t.Uncovered {
			a.printf("    %-14s%9s  %s\n", l.Reason, byteSize(l.Bytes), loss(l).examples())
		}
	}
	a.printf("\n")
}
