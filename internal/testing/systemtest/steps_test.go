//go:build tools

package systemtest

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sframegen/sframegen/convert"
	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/sys/splice"
	"github.com/sframegen/sframegen/internal/testing/fixture"
	"github.com/sframegen/sframegen/sframe"
)

var long = flag.Bool("long", false, "single-step a larger workload, with more ways to link")

var variants = []convert.Options{{Version: sframe.V2}, {Version: sframe.V3}, {Version: sframe.V2, Compact: true}, {Version: sframe.V3, Compact: true}}

// The only check that does not trust the CFI: at every instruction, the trace
// must be the calls that were executed and have not returned.
func TestEveryInstruction(t *testing.T) {
	for _, abi := range []uint8{3, 2, 4} {
		a := arch.ForABI(abi)
		links := []string{"-fuse-ld=bfd", "-fuse-ld=lld", "-fuse-ld=mold"}
		if *long {
			links = append(links, "-fuse-ld=gold", "-no-pie -O0")
			links = append(links, map[uint8][]string{3: {"-Wl,-z,ibtplt", "-fuse-ld=lld -Wl,-z,force-ibt"}}[abi]...)
		}
		for i, link := range links {
			t.Run(a.Name+"/"+link, func(t *testing.T) {
				t.Parallel()
				stepThrough(t, a, link, (i+int(abi))%len(variants))
			})
		}
	}
}

// loaded is a module with its table in every variant.
type loaded struct {
	*program.Program
	bias    uint64
	tables  []*sframe.Section
	reports []*convert.Report
}

// convertAll writes one variant to path. Code keeps its addresses, so one run can try all.
func convertAll(from, path string, running int) (m *loaded, tables []*program.Table) {
	in, m := fixture.Must(os.ReadFile(from)), &loaded{}
	for i, o := range variants {
		var out splice.Buffer
		m.reports = append(m.reports, fixture.Must(convert.New(o).File(context.Background(), &out, bytes.NewReader(in), int64(len(in)))))
		m.Program = fixture.Must(program.Open(&out, int64(len(out.Bytes)), program.Options{}))
		if tables = append(tables, fixture.Must(m.Table())); i == running {
			writeProgram(path, out.Bytes)
		}
	}
	return m, tables
}

type walker struct {
	*testing.T
	stepper
	arch    *arch.Arch
	modules []*loaded
	variant int
	shadow  []frame // outermost first
	counts  []map[string]int
}

type frame struct {
	pc, sp, fp uint64 // sp is 0 for the signal trampoline
	signal     bool   // pc was interrupted
}

func (w *walker) moduleAt(pc uint64) *loaded {
	for _, m := range w.modules {
		if m.Segments.Find(pc-m.bias) != nil {
			return m
		}
	}
	return nil
}

func (w *walker) Table(pc uint64) *sframe.Section {
	if m := w.moduleAt(pc); m != nil {
		return m.tables[w.variant]
	}
	return nil
}

func (w *walker) name(pc uint64) string {
	if m := w.moduleAt(pc); m != nil {
		return fmt.Sprintf("%s@%#x", m.Symbols().Name(pc-m.bias), pc-m.bias)
	}
	return fmt.Sprintf("%#x", pc)
}

func stepThrough(t *testing.T, a *arch.Arch, link string, running int) {
	dir, machine := t.TempDir(), strings.ReplaceAll(a.Name, "-", "_")
	gcc, report := machine+"-linux-gnu-gcc", dir+"/modules"
	protection := map[string]string{"x86_64": "-fcf-protection", "aarch64": "-mbranch-protection=standard", "s390x": "-march=z196"}[machine]
	run(t, append([]string{gcc, "-O2", protection, "-B" + tools + "/lld", "-Wl,-z,lazy", fixture.Path("src/steps.c"), "-o", dir + "/plain"}, strings.Fields(link)...)...)
	loader := map[string]string{"x86_64": "ld-linux-x86-64.so.2", "aarch64": "ld-linux-aarch64.so.1", "s390x": "ld64.so.1"}[machine]
	modules, tables := map[string]*loaded{}, map[string][]*program.Table{}
	modules["main"], tables["main"] = convertAll(dir+"/plain", dir+"/main", running)
	for _, name := range []string{"libc.so.6", loader} {
		modules[name], tables[name] = convertAll(strings.TrimSpace(run(t, gcc, "-print-file-name="+name)), dir+"/lib/"+name, running)
	}
	w, args := &walker{T: t, arch: a}, []string{dir + "/main", report, map[bool]string{false: "6", true: "120"}[*long]}
	if machine == "x86_64" {
		w.stepper = startNative(t, a, append([]string{dir + "/lib/" + loader, "--library-path", dir + "/lib"}, args...), 0)
	} else {
		w.stepper = startEmulated(t, a, dir, args, 0)
	}
	var workload uint64
	for line := range strings.Lines(string(fixture.Must(os.ReadFile(report)))) {
		addr, path, _ := strings.Cut(strings.TrimSpace(line), " ")
		if m := modules[filepath.Base(path)]; m != nil {
			m.bias, w.modules = hexValue(addr), append(w.modules, m)
			for _, table := range tables[filepath.Base(path)] {
				m.tables = append(m.tables, fixture.Must(table.LoadedAt(m.bias))[0])
			}
		} else if path == "workload" {
			workload = hexValue(addr)
		}
	}
	w.follow(workload)
	for i, counts := range w.counts {
		t.Logf("%s compact=%v: %s", variants[i].Version, variants[i].Compact, fixture.Must(json.Marshal(counts)))
		if counts["complete"] < 2000 || counts["in a PLT"] == 0 || counts["under a signal"] == 0 || a.SignsRA && counts["signed"] == 0 {
			t.Errorf("the run did not reach all that it should")
		}
	}
}

func (w *walker) isCall(pc uint64) bool {
	b := make([]byte, 4)
	w.ReadMemory(b, pc)
	switch w.arch.Name {
	case "aarch64":
		word := w.arch.Order.U32(b)
		return word&0xfc000000 == 0x94000000 || word&0xfffffc1f == 0xd63f0000 // bl, blr
	case "s390x":
		return b[0] == 0xc0 && b[1] == 0xe5 || b[0] == 0xa7 && b[1] == 0xe5 || b[0] == 0x0d && b[1]>>4 == 14 // brasl, bras, basr with r14
	}
	for len(b) > 2 && (b[0]&0xf0 == 0x40 || b[0] == 0x3e || b[0] == 0x66 || b[0] == 0x67 || b[0] == 0xf2) {
		b = b[1:]
	}
	return b[0] == 0xe8 || b[0] == 0xff && b[1]>>3&7 == 2
}

// returnAddress reads it where a function finds it on entry.
func (w *walker) returnAddress(regs *sframe.Registers) uint64 {
	if link, ok := regs.Get(w.arch.RA); ok {
		return link & (1<<48 - 1) // the emulator has run a handler's first instruction, which signs it
	}
	b := make([]byte, 8)
	sp, _ := regs.Get(w.arch.SP)
	w.ReadMemory(b, sp)
	return w.arch.Order.U64(b)
}

func (w *walker) follow(workload uint64) {
	for range variants {
		w.counts = append(w.counts, map[string]int{})
	}
	for regs, started, pending := w.registers(), false, false; !started || len(w.shadow) != 0; {
		if started {
			w.compare(regs)
		}
		pc, delivered := regs.PC, pending
		sp, _ := regs.Get(w.arch.SP)
		fp, _ := regs.Get(w.arch.FP)
		pending = w.step(delivered)
		regs = w.registers()
		newSP, _ := regs.Get(w.arch.SP)
		switch top := len(w.shadow) - 1; {
		case !started && regs.PC != workload:
		case delivered:
			w.shadow = append(w.shadow, frame{pc: pc, sp: sp, fp: fp, signal: true}, frame{pc: w.returnAddress(&regs)})
		case !started || regs.PC != pc && w.isCall(pc):
			w.shadow, started = append(w.shadow, frame{pc: w.returnAddress(&regs), sp: sp, fp: fp}), true
		case w.shadow[top].signal && regs.PC-pc > 16, regs.PC == w.shadow[top].pc && (newSP == w.shadow[top].sp || w.shadow[top].sp == 0):
			w.shadow = w.shadow[:top]
		}
	}
}

func (w *walker) compare(regs sframe.Registers) {
	for w.variant = range variants {
		counts := w.counts[w.variant]
		ending := w.walk(&regs)
		if e, ok := w.stepper.(*emulated); ok && ending == "register lost" {
			e.addFloating(&regs)
			ending = w.walk(&regs)
		}
		counts["instructions"]++
		if counts[ending]++; ending != "complete" {
			continue
		}
		if m := w.moduleAt(regs.PC); m != nil && strings.HasPrefix(m.Text.Find(regs.PC-m.bias).Name, ".plt") {
			counts["in a PLT"]++
		} else if m != nil {
			if _, row, _ := m.tables[w.variant].Lookup(regs.PC); row.SignedRA {
				counts["signed"]++
			}
		}
		if slices.ContainsFunc(w.shadow, func(f frame) bool { return f.signal }) {
			counts["under a signal"]++
		}
	}
}

// walk returns "complete", or the limit of the format that ended the trace.
func (w *walker) walk(regs *sframe.Registers) string {
	var c sframe.Cursor
	c.Reset(sframe.ABI(w.arch.ABI), w, regs)
	for depth, want := range slices.Backward(w.shadow) {
		at := c.PC()
		if c.IsReturnAddress() {
			at--
		}
		callee := c.Registers()
		if !c.Step() {
			if fault := w.faultOfCFI(at, &callee, want); fault != "" && c.End() == sframe.EndNoProgress {
				return fault
			}
			return w.explain(c.End(), at, regs.PC)
		}
		now := c.Registers()
		sp, _ := now.Get(w.arch.SP)
		fp, knowsFP := now.Get(w.arch.FP)
		if c.PC() == want.pc && c.IsReturnAddress() != want.signal && (want.sp == 0 || sp == want.sp && (fp == want.fp || !knowsFP)) {
			continue
		}
		if fault := w.faultOfCFI(at, &callee, want); fault != "" {
			return fault
		}
		return w.wrong(fmt.Sprintf("at %s: the caller of %s is %s with SP %#x and FP %#x, not %s, %#x, %#x (level %d)",
			w.name(regs.PC), w.name(at), w.name(c.PC()), sp, fp, w.name(want.pc), want.sp, want.fp, depth))
	}
	return "complete"
}

// faultOfCFI recognises the places where the toolchain's own CFI is wrong, by the evidence for it.
func (w *walker) faultOfCFI(at uint64, callee *sframe.Registers, caller frame) string {
	m := w.moduleAt(at)
	if m == nil {
		return ""
	}
	plain := m.tables[1]
	f, row, _ := plain.Lookup(at)
	// GCC ends a realigned frame with "pop %rbp" and goes on saying that rbp is saved at (%rbp).
	if fp, _ := callee.Get(w.arch.FP); row.FP == (sframe.Rule{Base: sframe.Register, Reg: w.arch.FP, Deref: true}) && fp == caller.fp {
		return "CFI fault: FP after a realigned frame"
	}
	// Two pieces of CFI end with the caller's stack below SP. glibc's AArch64 resolver leaves out
	// the 16 bytes that the PLT pushed, and gold's s390x PLT the 160 of the ABI.
	if _, last, _ := plain.Lookup(f.End() - 1); last.CFA.Reg == w.arch.SP && last.CFA.Offset < w.arch.CFABias && m.reports[1].Warnings != nil {
		return "CFI fault: CFA below SP"
	}
	return ""
}

func (w *walker) wrong(message string) string {
	if w.counts[w.variant]["wrong"] < 3 {
		w.Errorf("%s compact=%v: %s", variants[w.variant].Version, variants[w.variant].Compact, message)
	}
	return "wrong"
}

func (w *walker) explain(end sframe.End, at, top uint64) string {
	if m := w.moduleAt(at); m != nil {
		for _, skip := range m.reports[w.variant].Skips {
			if end == sframe.EndNoTable && at-m.bias >= skip.Start && at-m.bias < skip.End && skip.Reason != "unknown-stub" {
				return skip.Reason
			}
		}
		_, row, _ := m.tables[w.variant].Lookup(at)
		for _, rule := range []sframe.Rule{row.CFA, row.RA, row.FP} {
			if end == sframe.EndRegisterUnknown && rule.Base == sframe.Register && rule.Reg != w.arch.SP {
				return "register lost"
			}
		}
	}
	return w.wrong(fmt.Sprintf("at %s: the trace ends in %s with %s", w.name(top), w.name(at), end))
}
