//go:build tools

package systemtest

import (
	"bytes"
	"cmp"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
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

// difference is an instruction whose two rows are worded differently. It is small,
// since on AArch64 that is most of them.
type difference struct {
	addr                    uint64
	size                    uint8
	isReached               bool
	isOursWrong, isCFIWrong bool
}

func (d *difference) verdict(cfi, ours *sframe.Frame) string {
	switch {
	case ours.Outermost():
		return "the program's start"
	case d.isOursWrong && d.isCFIWrong && cfi.CFA == ours.CFA && cfi.RA == ours.RA:
		return "the same CFA, and the walk has lost FP"
	case d.isOursWrong:
		return unexplained
	case d.isCFIWrong:
		return faultOfCFI
	case d.isReached:
		return sameMeaning
	case cfi.CFA == ours.CFA && (cfi.FP.Base == sframe.Same || ours.FP.Base == sframe.Same):
		return "not reached from an entry; the same CFA"
	case cfi.CFA.Reg != ours.CFA.Reg, cfi.CFA == ours.CFA && cfi.FP.Reg != ours.FP.Reg:
		return "not reached from an entry; another base register"
	}
	return unexplained
}

func moveOfSP(f *source.File, in *decode.Inst) (moved int32, isKnown bool) {
	for _, op := range in.Ops[:in.NumOps] {
		if op.Action == decode.Add && uint16(op.Dst) == f.Arch.SP && op.Src == op.Dst {
			return int32(op.Imm), true
		}
	}
	return 0, !in.Writes(decode.Reg(f.Arch.SP))
}

// ignoresMoveOfSP reports whether the instruction before addr has moved SP, and only our row has followed.
func ignoresMoveOfSP(f *source.File, cfi *rows.Finder, addr uint64, ours *sframe.Frame) bool {
	const size = 4
	code := make([]byte, size)
	before, _ := cfi.Find(addr - size)
	if f.Arch.CodeAlign != size || before == nil || f.ReadCode(code, addr-size) != nil {
		return false
	}
	var in decode.Inst
	decode.For(f.Arch).Decode(&in, code, addr-size)
	moved, _ := moveOfSP(f, &in)
	expected := before.CFA
	expected.Offset -= moved
	return moved != 0 && expected == ours.CFA
}

// cfaFromAhead works the CFA at addr out from the next place in the function where it is
// beyond doubt: a return, a tail call, or a call, where exceptions rely on the CFI. Some
// compilers write no CFI for epilogues, or move instructions past it.
func cfaFromAhead(f *source.File, cfi *rows.Finder, fn rows.Func, addr uint64) (none sframe.Rule) {
	const reach = 256
	movedSoFar := int32(0)
	var in decode.Inst
	for i := 0; i < reach && addr < fn.End; i++ {
		code := make([]byte, min(decode.MaxLength, fn.End-addr))
		fixture.Must(0, f.ReadCode(code, addr))
		decode.For(f.Arch).Decode(&in, code, addr)
		moved, isKnown := moveOfSP(f, &in)
		row, _ := cfi.Find(addr)
		switch {
		case in.Flow == decode.Return, in.Flow == decode.Jump && (in.Target <= fn.Start || in.Target >= fn.End):
			return sframe.Rule{Base: sframe.Register, Reg: f.Arch.SP, Offset: movedSoFar - int32(f.Arch.FixedRA)}
		case (in.Flow == decode.Call || in.Flow == decode.IndirectCall) && row != nil && row.CFA.Reg == f.Arch.SP:
			cfa := row.CFA
			cfa.Offset += movedSoFar
			return cfa
		case in.Flow == decode.Jump:
			addr = in.Target
		case isKnown && (in.Flow == decode.Next || in.Flow == decode.Branch):
			movedSoFar += moved
			addr += uint64(in.Length)
		default:
			return none
		}
	}
	return none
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
	var starts []uint64
	var differences []difference // sorted
	counts := map[string]uint64{}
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
				differences = append(differences, difference{addr: addr, size: uint8(size)})
			}
		})
	}
	// Two rules can differ in their words alone. Both are evaluated in the states
	// that a walk finds from the entries which the CFI gives.
	bothRows := func(addr uint64) (want, got *sframe.Frame) {
		want, _ = cfi.Find(addr)
		stretch, _ := ours.At(addr)
		return want, &stretch.Frame
	}
	fixture.Must(0, flow.Visit(f.Program, starts, cfi.Find, func(addr uint64, bearsOut func(*sframe.Frame) bool) {
		i, differs := slices.BinarySearchFunc(differences, addr, func(d difference, addr uint64) int { return cmp.Compare(d.addr, addr) })
		if !differs {
			return
		}
		d := &differences[i]
		want, got := bothRows(addr)
		d.isReached = true
		d.isOursWrong = d.isOursWrong || !bearsOut(got)
		d.isCFIWrong = d.isCFIWrong || !bearsOut(want)
	}))
	shownUpTo := uint64(0)
	for i := range differences {
		d := &differences[i]
		want, got := bothRows(d.addr)
		if !d.isReached && d.verdict(want, got) == unexplained {
			fn := described.Funcs[rows.Search(described.Funcs, d.addr)]
			d.isCFIWrong = got.CFA != want.CFA && (got.CFA == cfaFromAhead(f, cfi, fn, d.addr) || ignoresMoveOfSP(f, cfi, d.addr, got))
		}
		verdict := d.verdict(want, got)
		counts[verdict] += uint64(d.size)
		if verdict != unexplained {
			continue
		}
		if d.addr > shownUpTo {
			t.Logf("%s: %s at %#x: the CFI has %s, and we %s", verdict, path, d.addr, describe(f, want), describe(f, got))
		}
		shownUpTo = d.addr + 64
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
		if *assembly == "" && covered*100 < all*88 {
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
