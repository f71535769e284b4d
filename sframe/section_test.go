package sframe_test

import (
	"encoding/hex"
	"fmt"
	"strings"
	"testing"

	"github.com/sframegen/sframegen/sframe"
)

func unhex(s string) []byte {
	b, err := hex.DecodeString(strings.Join(strings.Fields(s), ""))
	if err != nil {
		panic(err)
	}
	return b
}

// These are laid out from the specification. Each is loaded at 0x2000 and has one function at 0x1000.
var tables = map[string]struct {
	hex  string
	want map[uint64]string // by offset in the function
}{
	"v1, repeating": {
		"e2de 01 01 03 00 f8 00 01000000 02000000 06000000 00000000 11000000   00f0ffff 20000000 00000000 02000000 10   000308 0b0310",
		map[uint64]string{0: "sp+8 u c-8", 11: "sp+16 u c-8", 16: "sp+8 u c-8", 28: "sp+16 u c-8", 32: "none"},
	},
	"v2 from the section, with an outermost row": {
		"e2de 02 01 03 00 f8 00 01000000 03000000 0f000000 00000000 14000000   00f0ffff 00020000 00000000 03000000 01 00 0000   00000308 0001 24 0001 f0ff 1001 00 00",
		map[uint64]string{0xff: "sp+8 u c-8", 0x100: "fp+256 c-16 c-8", 0x110: "outermost"},
	},
	"v2 PC-relative and unsorted, signed with key B": {
		"dee2 02 04 01 00 00 00 00000001 00000002 00000009 00000000 00000014   ffffefe4 00000010 00000000 00000002 20 00 0000   008510f8 04 87 20f8f0",
		map[uint64]string{0: "sp+16 u c-8 signed B", 4: "sp+32 c-16 c-8 signed B"},
	},
	"v2 s390x, scaled, padded and in a register": {
		"dee2 02 05 04 00 00 00 00000001 00000002 00000009 00000000 00000014   ffffefe4 00000010 00000000 00000002 00 00 0000   00 07 00 00 23 04 04 16 d0",
		map[uint64]string{0: "sp+160 f2+0 u", 4: "fp+336 u c-48"},
	},
	"v3 flexible signal frame": {
		"e2de 03 05 03 00 f8 00 01000000 02000000 12000000 00000000 10000000   e4efffffffffffff 10000000 00000000   0200 80 01 00   00 0a 33f8 00 3300  04 08 5100 0900",
		map[uint64]string{0: "*(fp-8) *(fp+0) c-8 signal", 4: "r10+0 u rdx+0 signal"},
	},
	"v3 without rows": {
		"e2de 03 05 02 00 00 00 01000000 00000000 05000000 00000000 10000000   e4efffffffffffff 10000000 00000000   0000 00 00 00",
		map[uint64]string{0: "outermost", 16: "none"},
	},
}

func describe(s *sframe.Section, pc uint64) string {
	f, row, ok := s.Lookup(pc)
	switch {
	case !ok:
		return "none"
	case row.Outermost():
		return "outermost"
	}
	text := fmt.Sprint(row.CFA.Format(s.ABI()), " ", row.FP.Format(s.ABI()), " ", row.RA.Format(s.ABI()))
	for i, set := range []bool{row.SignedRA, f.KeyB, f.Signal} {
		if set {
			text += []string{" signed", " B", " signal"}[i]
		}
	}
	return text
}

func TestLookup(t *testing.T) {
	for name, c := range tables {
		s, err := sframe.Parse(unhex(c.hex), 0x2000)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if got := describe(s, 0xfff); got != "none" {
			t.Errorf("%s: before the function: %s", name, got)
		}
		for offset, want := range c.want {
			if got := describe(s, 0x1000+offset); got != want {
				t.Errorf("%s at +%d: got %s, want %s", name, offset, got, want)
			}
		}
		if n := testing.AllocsPerRun(10, func() { s.Lookup(0x1004) }); n != 0 {
			t.Errorf("%s: %v allocations", name, n)
		}
	}
}

func TestDamageIsNamed(t *testing.T) {
	for _, c := range []struct {
		at    int
		value byte
		want  string
	}{
		{0, 0, "no SFrame magic"}, {2, 9, "version 9"}, {4, 9, "ABI 9"}, {4, 4, "other byte order"}, {8, 9, "only 62"},
		{40, 99, "FDE 0: its rows lie outside"}, {46, 3, "width"}, {47, 2, "FDE type"}, {46, 0x10, "block size of 0"},
		{44, 3, "row 2: it runs past"}, {50, 0x06, "row 0: its number of words"}, {51, 0x37, "control word"},
	} {
		data := unhex(tables["v3 flexible signal frame"].hex)
		data[c.at] = c.value
		s, err := sframe.Parse(data, 0x2000)
		if err == nil {
			_, err = s.Rows(nil, 0)
		}
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("byte %d = %#x: got %v, want %q", c.at, c.value, err, c.want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, c := range tables {
		f.Add(unhex(c.hex))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		s, err := sframe.Parse(data, 0x2000)
		if err != nil {
			return
		}
		for i := range min(s.NumFuncs(), 50) {
			fn, _ := s.Func(i)
			rows, _ := s.Rows(nil, i)
			for _, row := range append(rows[:min(len(rows), 50)], sframe.Row{Offset: fn.Size - 1}) {
				pc := fn.Start + uint64(row.Offset)
				if found, _, ok := s.Lookup(pc); ok && pc-found.Start >= uint64(found.Size) {
					t.Fatalf("Lookup(%#x) gave %+v", pc, found)
				}
			}
		}
	})
}
