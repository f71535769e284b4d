package cfi_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sframegen/sframegen/cfi"
	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/testing/synth"
)

var x86, a64, a64BE = arch.ForABI(3), arch.ForABI(2), arch.ForABI(1)

func config(a *arch.Arch) cfi.Config {
	return cfi.Config{Addr: 0x5000, BigEndian: a.Order.Big, SP: a.SP, FP: a.FP, PC: a.PC, SignsRA: a.SignsRA}
}

func parse(t *testing.T, data []byte, c cfi.Config) *cfi.Section {
	t.Helper()
	s, err := cfi.Parse(data, c)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func show(e *cfi.Evaluator, r cfi.Rule, pc uint64) string {
	v, _, ok := e.Reduce(r, pc)
	if !ok {
		return map[cfi.Kind]string{cfi.Unspecified: "-", cfi.Same: "same", cfi.Undefined: "undef", cfi.AtExpression: "?", cfi.ValueExpression: "?"}[r.Kind]
	}
	s := fmt.Sprintf("r%d%+d", v.Reg, v.Offset)
	if v.FromCFA {
		s = fmt.Sprintf("c%+d", v.Offset)
	}
	if v.Deref {
		return "[" + s + "]"
	}
	return s
}

// rows gives "offset CFA FP RA" for each row that differs from the last.
func rows(f *cfi.FDE) string {
	var e cfi.Evaluator
	var out []string
	last := ""
	for e.Reset(f); e.Next(); {
		r := e.Row()
		s := strings.Join([]string{show(&e, r.CFA, r.Start), show(&e, r.FP, r.Start), show(&e, r.RA, r.Start)}, " ") + strings.Repeat("!", int(r.Signing))
		if s != last {
			out, last = append(out, fmt.Sprint(r.Start-f.Start, " ", s)), s
		}
	}
	if e.Err() != nil {
		_, cause, _ := strings.Cut(e.Err().Error(), ": ")
		out = append(out, cause)
	}
	return strings.Join(out, "; ")
}

// The CIE has a code factor of 2 and a data factor of -8. Expected rows follow DWARF 5, section 6.4.2.
func TestInstructions(t *testing.T) {
	const entry = "0 r7+8 - [c-8]"
	for name, c := range map[string]struct {
		arch       *arch.Arch
		code, want string
	}{
		"none":                 {x86, "", entry},
		"advances":             {x86, "\x41\x0e\x10\x02\x02\x0e\x18\x03\x01\x00\x0e\x20\x04\x01\x00\x00\x00\x0e\x28", entry + "; 2 r7+16 - [c-8]; 6 r7+24 - [c-8]; 8 r7+32 - [c-8]; 10 r7+40 - [c-8]"},
		"advance_loc8":         {x86, "\x1d\x03\x00\x00\x00\x00\x00\x00\x00\x0e\x10", entry + "; 6 r7+16 - [c-8]"},
		"big-endian advance":   {a64BE, "\x03\x00\x02\x0e\x10", "0 r31+0 - -; 4 r31+16 - -"},
		"set_loc":              {x86, "\x01\x07\x10\x00\x00\x00\x00\x00\x00\x0e\x10", entry + "; 7 r7+16 - [c-8]"},
		"set_loc backwards":    {x86, "\x42\x01\x00\x10\x00\x00\x00\x00\x00\x00", entry + "; DW_CFA_set_loc goes backwards"},
		"row at the end":       {x86, "\x72\x0e\x10", entry},
		"fault past the end":   {x86, "\x73\x26", entry},
		"offsets":              {x86, "\x86\x02\x41\x05\x06\x03\x41\x11\x06\x7f\x41\x2f\x06\x02", "0 r7+8 [c-16] [c-8]; 2 r7+8 [c-24] [c-8]; 4 r7+8 [c+8] [c-8]; 6 r7+8 [c+16] [c-8]"},
		"val_offsets":          {x86, "\x14\x06\x02\x41\x15\x06\x7e", "0 r7+8 c-16 [c-8]; 2 r7+8 c+16 [c-8]"},
		"register rules":       {x86, "\x09\x06\x03\x07\x10\x41\x08\x06", "0 r7+8 r3+0 undef; 2 r7+8 same undef"},
		"restore is the CIE's": {x86, "\x86\x02\x90\x03\x41\xc6\x06\x10", "0 r7+8 [c-16] [c-24]; 2 r7+8 - [c-8]"},
		"CFA forms":            {x86, "\x12\x06\x7e\x41\x13\x7d\x41\x0d\x03\x41\x0c\x07\x90\x03", "0 r6+16 - [c-8]; 2 r6+24 - [c-8]; 4 r3+24 - [c-8]; 6 r7+400 - [c-8]"},
		"nested states":        {x86, "\x0a\x0e\x10\x41\x0a\x0c\x06\x20\x86\x02\x41\x0b\x41\x0b", "0 r7+16 - [c-8]; 2 r6+32 [c-16] [c-8]; 4 r7+16 - [c-8]; 6 r7+8 - [c-8]"},
		"others are dropped":   {x86, "\x83\x02\x2e\x10\x10\x03\x01\x96\x16\x0c\x01\x30\x41\x83\x82\x01\xc3\x00", entry},
		"expressions":          {x86, "\x0f\x03\x76\x78\x06\x10\x06\x02\x76\x00\x16\x10\x02\x38\x1c", "0 [r6-8] [r6+0] c-8"},
		"load then add":        {x86, "\x0f\x05\x77\x18\x06\x23\x08", "0 ? - [c-8]"},
		"two loads":            {x86, "\x10\x06\x03\x77\x00\x06", "0 r7+8 ? [c-8]"},
		"stack operations":     {x86, "\x0f\x0e\x09\xfe\x92\x07\x04\x16\x1f\x12\x1e\x22\x31\x13\x94\x08", "0 [r7+8] - [c-8]"},
		"after an expression":  {x86, "\x0f\x03\x76\x78\x06\x0e\x18\x41\x0d\x07", "0 [r6-8] - [c-8]; 2 r7+24 - [c-8]"},
		"signing is state":     {a64, "\x2d\x41\x0a\x2d\x41\x0b\x41\xe2\x41\x2c", "0 r31+0 - -!; 2 r31+0 - -; 4 r31+0 - -!; 6 r31+0 - -; 8 r31+0 - -!!!"},
		"signing by constant":  {a64, "\x16\x22\x01\x31", "0 r31+0 - -!"},
		"signing elsewhere":    {x86, "\x41\x2d", entry + "; unknown opcode 0x2d"},
		"nothing remembered":   {x86, "\x41\x0b", entry + "; DW_CFA_restore_state has nothing to restore"},
		"nested too deep":      {x86, strings.Repeat("\x0a", 257), "DW_CFA_remember_state nests deeper than 256"},
		"cut operand":          {x86, "\x41\x0f\x7f", entry + "; the record ends inside a field"},
		"huge number":          {x86, "\x0e" + strings.Repeat("\xff", 10) + "\x01", "a number does not fit 64 bits"},
	} {
		t.Run(name, func(t *testing.T) {
			e := synth.EHFrame{Arch: c.arch}
			initial := map[bool]string{true: "\x0c\x07\x08\x90\x01", false: "\x0c\x1f\x00"}[c.arch == x86]
			e.FDE(e.Record(0, append(synth.Code("\x01z\x00\x02\x78").Op(byte(c.arch.RA), 0), initial...)), 0x1000, 100, synth.Code(c.code))
			if got := rows(&parse(t, e.Bytes, config(c.arch)).FDEs[0]); got != c.want {
				t.Errorf("got  %s\nwant %s", got, c.want)
			}
		})
	}
}

func TestPointerEncodings(t *testing.T) {
	const field = 0x5000 + 20 + 8 // the address of the FDE's start
	for encoding, c := range map[byte]struct {
		fields string
		start  uint64
	}{
		0x00: {"\x34\x12\x00\x00\x00\x00\x00\x00\x10\x00\x00\x00\x00\x00\x00\x00", 0x1234},
		0x01: {"\xb4\x24\x10", 0x1234},
		0x02: {"\x34\xf2\x10\x00", 0xf234},
		0x03: {"\x34\x12\x00\xf0\x10\x00\x00\x00", 0xf0001234},
		0x14: {"\x04\x00\x00\x00\x00\x00\x00\x00\x10\x00\x00\x00\x00\x00\x00\x00", field + 4},
		0x19: {"\x7c\x10", field - 4},
		0x1a: {"\xfc\xff\x10\x00", field - 4},
		0x1b: {"\xfc\xff\xff\xff\x10\x00\x00\x00", field - 4},
		0x1c: {"\xfc\xff\xff\xff\xff\xff\xff\xff\x10\x00\x00\x00\x00\x00\x00\x00", field - 4},
		0x22: {"\x04\x00\x10\x00", 0x7004},
		0x32: {"\x04\x00\x10\x00", 0x9004},
		0x50: {"....\x34\x12\x00\x00\x00\x00\x00\x00\x10\x00\x00\x00\x00\x00\x00\x00", 0x1234},
		0x82: {"\x04\x00\x10\x00", 0x104},
	} {
		e := synth.EHFrame{Arch: x86}
		e.Record(0, append(synth.Code("\x01zR\x00\x01\x78\x10\x01"), encoding))
		e.Record(len(e.Bytes)+4, synth.Code(c.fields+"\x00"))
		cfg := config(x86)
		cfg.TextAddr, cfg.DataAddr, cfg.ReadPointer = 0x7000, 0x9000, func(addr uint64) (uint64, bool) { return addr + 0x100, true }
		if s := parse(t, e.Bytes, cfg); len(s.FDEs) != 1 || s.FDEs[0].Start != c.start || s.FDEs[0].Size != 16 {
			t.Errorf("encoding %#x: got %+v, faults %v; want start %#x", encoding, s.FDEs, s.Faults, c.start)
		}
	}
}

func TestAugmentations(t *testing.T) {
	e := synth.EHFrame{Arch: a64}
	e.Record(0, synth.Code("\x03zPLRSBG\x00\x04\x78\x0f\x07\x9bPPPP\x1b\x02\x0c\x1f\x10"))
	e.Record(len(e.Bytes)+4, synth.Code("\x00\x10\x08\x00\x04LSDA\x8f\x01"))
	f := &parse(t, e.Bytes, config(a64)).FDEs[0]
	if got := rows(f); got != "0 r31+16 - [c-8]" || !f.Signal() || !f.KeyB() || f.ReturnColumn() != 15 || f.Start != 0x1000 {
		t.Errorf("got %s, %+v", got, f)
	}
}

// The LSB gives a long record's ID four bytes, DWARF eight.
func TestLongRecords(t *testing.T) {
	for _, a := range []*arch.Arch{a64, a64BE} {
		for _, c := range []struct {
			idSize     int
			debugFrame bool
		}{{4, false}, {8, false}, {8, true}} {
			var data []byte
			record := func(id uint64, body []byte) {
				data = a.Order.Append(append(data, "\xff\xff\xff\xff"...), 8, uint64(c.idSize+len(body)))
				data = append(a.Order.Append(data, c.idSize, id), body...)
			}
			cfg, cieID := config(a), uint64(0)
			if cfg.DebugFrame = c.debugFrame; c.debugFrame {
				cieID = ^cieID
			}
			record(cieID, []byte("\x01\x00\x01\x78\x1e\x0c\x1f\x00"))
			pointer := uint64(len(data) + 12)
			if c.debugFrame {
				pointer = 0
			}
			record(pointer, append(a.Order.Append(a.Order.Append(nil, 8, 0x1000), 8, 8), "\x44\x0e\x10"...))
			if s := parse(t, data, cfg); len(s.FDEs) != 1 || s.FDEs[0].Start != 0x1000 || rows(&s.FDEs[0]) != "0 r31+0 - -; 4 r31+16 - -" {
				t.Errorf("%s %+v: %+v, faults %v", a.Name, c, s.FDEs, s.Faults)
			}
		}
	}
}

func threeFunctions() (data []byte, second int) {
	e := synth.EHFrame{Arch: x86}
	cie := e.CIE("", 16, synth.Entry(x86))
	e.FDE(cie, 0x1000, 16, nil)
	second = e.FDE(cie, 0x2000, 16, synth.Code("\x41\x0e\x10\x41\x0e\x18\x41\x0e\x20\x41\x0e\x28"))
	e.FDE(cie, 0x3000, 16, nil)
	return e.Bytes, second
}

func TestDamageCostsOneFunction(t *testing.T) {
	for name, damage := range map[string]func(record []byte){
		"length too large": func(b []byte) { b[3] = 0x7f },
		"length too small": func(b []byte) { b[0] -= 8 },
		"CIE pointer":      func(b []byte) { b[4]-- },
		"augmentation":     func(b []byte) { b[24] = 0x7f },
	} {
		data, second := threeFunctions()
		damage(data[second:])
		s := parse(t, data, config(x86))
		var starts []uint64
		for _, f := range s.FDEs {
			starts = append(starts, f.Start)
		}
		if !slices.Equal(starts, []uint64{0x1000, 0x3000}) || len(s.Faults) != 1 || s.Faults[0].Offset != second {
			t.Errorf("%s: functions %#x, faults %v", name, starts, s.Faults)
		}
	}
}

func TestRecordsBehindATerminator(t *testing.T) {
	data, _ := threeFunctions()
	if s := parse(t, slices.Concat(data, make([]byte, 4), data), config(x86)); len(s.FDEs) != 6 || s.Faults != nil {
		t.Errorf("%d FDEs, faults %v", len(s.FDEs), s.Faults)
	}
}

func TestPLTExpressionForAnyConstants(t *testing.T) {
	for _, c := range []struct{ mask, threshold byte }{{15, 11}, {15, 9}, {7, 5}, {31, 10}} {
		e := synth.EHFrame{Arch: x86}
		e.FDE(e.CIE("", 16, nil), 0x1000, 64, synth.Code{0x0f}.Block(synth.Code{0x77, 8, 0x80, 0, 0x30 + c.mask, 0x1a, 0x30 + c.threshold, 0x2a, 0x33, 0x24, 0x22}))
		var ev cfi.Evaluator
		ev.Reset(&parse(t, e.Bytes, config(x86)).FDEs[0])
		ev.Next()
		for pc := uint64(0x1000); pc < 0x1040; pc++ {
			want := cfi.Value{Reg: 7, Offset: 8}
			if byte(pc)&c.mask >= c.threshold {
				want.Offset = 16
			}
			got, period, _ := ev.Reduce(ev.Row().CFA, pc)
			if diff := cmp.Diff(want, got); diff != "" || period != int(c.mask)+1 {
				t.Fatalf("%+v at %#x: period %d\n%s", c, pc, period, diff)
			}
		}
	}
}

// Moves must be nothing but a faster Next.
func checkMoves(t *testing.T, f *cfi.FDE) (moved int) {
	t.Helper()
	type run struct {
		end   uint64
		rules cfi.Rules
	}
	collect := func(withMoves bool) (runs []run) {
		add := func(end uint64, rules cfi.Rules) {
			if n := len(runs); n != 0 && runs[n-1].rules == rules {
				runs = runs[:n-1]
			}
			runs = append(runs, run{end, rules})
		}
		var e cfi.Evaluator
		for e.Reset(f); e.Next(); {
			rules := e.Row().Rules
			if add(e.Row().End, rules); withMoves {
				for _, m := range e.Moves(nil) {
					rules.CFA.Offset, moved = m.CFAOffset, moved+1
					add(m.End, rules)
				}
			}
		}
		return runs
	}
	if want, got := collect(false), collect(true); !slices.Equal(got, want) {
		t.Fatalf("got  %+v\nwant %+v", got, want)
	}
	return moved
}

func TestMoves(t *testing.T) {
	pieces := []string{"\x41\x0e\x10", "\x42\x0e\x90\x03", "\x02\x09\x0e\x08", "\x03\x01\x01", "\x0e\x80\x80\x01", "\x83\x02", "\x86\x02", "\x40", "\x00", "\x0e"}
	random, moved := rand.New(rand.NewPCG(1, 1)), 0
	for i := range 3000 {
		var code synth.Code
		for range random.IntN(12) {
			code = append(code, pieces[random.IntN(len(pieces))]...)
		}
		e := synth.EHFrame{Arch: []*arch.Arch{x86, a64BE}[i%2]}
		e.FDE(e.CIE("", 16, synth.Entry(e.Arch)), 0x1000, 1+random.Uint64N(300), code)
		moved += checkMoves(t, &parse(t, e.Bytes, config(e.Arch)).FDEs[0])
	}
	if moved < 1000 {
		t.Errorf("only %d moves", moved)
	}
}

func TestRowLimit(t *testing.T) {
	e := synth.EHFrame{Arch: x86}
	e.FDE(e.CIE("", 16, synth.Entry(x86)), 0, 1<<30, bytes.Repeat([]byte{0x41, 0xc6}, 1<<22+1))
	if got := rows(&parse(t, e.Bytes, config(x86)).FDEs[0]); !strings.HasSuffix(got, "over 4194304 rows") {
		t.Error(got)
	}
}

func TestRowsAllocateNothing(t *testing.T) {
	e := synth.EHFrame{Arch: x86}
	e.FDE(e.CIE("", 16, synth.Entry(x86)), 0, 100, synth.Code("\x41\x0a\x0e\x10\x86\x02\x41\x0f\x03\x76\x78\x06\x41\x0b"))
	f := &parse(t, e.Bytes, config(x86)).FDEs[0]
	var ev cfi.Evaluator
	if n := testing.AllocsPerRun(10, func() {
		for ev.Reset(f); ev.Next(); {
			ev.Reduce(ev.Row().CFA, 0)
		}
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func FuzzParse(f *testing.F) {
	data, _ := threeFunctions()
	f.Add(data, false, false)
	f.Add(data, true, true)
	f.Fuzz(func(t *testing.T, data []byte, debugFrame, big bool) {
		cfg := config(a64)
		cfg.DebugFrame, cfg.BigEndian, cfg.PC = debugFrame, big, 16
		var e cfi.Evaluator
		for _, fde := range parse(t, data, cfg).FDEs {
			checkMoves(t, &fde)
			at := fde.Start
			for e.Reset(&fde); e.Next(); at = e.Row().End {
				if r := e.Row(); r.Start != at || r.End <= at {
					t.Fatalf("row %+v does not go on from %#x", r, at)
				}
				e.Reduce(e.Row().CFA, at)
				e.Reduce(e.Row().RA, at)
			}
			if e.Err() == nil && at != fde.Start+fde.Size {
				t.Fatalf("the rows of %+v end at %#x", fde, at)
			}
		}
	})
}
