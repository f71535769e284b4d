//go:build tools

package systemtest

import (
	"bytes"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/sframegen/sframegen/internal/arch/decode"
	"github.com/sframegen/sframegen/internal/flow"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/rows"
	"github.com/sframegen/sframegen/internal/source"
	"github.com/sframegen/sframegen/internal/source/inferred"
	"github.com/sframegen/sframegen/internal/sys/parallel"
	"github.com/sframegen/sframegen/internal/testing/fixture"
	"github.com/sframegen/sframegen/sframe"
)

var (
	hiddenRoot = flag.String("hidden", "", "hide the CFI of all files in this directory, in place of a few libraries")
	assembly   = flag.String("assembly", "", "measure the code without CFI in these files, separated by spaces")
)

func openProgram(path string) *source.File {
	data := fixture.Must(os.ReadFile(path))
	return source.New(fixture.Must(program.Open(bytes.NewReader(data), int64(len(data)), program.Options{})), parallel.NewPool(1))
}

// openSource returns nil for a file whose instructions cannot be followed.
func openSource(path string) *source.File {
	data := fixture.Must(os.ReadFile(path))
	p, err := program.Open(bytes.NewReader(data), int64(len(data)), program.Options{})
	if err != nil || p.Kind != program.Linked || !flow.CanRead(p) {
		return nil
	}
	return source.New(p, parallel.NewPool(1))
}

// eachInstruction leaves out padding, so that it cannot flatter a figure.
func eachInstruction(f *source.File, start, end uint64, visit func(addr, size uint64)) {
	code, machine := make([]byte, end-start), decode.For(f.Arch)
	fixture.Must(0, f.ReadCode(code, start))
	var in decode.Inst
	for at := 0; at < len(code); at += int(in.Length) {
		if machine.Decode(&in, code[at:], start+uint64(at)); !in.IsPadding {
			visit(start+uint64(at), uint64(in.Length))
		}
	}
}

// The verdicts on a byte whose CFI was hidden.
const (
	sameRow     = "the CFI's row"
	sameMeaning = "another rule with the same value"
	faultOfCFI  = "the CFI is wrong"
	noRow       = "no row"
	unexplained = "unexplained"
)

func spelledOut(f *sframe.Frame, rule sframe.Rule) sframe.Rule {
	if rule.Base == sframe.CFA && !f.CFA.Deref {
		return sframe.Rule{Base: sframe.Register, Reg: f.CFA.Reg, Deref: rule.Deref, Offset: f.CFA.Offset + rule.Offset}
	}
	return rule
}

func isSameRow(cfi, ours *sframe.Frame) bool {
	agree := func(x, y sframe.Rule) bool { return spelledOut(cfi, x) == spelledOut(ours, y) }
	return cfi.CFA == ours.CFA && agree(cfi.FP, ours.FP) && agree(cfi.RA, ours.RA) && cfi.SignedRA == ours.SignedRA
}

func describe(f *source.File, row *sframe.Frame) string {
	abi := sframe.ABI(f.Arch.ABI)
	return fmt.Sprintf("CFA %s FP %s RA %s", row.CFA.Format(abi), row.FP.Format(abi), row.RA.Format(abi))
}

func hideCFI(t *testing.T, path string, f *source.File) map[string]uint64 {
	described, err := f.Described()
	if err != nil || f.ELF.HasGoCode() {
		return nil
	}
	nothing := func(uint64) (*sframe.Frame, int) { return nil, 0 }
	scope := flow.WithoutStubs(f.Program, f.Text)
	ours := inferred.New(fixture.Must(flow.Infer(f.Program, scope, nothing)), rows.Inferred)
	cfi := described.NewFinder()
	type difference struct {
		addr, size uint64
		cfi, ours  sframe.Frame
	}
	var starts []uint64
	differences, counts := map[uint64]*difference{}, map[string]uint64{}
	for _, fn := range described.Funcs {
		if !scope.Holds(fn.Start, fn.End) {
			continue
		}
		starts = append(starts, fn.Start)
		eachInstruction(f, fn.Start, fn.End, func(addr, size uint64) {
			want, _ := cfi.Find(addr)
			switch got, _ := ours.At(addr); {
			case got == nil || got.Reason != "":
				counts[noRow] += size
			case want == nil:
				counts["the CFI is beyond SFrame"] += size
			case isSameRow(want, &got.Frame):
				counts[sameRow] += size
			default:
				differences[addr] = &difference{addr, size, *want, got.Frame}
			}
		})
	}
	// Two rules can differ in their words alone. Both are evaluated in the states
	// that a walk finds from the entries which the CFI gives.
	verdicts := map[uint64]string{}
	fixture.Must(0, flow.Visit(f.Program, starts, cfi.Find, func(addr uint64, bearsOut func(*sframe.Frame) bool) {
		switch d := differences[addr]; {
		case d == nil:
		case !bearsOut(&d.ours):
			verdicts[addr] = unexplained
		case verdicts[addr] == "" && bearsOut(&d.cfi):
			verdicts[addr] = sameMeaning
		case verdicts[addr] == "":
			verdicts[addr] = faultOfCFI
		}
	}))
	shown := 0
	for addr, d := range differences {
		verdict := verdicts[addr]
		switch {
		case verdict != "":
		case d.ours.Outermost():
			verdict = "the program's start"
		case d.cfi.CFA == d.ours.CFA && (d.cfi.FP.Base == sframe.Same || d.ours.FP.Base == sframe.Same):
			verdict = "not reached from an entry; the same CFA"
		case d.cfi.CFA.Reg != d.ours.CFA.Reg:
			verdict = "not reached from an entry; another base register"
		default:
			verdict = unexplained
		}
		if counts[verdict] += d.size; verdict == unexplained && shown < 4 {
			t.Logf("%s: %s at %#x: the CFI has %s, and we %s", verdict, path, addr, describe(f, &d.cfi), describe(f, &d.ours))
			shown++
		}
	}
	return counts
}

func systemLibraries(t *testing.T) (paths []string) {
	for _, machine := range []string{"x86_64", "aarch64"} {
		for _, name := range []string{"libc.so.6", "libm.so.6", "libgomp.so.1"} {
			paths = append(paths, strings.TrimSpace(run(t, machine+"-linux-gnu-gcc", "-print-file-name="+name)))
		}
	}
	return paths
}

func TestInferredRowsAgainstHiddenCFI(t *testing.T) {
	paths := systemLibraries(t)
	if *hiddenRoot != "" {
		paths = nil
		fixture.Must(0, filepath.WalkDir(*hiddenRoot, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				paths = append(paths, path)
			}
			return err
		}))
	}
	var mu sync.Mutex
	total, all := map[string]uint64{}, uint64(0)
	pool := parallel.NewPool(4)
	defer pool.Enter()()
	fixture.Must(0, pool.Each(t.Context(), len(paths), func(i int) error {
		if f := openSource(paths[i]); f != nil {
			counts := hideCFI(t, paths[i], f)
			mu.Lock()
			defer mu.Unlock()
			for verdict, n := range counts {
				total[verdict], all = total[verdict]+n, all+n
			}
		}
		return nil
	}))
	for verdict, n := range total {
		t.Logf("| %s | %d | %.3f%% |", verdict, n, 100*float64(n)/float64(all))
	}
	if right := total[sameRow] + total[sameMeaning]; right*100 < all*95 || all == 0 || total[unexplained] != 0 {
		t.Errorf("%d of %d bytes are right, and %d differ for no known reason", right, all, total[unexplained])
	}
}

func TestCodeWithoutCFIGetsRows(t *testing.T) {
	paths := strings.Fields(*assembly)
	if len(paths) == 0 {
		paths = fixture.Must(filepath.Glob("/usr/lib/*/libdav1d.so.6"))
	}
	for _, path := range paths {
		f := openSource(path)
		proved, counts, all := fixture.Must(f.Inferred()), map[string]uint64{}, uint64(0)
		for _, bare := range flow.WithoutStubs(f.Program, fixture.Must(f.Survey()).Bare) {
			eachInstruction(f, bare.Start, bare.End, func(addr, size uint64) {
				if s, _ := proved.At(addr); s != nil {
					counts[s.Reason], all = counts[s.Reason]+size, all+size
				}
			})
		}
		covered := counts[""]
		delete(counts, "")
		t.Logf("| %s | %s | %d | %.1f%% | %s", filepath.Base(path), f.Arch.Name, all, float64(1000*covered/max(all, 1))/10, fmt.Sprint(counts))
		if *assembly == "" && covered*100 < all*87 {
			t.Errorf("%s: only %d of %d bytes have a row", path, covered, all)
		}
	}
	if len(paths) == 0 {
		t.Error("there is no file to measure")
	}
}

// BenchmarkInfer sets the analysis of the gaps beside merely decoding them.
func BenchmarkInfer(b *testing.B) {
	for _, path := range strings.Fields(*assembly) {
		f := openSource(path)
		scope, known := flow.WithoutStubs(f.Program, fixture.Must(f.Survey()).Bare), fixture.Must(f.Rows()).NewFinder()
		for name, work := range map[string]func(){
			"infer": func() { fixture.Must(flow.Infer(f.Program, scope, known.Find)) },
			"decode": func() {
				for _, bare := range scope {
					eachInstruction(f, bare.Start, bare.End, func(_, _ uint64) {})
				}
			},
		} {
			b.Run(f.Arch.Name+"/"+filepath.Base(path)+"/"+name, func(b *testing.B) {
				b.SetBytes(int64(scope.Size()))
				for b.Loop() {
					work()
				}
			})
		}
	}
}
