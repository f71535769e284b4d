package convert_test

import (
	"bytes"
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/sframegen/sframegen/convert"
	"github.com/sframegen/sframegen/elfwrite"
	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/check"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/source"
	"github.com/sframegen/sframegen/internal/sys/parallel"
	"github.com/sframegen/sframegen/internal/sys/splice"
	"github.com/sframegen/sframegen/internal/testing/fixture"
	"github.com/sframegen/sframegen/internal/testing/synth"
	"github.com/sframegen/sframegen/sframe"
)

var x86 = arch.ForABI(3)

func run(in []byte, o convert.Options) ([]byte, *convert.Report, error) {
	var out splice.Buffer
	report, err := convert.New(o).File(context.Background(), &out, bytes.NewReader(in), int64(len(in)))
	return out.Bytes, report, err
}

func open(file []byte) *source.File {
	return source.New(fixture.Must(program.Open(bytes.NewReader(file), int64(len(file)), program.Options{})), parallel.NewPool(1))
}

// converted returns a converted file that has passed verification with both evaluators.
func converted(t *testing.T, in []byte, o convert.Options) (*source.File, *program.Table, *convert.Report) {
	t.Helper()
	out, report, err := run(in, o)
	if err != nil {
		t.Fatal(err)
	}
	p := open(out)
	table := fixture.Must(p.Table())
	v := fixture.Must(check.Verify(context.Background(), p, table, check.Options{CrossCheck: true}))
	if v.Wrong != 0 || v.Missing != 0 || v.Faults != nil || v.Cross.Mismatches != nil || v.Right != report.CoveredBytes {
		t.Fatalf("%+v: %+v, faults %v, delve %+v; reported %d covered", o, v.Bytes, v.Faults, v.Cross, report.CoveredBytes)
	}
	return p, table, report
}

// rowAt gives "CFA FP RA", or the reason that the report has for no row.
func rowAt(table *program.Table, report *convert.Report, pc uint64) string {
	f, row, ok := table.Lookup(pc)
	if !ok {
		if i := slices.IndexFunc(report.Skips, func(s convert.Skip) bool { return s.Start <= pc && pc < s.End }); i >= 0 {
			return report.Skips[i].Reason
		}
		return "none"
	}
	if row.Outermost() {
		return "end"
	}
	s := fmt.Sprint(row.CFA.Format(report.ABI), " ", row.FP.Format(report.ABI), " ", row.RA.Format(report.ABI))
	for i, set := range []bool{row.SignedRA, row.SignedRA && f.KeyB, f.Signal} {
		if set {
			s += []string{" signed", " B", " signal"}[i]
		}
	}
	return s
}

// profile lists every change of rowAt in [start, end).
func profile(table *program.Table, report *convert.Report, start, end uint64) string {
	var changes []string
	last := ""
	for pc := start; pc < end; pc++ {
		if row := rowAt(table, report, pc); row != last {
			changes, last = append(changes, fmt.Sprint(pc-start, " ", row)), row
		}
	}
	return strings.Join(changes, "; ")
}

// The expected rows are those in the head lines of testdata/cases, from the start of .text.
func TestCases(t *testing.T) {
	const sp8, sp16, s390 = "sp+8 u c-8", "sp+16 u c-8", "sp+160 u u"
	cases := map[string]struct{ v3, v2 string }{ // v2 is left out where it is the same
		"aarch64-cfa-other-register": {
			"0 sp+0 u u; 4 sp+16 u c-8; 8 x20+16 u c-8; 20 sp+16 u c-8; 24 sp+0 u u",
			"0 sp+0 u u; 4 sp+16 u c-8; 8 cfa-register; 20 sp+16 u c-8; 24 sp+0 u u",
		},
		"aarch64-pac-b-key":   {v3: "0 sp+0 u u; 4 sp+0 u u signed B; 8 sp+0 u u; 16 sp+0 u u signed; 20 sp+0 u u"},
		"aarch64-pac-with-pc": {v3: "0 sp+0 u u; 4 signed-with-pc; 20 sp+0 u u"},
		"aarch64-sve-frame": {
			v3: "0 sp+0 u u; 4 cfa-expression; 12 sp+0 u u; 20 sp+16 c-16 c-8; 24 fp+16 c-16 c-8; 44 sp+16 c-16 c-8; 48 sp+0 u u",
		},
		"aarch64-unknown-opcode": {v3: "0 sp+0 u u; 4 bad-cfi; 12 sp+0 u u"},
		"s390x-biased-cfa":       {v3: "0 " + s390 + "; 6 sp+160 c-72 c-48; 10 sp+336 c-72 c-48; 14 fp+336 c-72 c-48; 22 " + s390},
		"s390x-saved-in-fpr":     {v3: "0 " + s390 + "; 4 sp+160 f2+0 u; 8 sp+160 f2+0 f4+0; 16 sp+160 f2+0 u; 20 " + s390},
		"s390x-sp-val-offset":    {v3: "0 " + s390 + "; 4 sp+224 u u; 8 " + s390 + "; 14 sp-rule"},
		"x86_64-cfa-load-then-add": {
			"0 " + sp8 + "; 3 rax+8 u c-8; 16 cfa-expression; 22 " + sp8,
			"0 " + sp8 + "; 3 cfa-register; 16 cfa-expression; 22 " + sp8,
		},
		"x86_64-cie-only":         {v3: "0 " + sp8 + "; 5 none; 7 " + sp8},
		"x86_64-debug-frame-only": {v3: "0 " + sp8 + "; 4 sp+32 u c-8; 8 " + sp8},
		"x86_64-huge-frame": {
			v3: "0 " + sp8 + "; 13 offset-range; 16 " + sp8 + "; 21 sp+120 u c-8; 22 sp+128 u c-8; 29 sp+32760 u c-8; 30 sp+32768 u c-8; 37 " + sp8,
		},
		"x86_64-negative-cfa": {v3: "0 " + sp8 + "; 4 sp+48 u c-8; 12 " + sp8 + "; 17 sp-32 u c-8"},
		"x86_64-outermost":    {"0 " + sp8 + "; 4 end", "0 " + sp8 + "; 4 outermost"},
		"x86_64-plt-expression": {
			v3: "0 " + sp16 + "; 6 sp+24 u c-8; 16 " + sp8 + "; 27 " + sp16 + "; 32 " + sp8 + "; 43 " + sp16 + "; 48 " + sp8 + "; 59 " + sp16,
		},
		"x86_64-ra-in-register": {"0 " + sp8 + "; 1 sp+0 u rdx+0; 9 " + sp8, "0 " + sp8 + "; 1 ra-rule; 9 " + sp8},
		"x86_64-realigned-stack": {
			"0 " + sp8 + "; 5 r10+0 u c-8; 17 r10+0 *(fp+0) c-8; 19 *(fp-8) *(fp+0) c-8; 27 r10+0 *(fp+0) c-8; 28 r10+0 u c-8; 32 " + sp8,
			"0 " + sp8 + "; 5 cfa-register; 19 cfa-indirect; 27 cfa-register; 32 " + sp8,
		},
		"x86_64-set-loc":         {v3: "0 " + sp8 + "; 1 " + sp16 + "; 3 " + sp8},
		"x86_64-signal-frame":    {"0 *(sp+160) *(sp+120) *(sp+168) signal", "refused"},
		"x86_64-zero-length-fde": {v3: "0 " + sp8 + "; 1 " + sp16 + "; 2 " + sp8},
	}
	for _, path := range fixture.All(t, "cases") {
		name := strings.TrimSuffix(strings.TrimPrefix(path, "cases/"), ".so")
		for _, o := range []convert.Options{{Version: 2}, {Version: 3}, {Version: 2, Compact: true}, {Version: 3, Compact: true}} {
			want := cases[name].v3
			if o.Version == sframe.V2 && cases[name].v2 != "" {
				want = cases[name].v2
			}
			if want == "refused" {
				if _, report, err := run(fixture.Read(t, path), o); err == nil || !report.Skips[0].InV3 {
					t.Errorf("%s: %v, %+v", name, err, report)
				}
				continue
			}
			p, table, report := converted(t, fixture.Read(t, path), o)
			if got := profile(table, report, p.Text[0].Start, p.Text[0].End); got != want {
				t.Errorf("%s, %+v:\ngot  %s\nwant %s", name, o, got, want)
			}
			f, _, _ := table.Lookup(p.Text[0].Start + 20)
			switch {
			case name == "x86_64-plt-expression" && f.Repeat != 16,
				name == "aarch64-pac-b-key" && report.FDEs != 2,
				name == "x86_64-zero-length-fde" && report.FDEs != 1,
				name == "aarch64-unknown-opcode" && !strings.Contains(report.Skips[0].Detail, "opcode 0x26"),
				(name == "x86_64-negative-cfa") != (len(report.Warnings) == 1):
				t.Errorf("%s, %+v: FDE %+v, report %+v", name, o, f, report)
			}
		}
	}
}

// The expected rows follow from the instructions that llvm-objdump shows.
func TestPLTsWithoutCFI(t *testing.T) {
	const armHead = "0 sp+0 u u; 4 sp+16 u c-8; 32 sp+0 u u"
	for name, want := range map[string]string{
		"lld-x86_64":       "0 sp+16 u c-8; 6 sp+24 u c-8; 16 sp+8 u c-8; 27 sp+16 u c-8; 32 sp+8 u c-8; 43 sp+16 u c-8",
		"ibt-x86_64":       "0 sp+16 u c-8; 6 sp+24 u c-8; 16 sp+8 u c-8; 25 sp+16 u c-8; 32 sp+8 u c-8; 41 sp+16 u c-8 | 0 sp+8 u c-8",
		"mold-x86_64":      "0 sp+8 u c-8; 6 sp+16 u c-8; 12 sp+24 u c-8; 32 sp+8 u c-8",
		"retpoline-x86_64": "0 unknown-stub",
		"lld-aarch64":      armHead, "mold-aarch64": armHead,
		"pac-aarch64": "0 sp+0 u u; 8 sp+16 u c-8; 32 sp+0 u u",
		"lld-s390x":   "0 sp+160 u u", "mold-s390x": "0 sp+160 u u",
	} {
		p, table, report := converted(t, fixture.Read(t, "plt/"+name+".so"), convert.Options{MoveHeaders: true})
		var got []string
		for _, text := range p.Text {
			if strings.HasPrefix(text.Name, ".plt") {
				got = append(got, profile(table, report, text.Start, text.End))
			}
			if f, _, _ := table.Lookup(text.End - 1); text.Name == ".plt" && report.Skips == nil && (f.Repeat == 0 || f.Start%uint64(f.Repeat) != 0) {
				t.Errorf("%s: the entries do not repeat: %+v", name, f)
			}
		}
		if strings.Join(got, " | ") != want {
			t.Errorf("%s:\ngot  %s\nwant %s", name, strings.Join(got, " | "), want)
		}
	}
}

func TestWithoutSectionHeaders(t *testing.T) {
	p, table, report := converted(t, fixture.Read(t, "no-sections"), convert.Options{Version: sframe.V3})
	if len(p.ELF.Sections) != 0 || report.Functions != 5 || report.CoveredBytes != report.CFIBytes || report.StubBytes == 0 {
		t.Errorf("%d sections, %+v", len(p.ELF.Sections), report)
	}
	if got := rowAt(table, report, p.ELF.Header.Entry); got != "end" {
		t.Errorf("the entry point has %s", got)
	}
}

func TestOverlapsAndStrays(t *testing.T) {
	e := synth.EHFrame{Arch: x86}
	cie, push := e.CIE("", 16, synth.Entry(x86)), synth.Code{}.Op(0x0e, 16)
	for _, f := range []struct {
		start, size uint64
		code        synth.Code
	}{{40, 8, nil}, {0, 8, nil}, {0, 8, nil}, {8, 16, nil}, {12, 4, push}, {24, 8, push}, {24, 8, nil}, {60, 8, nil}, {1 << 20, 8, nil}} {
		e.FDE(cie, synth.TextAddr+f.start, f.size, f.code)
	}
	_, table, report := converted(t, synth.Library(x86, bytes.Repeat([]byte{0x50}, 64), e.Bytes, 2), convert.Options{})
	const want = "0 sp+8 u c-8; 12 overlap; 16 sp+8 u c-8; 24 overlap; 32 none; 40 sp+8 u c-8; 48 none"
	if got := profile(table, report, synth.TextAddr, synth.TextAddr+64); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

// wantProfile converts a library with one FDE of 12 bytes for each piece of CFI, all at one address.
func wantProfile(t *testing.T, a *arch.Arch, flags, want string, copies ...synth.Code) {
	t.Helper()
	e := synth.EHFrame{Arch: a}
	cie := e.CIE(flags, a.RA, synth.Entry(a))
	e.FDE(cie, synth.TextAddr+12, 4, nil)
	for _, code := range copies {
		e.FDE(cie, synth.TextAddr, 12, code)
	}
	_, table, report := converted(t, synth.Library(a, bytes.Repeat([]byte{0x50}, 16), e.Bytes, 2), convert.Options{Version: sframe.V3})
	if got := profile(table, report, synth.TextAddr, synth.TextAddr+12); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestCopiesWithExpressions(t *testing.T) {
	loaded := func(offset int64) synth.Code {
		return synth.Code{0x44, 0x0f}.Block(synth.Code{0x76}.Signed(offset).Op(0x06))
	}
	wantProfile(t, x86, "", "0 sp+8 u c-8; 4 *(fp-8) u c-8", loaded(-8), loaded(-8), loaded(-8).Op(0x42).Op(0x0a))
	wantProfile(t, x86, "", "0 overlap", loaded(-8), loaded(-16))
	// sp + 8 + 8 * (pc & mask != 0)
	varying := func(mask byte) synth.Code {
		return synth.Code{0x0f}.Block(synth.Code{0x77, 8, 0x80, 0, 0x30 + mask, 0x1a, 0x30, 0x2e, 0x33, 0x24, 0x22})
	}
	wantProfile(t, x86, "", "0 sp+8 u c-8; 8 sp+16 u c-8", varying(8), varying(8))
	wantProfile(t, x86, "", "0 overlap", varying(8), varying(12))
}

func TestUndefinedCFAHasItsOwnReason(t *testing.T) {
	e := synth.EHFrame{Arch: x86}
	e.FDE(e.CIE("", 16, synth.Code{}.Op(0x11, 16).Signed(-8)), synth.TextAddr, 8, synth.Code{0x44}.Op(0x0c, 7, 8))
	_, table, report := converted(t, synth.Library(x86, make([]byte, 8), e.Bytes, 2), convert.Options{})
	if got := profile(table, report, synth.TextAddr, synth.TextAddr+8); got != "0 "+convert.SkipCFAUndefined+"; 4 sp+8 u c-8" {
		t.Error(got)
	}
}

func TestDestinationMustBeEmptyAndReadable(t *testing.T) {
	path := filepath.Join(t.TempDir(), "out")
	writeOnly := fixture.Must(os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600))
	defer writeOnly.Close()
	used := &splice.Buffer{Bytes: []byte("old")}
	for _, name := range []string{"hello-x86_64", "mixed.a"} {
		in := fixture.Read(t, name)
		for want, dst := range map[string]elfwrite.Destination{"not empty": used, "open for reading": writeOnly} {
			_, err := convert.New(convert.Options{}).File(context.Background(), dst, bytes.NewReader(in), int64(len(in)))
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: %v, want %q", name, err, want)
			}
		}
	}
	if string(used.Bytes) != "old" || fixture.Must(os.Stat(path)).Size() != 0 {
		t.Error("something was written")
	}
}

func TestErrorsNameNoFlags(t *testing.T) {
	for name, o := range map[string]convert.Options{
		"cramped.so": {}, "mixed.a": {Compact: true}, "hello-x86_64": {Compact: true, Version: sframe.V1}, "macho/universal.dylib": {},
	} {
		in := fixture.Read(t, name)
		_, _, fileErr := run(in, o)
		_, _, tableErr := convert.New(o).Table(context.Background(), bytes.NewReader(in), int64(len(in)))
		if message := fmt.Sprint(fileErr, tableErr); fileErr == nil || strings.Contains(message, " --") {
			t.Errorf("%s: %s", name, message)
		}
	}
}

// s390x prologues store SP, which changes nothing. A signal frame's stored SP is that of another stack.
func TestSavedSPInASignalFrame(t *testing.T) {
	saveSP := synth.Code{0x44}.Op(0x11, 15).Signed(-40)
	wantProfile(t, arch.ForABI(4), "", "0 sp+160 u u", saveSP)
	wantProfile(t, arch.ForABI(4), "S", "0 sp+160 u u signal; 4 sp-rule", saveSP)
}

// DW_CFA_AARCH64_set_ra_state: 0 is unsigned, 1 signed with SP, and 2 with the PC too.
func TestSetRAState(t *testing.T) {
	set := func(state uint64) synth.Code { return synth.Code{}.Op(0x2b, state).Signed(-300).Op(0x44) }
	wantProfile(t, arch.ForABI(2), "", "0 sp+0 u u signed; 4 signed-with-pc; 8 sp+0 u u", slices.Concat(set(1), set(2), set(0)))
	wantProfile(t, arch.ForABI(2), "", "0 sp+0 u u; 4 bad-cfi", slices.Concat(set(0), set(9)))
	wantProfile(t, x86, "", "0 bad-cfi", set(1))
}

func manyFunctions(n int, cieSize int) []byte {
	e := synth.EHFrame{Arch: x86}
	cie := e.CIE("", 16, append(synth.Entry(x86), bytes.Repeat([]byte{0x83, 2}, cieSize/2)...))
	for i := range uint64(n) {
		e.FDE(cie, synth.TextAddr+16*(i*7919%uint64(n)), 12, synth.Code{0x41}.Op(0x0e, 16+8*(i%40)).Op(0x41+byte(i%7)).Op(0x0e, 8))
	}
	return synth.Library(x86, make([]byte, 16*n), e.Bytes, 2)
}

func TestOutputDoesNotDependOnJobs(t *testing.T) {
	in := manyFunctions(30000, 0)
	for _, compact := range []bool{false, true} {
		converted(t, in, convert.Options{Compact: compact})
		want, _, _ := run(in, convert.Options{Jobs: 1, Compact: compact})
		if got, _, _ := run(in, convert.Options{Jobs: 7, Compact: compact}); !bytes.Equal(got, want) {
			t.Errorf("compact=%v: the outputs differ", compact)
		}
	}
}

func TestMemoryIsLinear(t *testing.T) {
	allocated := func(in []byte) float64 {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		fixture.Must(convert.New(convert.Options{}).File(context.Background(), nil, bytes.NewReader(in), int64(len(in))))
		runtime.ReadMemStats(&after)
		return float64(after.TotalAlloc-before.TotalAlloc) / float64(len(in))
	}
	base := allocated(manyFunctions(10000, 0))
	for name, in := range map[string][]byte{"ten times the functions": manyFunctions(100000, 0), "a huge CIE": manyFunctions(10000, 4<<20)} {
		if got := allocated(in); got > 1.2*base {
			t.Errorf("%s: %.1f bytes for each of input, against %.1f", name, got, base)
		}
	}
}

// zeros reads as its bytes and then as zeros.
type zeros []byte

func (z zeros) ReadAt(b []byte, off int64) (int, error) {
	if len(b) > 1<<20 {
		return 0, errors.New("a huge read")
	}
	clear(b)
	copy(b, z[min(off, int64(len(z))):])
	return len(b), nil
}

func TestHugeSectionIsRefusedUnread(t *testing.T) {
	in := manyFunctions(10, 0)
	x86.Order.Put(in[open(in).ELF.Header.Shoff+2*64+32:], 8, 257<<20)
	_, _, err := convert.New(convert.Options{}).Table(context.Background(), zeros(in), 1<<30)
	if err == nil || !strings.Contains(err.Error(), "over the limit of 256 MiB") {
		t.Error(err)
	}
}

func TestRelocationsAreGNUs(t *testing.T) {
	for _, name := range []string{"v1-x86_64", "v2-x86_64", "v2-aarch64", "v3-x86_64", "v3-aarch64", "v3-s390x"} {
		in, version := fixture.Read(t, "gnu/"+name+".o"), sframe.Version(name[1]-'0')
		other, _, _ := run(in, convert.Options{Version: 2 + (version+1)%2})
		out, _, err := run(other, convert.Options{Version: version})
		if err != nil {
			t.Fatal(err)
		}
		gnu, ours := fixture.Must(elf.NewFile(bytes.NewReader(in))).Section(".rela.sframe"), fixture.Must(elf.NewFile(bytes.NewReader(out))).Section(".rela.sframe")
		if !bytes.Equal(fixture.Must(ours.Data()), fixture.Must(gnu.Data())) || ours.Link != gnu.Link || ours.Info != gnu.Info || ours.Flags != gnu.Flags {
			t.Errorf("%s:\ngot  %x\nwant %x", name, fixture.Must(ours.Data()), fixture.Must(gnu.Data()))
		}
	}
}

// Whatever the input, nothing panics, and whatever is written is right and final.
func FuzzFile(f *testing.F) {
	for i, name := range fixture.All(f, ".") {
		f.Add(fixture.Read(f, name), uint8(i))
	}
	f.Fuzz(func(t *testing.T, in []byte, choice uint8) {
		o := convert.Options{Version: sframe.Version(1 + choice%3), Compact: choice&4 != 0, Names: true, Arch: "x86_64"}
		_, _, _ = convert.New(o).Table(context.Background(), bytes.NewReader(in), int64(len(in)))
		out, report, err := run(in, o)
		if err != nil || report.Kind == "archive" {
			return
		}
		p := open(out)
		table, err := p.Table()
		if err != nil {
			t.Fatal(err)
		}
		if v, err := check.Verify(context.Background(), p, table, check.Options{}); err != nil || v.Wrong != 0 {
			t.Fatalf("%v, %+v", err, v)
		}
	})
}

func Example() {
	src, err := os.Open("../testdata/fixtures/cases/x86_64-outermost.so")
	if err != nil {
		log.Fatal(err)
	}
	info, _ := src.Stat()
	// With an empty *os.File in place of nil, the converted file is written too.
	report, err := convert.New(convert.Options{Names: true}).File(context.Background(), nil, src, info.Size())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(report.Version, "covers", report.CoveredBytes, "of", report.CFIBytes, "bytes")
	for _, skip := range report.Skips {
		fmt.Println(skip.Function, skip.Reason, "in v3:", skip.InV3)
	}
	// Output:
	// v2 covers 4 of 9 bytes
	// entry outermost in v3: true
}
