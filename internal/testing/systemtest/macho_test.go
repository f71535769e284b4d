//go:build tools

package systemtest

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sort"
	"strconv"
	"strings"
	"testing"

	"github.com/sframegen/sframegen/internal/testing/fixture"
)

// permutations pushes every sequence of the six registers that an encoding can name.
func permutations() string {
	var source strings.Builder
	var generate func(pushed []string)
	generate = func(pushed []string) {
		name, size := "_push_"+strings.Join(pushed, "_"), 24
		if len(pushed) == 2 {
			size = 4000 // too large for the immediate mode
		}
		fmt.Fprintf(&source, ".globl %s\n%[1]s:\n.cfi_startproc\n", name)
		for i, reg := range pushed {
			fmt.Fprintf(&source, "push %%%s\n.cfi_def_cfa_offset %d\n", reg, 16+8*i)
		}
		fmt.Fprintf(&source, "sub $%d,%%rsp\n.cfi_def_cfa_offset %d\n", size, size+8+8*len(pushed))
		for i, reg := range slices.Backward(pushed) {
			fmt.Fprintf(&source, ".cfi_offset %%%s,%d\n", reg, -16-8*i)
		}
		source.WriteString("call *%rax\nud2\n.cfi_endproc\n")
		for _, reg := range []string{"rbx", "r12", "r13", "r14", "r15", "rbp"} {
			if !slices.Contains(pushed, reg) {
				generate(append(slices.Clone(pushed), reg))
			}
		}
	}
	generate(nil)
	return source.String() + ".subsections_via_symbols\n"
}

const dwarfOnly = `
.globl _odd
_odd:
.cfi_startproc
push %rbx
.cfi_def_cfa_offset 16
.cfi_escape 0x2e,0
call *%rax
pop %rbx
.cfi_def_cfa_offset 8
ret
.cfi_endproc
`

func hexValue(s string) uint64 { return fixture.Must(strconv.ParseUint(s, 16, 64)) }

type dwarfRow struct {
	offset uint64
	rules  string
}

// dwarfRows returns LLVM's reading of an object's CFI in our notation, by function and offset.
func dwarfRows(t *testing.T, object string) (functions [][]dwarfRow) {
	t.Helper()
	find := func(pattern, text, otherwise string) string {
		if m := regexp.MustCompile(pattern).FindStringSubmatch(text); m != nil {
			return m[1]
		}
		return otherwise
	}
	names, cache := strings.NewReplacer("RSP", "sp", "WSP", "sp", "RBP", "fp", "W29", "fp", "CFA", "c"), map[string]string{}
	for _, fde := range strings.Split(run(t, "llvm-dwarfdump-22", "--eh-frame", object), " FDE ")[1:] {
		var rows []dwarfRow
		all := regexp.MustCompile(`(?m)^  0x(\w+): (CFA=.*)`).FindAllStringSubmatch(fde, -1)
		for _, m := range all {
			if cache[m[2]] == "" {
				cache[m[2]] = names.Replace(fmt.Sprint(find(`CFA=(\w+)`, m[2], ""), find(`CFA=\w+([-+]\d+)`, m[2], "+0"), " ",
					find(`(?:RBP|W29)=\[(.*?)\]`, m[2], "u"), " ", find(`(?:RIP|W30)=\[(.*?)\]`, m[2], "u")))
			}
			rows = append(rows, dwarfRow{hexValue(m[1]) - hexValue(all[0][1]), cache[m[2]]})
		}
		functions = append(functions, rows)
	}
	return functions
}

// Each source is assembled twice. In the twin, a CFI no-op that has no compact
// form makes the assembler write DWARF for every function.
func TestCompactUnwindAgainstDWARF(t *testing.T) {
	dir, frames := t.TempDir(), fixture.Path("src/frames.c")
	assembly := filepath.Join(dir, "pushes.s")
	fixture.Must(0, os.WriteFile(assembly, []byte(dwarfOnly+permutations()), 0o644))
	modes := map[string]int{}
	for _, build := range [][]string{
		{"x86_64", frames}, {"x86_64", frames, "-fomit-frame-pointer"}, {"x86_64", assembly},
		{"arm64", frames}, {"arm64", frames, "-fasynchronous-unwind-tables"},
	} {
		machine, object, library := build[0], filepath.Join(dir, "o"), filepath.Join(dir, "dylib")
		target, source := "--target="+machine+"-apple-macos11", string(fixture.Must(os.ReadFile(build[1])))
		if build[1] == frames {
			source = run(t, append([]string{"clang-22", target, "-O2", "-S", "-o", "-"}, build[1:]...)...)
		}
		for path, text := range map[string]string{object: source, object + "-twin": strings.ReplaceAll(source, ".cfi_startproc", ".cfi_startproc\n.cfi_escape 0")} {
			fixture.Must(0, os.WriteFile(path+".s", []byte(text), 0o644))
			run(t, "clang-22", target, "-c", path+".s", "-o", path)
		}
		run(t, "ld64.lld-22", "-arch", machine, "-platform_version", "macos", "11.0", "11.0", "-dylib", "-undefined", "dynamic_lookup", object, "-o", library)
		functions := dwarfRows(t, object+"-twin")
		entries := regexp.MustCompile(`function offset=0x(\w+), encoding(?:\[\d+\])?=0x(\w+)`).FindAllStringSubmatch(run(t, "llvm-objdump-22", "--unwind-info", library), -1)

		// A function is asked about at each call. A leaf has none, so it is asked about in its deepest frame.
		var queries, want []string
		for n, f := range strings.Split(run(t, "llvm-objdump-22", "-d", "--no-show-raw-insn", object), "\n\n")[2:] {
			head := regexp.MustCompile(`^(\w+) <(\w+)>:`).FindStringSubmatch(f)
			start, name := hexValue(head[1]), strings.Replace(head[2], "ltmp0", "_leaf", 1)
			calls := regexp.MustCompile(`(?m)^ +(\w+):\s+(?:callq|bl|blr)\s`).FindAllStringSubmatch(f, -1)
			if calls == nil {
				calls = regexp.MustCompile(`(?m)^ +(\w+):\s+(?:str|movl|leal|add)\s`).FindAllStringSubmatch(f, 1)
			}
			for _, call := range calls {
				rows, offset := functions[n], hexValue(call[1])-start
				i := sort.Search(len(rows), func(i int) bool { return rows[i].offset > offset }) - 1
				queries, want = append(queries, fmt.Sprint(name, "+", offset)), append(want, rows[i].rules)
			}
		}
		answers := strings.Split(strings.TrimSpace(run(t, append([]string{sframegen, "lookup", "--json", library}, queries...)...)), "\n")
		for i, line := range answers {
			var a struct {
				Address, Function string
				Offset            uint64
				FDE               struct{ Start string }
				Row               struct{ CFA, FP, RA string }
			}
			fixture.Must(0, json.Unmarshal([]byte(line), &a))
			addr := hexValue(a.Address[2:])
			if got := a.Row.CFA + " " + a.Row.FP + " " + a.Row.RA; got != want[i] || a.FDE.Start != fmt.Sprintf("%#x", addr-a.Offset) {
				t.Errorf("%v: %s: got %s in an FDE at %s, want %s", build, queries[i], got, a.FDE.Start, want[i])
			}
			entry := sort.Search(len(entries), func(i int) bool { return hexValue(entries[i][1]) > addr }) - 1
			modes[machine+" mode "+entries[entry][2][1:2]]++
		}
	}
	t.Logf("places compared: %v", modes)
	for _, mode := range []string{"x86_64 mode 1", "x86_64 mode 2", "x86_64 mode 3", "x86_64 mode 4", "arm64 mode 2", "arm64 mode 3", "arm64 mode 4"} {
		if modes[mode] == 0 {
			t.Errorf("llvm-objdump shows no function in %s", mode)
		}
	}
}
