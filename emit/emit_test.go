package emit_test

import (
	"bytes"
	"debug/elf"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/sframegen/sframegen/emit"
	"github.com/sframegen/sframegen/internal/testing/fixture"
	"github.com/sframegen/sframegen/sframe"
)

func onSP(offset uint32, sp uint16, cfa int32) sframe.Row {
	return sframe.Row{Offset: offset, Frame: sframe.Frame{CFA: sframe.Rule{Base: sframe.Register, Reg: sp, Offset: cfa}}}
}

func parsed(b *emit.Builder) *sframe.Section {
	return fixture.Must(sframe.Parse(fixture.Must(b.Append(nil, 0)), 0))
}

// Given GNU's own rows, the encoding must be GNU's, byte for byte.
func TestEncodingIsGNUs(t *testing.T) {
	for _, name := range []string{"v1-x86_64", "v1-aarch64", "v2-x86_64", "v2-aarch64", "v3-x86_64", "v3-aarch64", "v3-s390x"} {
		want := fixture.Must(fixture.Must(elf.NewFile(bytes.NewReader(fixture.Read(t, "gnu/"+name+".o")))).Section(".sframe").Data())
		gnu := fixture.Must(sframe.Parse(want, 0))
		b := fixture.Must(emit.NewBuilder(gnu.ABI(), gnu.Version()))
		for i := range gnu.NumFuncs() {
			f := fixture.Must(gnu.Func(i))
			f.Start = uint64(i) << 16
			fixture.Must(0, b.Add(f, fixture.Must(gnu.Rows(nil, i))))
		}
		if got, _, err := b.AppendRelocatable(nil); err != nil || !bytes.Equal(got, want[:gnu.Size()]) {
			t.Errorf("%s: %v\ngot  %x\nwant %x", name, err, got, want)
		}
	}
}

func TestWidthsAreNarrowest(t *testing.T) {
	for _, c := range []struct {
		offset uint32
		cfa    int32
		bytes  int // of both rows
	}{{255, 127, 6}, {255, -128, 6}, {255, 128, 7}, {256, -129, 9}, {65535, 32767, 9}, {65536, 32768, 15}} {
		b := fixture.Must(emit.NewBuilder(sframe.AArch64, sframe.V2))
		fixture.Must(0, b.Add(sframe.Func{Size: 1 << 20}, []sframe.Row{onSP(0, 31, 0), onSP(c.offset, 31, c.cfa)}))
		if _, row, _ := parsed(b).Lookup(uint64(c.offset)); b.Size() != 28+20+c.bytes || row.CFA.Offset != c.cfa {
			t.Errorf("%+v: %d bytes, CFA %d", c, b.Size()-48, row.CFA.Offset)
		}
	}
}

func TestV3SplitsLongFunctions(t *testing.T) {
	rows := make([]sframe.Row, 70000)
	for i := range rows {
		rows[i] = onSP(uint32(4*i), 31, int32(16*i))
	}
	for version, fdes := range map[sframe.Version]int{sframe.V2: 1, sframe.V3: 2} {
		b := fixture.Must(emit.NewBuilder(sframe.AArch64, version))
		fixture.Must(0, b.Add(sframe.Func{Size: 4 * 70000}, rows))
		s := parsed(b)
		for _, i := range []int{65534, 65535, 69999} {
			if _, row, _ := s.Lookup(uint64(4*i + 3)); row.Frame != rows[i].Frame || s.NumFuncs() != fdes {
				t.Errorf("%s, row %d: %+v in %d FDEs", version, i, row, s.NumFuncs())
			}
		}
	}
}

func TestAddRefuses(t *testing.T) {
	for want, rows := range map[string][]sframe.Row{
		"no row at offset 0": {onSP(4, 31, 0)},
		"do not ascend":      {onSP(0, 31, 0), onSP(0, 31, 16)},
		"past its end":       {onSP(0, 31, 0), onSP(16, 31, 16)},
		"cfa-register":       {onSP(0, 31, 0), onSP(4, 20, 16)},
	} {
		if err := fixture.Must(emit.NewBuilder(sframe.AArch64, sframe.V2)).Add(sframe.Func{Size: 16}, rows); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestOnlyV3ReachesFar(t *testing.T) {
	for _, version := range []sframe.Version{sframe.V1, sframe.V2, sframe.V3} {
		b := fixture.Must(emit.NewBuilder(sframe.AArch64, version))
		fixture.Must(0, b.Add(sframe.Func{Size: 4}, []sframe.Row{onSP(0, 31, 0)}))
		if _, err := b.Append(nil, 3<<30); (err == nil) != (version == sframe.V3) {
			t.Errorf("%s: %v", version, err)
		}
	}
}

// On a big-endian target nothing is shared, so the size must be that of the
// best of all ways to cut the rows, found here by trying every FDE.
func TestJoiningIsOptimal(t *testing.T) {
	type point struct {
		addr          uint64
		cfa           int32
		wholeFrom     int // if this row ends a function, the index of its first
		endsAFunction bool
	}
	for seed := range uint64(200) {
		r, b := rand.New(rand.NewPCG(seed, 1)), fixture.Must(emit.NewBuilder(sframe.AArch64BE, sframe.V2))
		var points []point
		for addr, stride := uint64(0), []int{8, 40, 9000}[seed%3]; len(points) < 150; {
			f, rows := sframe.Func{Start: addr}, []sframe.Row{}
			for i := range 1 + r.IntN(1+r.IntN(45)) {
				rows = append(rows, onSP(uint32(addr-f.Start), 31, int32(i%2*(100+r.IntN(50)))))
				points = append(points, point{addr: addr, cfa: rows[i].CFA.Offset})
				addr += 1 + uint64(r.IntN(stride))
			}
			points[len(points)-1].wholeFrom, points[len(points)-1].endsAFunction, f.Size = len(points)-len(rows), true, uint32(addr-f.Start)
			b.Bridge()
			fixture.Must(0, b.Add(f, rows))
		}
		best := []int{28}
		for to, last := range points {
			best = append(best, 1<<30)
			for from := range to + 1 {
				rows, bytes, span := 0, 0, uint64(0)
				for i := from; i <= to; i++ {
					if i == from || points[i].cfa != points[i-1].cfa {
						rows, bytes, span = rows+1, bytes+2+int(points[i].cfa/128), points[i].addr-points[from].addr
					}
				}
				if width := 1 + min(int(span>>8), 1) + 2*min(int(span>>16), 1); rows <= 32 || last.endsAFunction && last.wholeFrom == from {
					best[to+1] = min(best[to+1], best[from]+20+bytes+rows*width)
				}
			}
		}
		if b.Compact(nil); b.Size() != best[len(points)] {
			t.Errorf("seed %d: %d bytes, but %d are possible", seed, b.Size(), best[len(points)])
		}
	}
}

func TestOnlyLittleEndianShares(t *testing.T) {
	for abi, lists := range map[sframe.ABI]int{sframe.AArch64: 1, sframe.AArch64BE: 10} {
		b := fixture.Must(emit.NewBuilder(abi, sframe.V2))
		for i := range uint64(10) {
			fixture.Must(0, b.Add(sframe.Func{Start: i << 8, Size: 16}, []sframe.Row{onSP(0, 31, 0), onSP(4, 31, 16)}))
		}
		if b.Compact(nil); b.Size() != 28+10*20+lists*6 {
			t.Errorf("%s: %d bytes", abi, b.Size())
		}
	}
}

func TestCompactNarrowsFlexibleFunctions(t *testing.T) {
	rows := []sframe.Row{onSP(0, 20, 0)}
	for i := range uint32(30) {
		rows = append(rows, onSP(4+4*i, 31, int32(i)))
	}
	b := fixture.Must(emit.NewBuilder(sframe.AArch64, sframe.V3))
	fixture.Must(0, b.Add(sframe.Func{Size: 200}, rows))
	b.Compact(nil)
	if s := parsed(b); s.NumFuncs() != 2 || !fixture.Must(s.Func(0)).Flexible || fixture.Must(s.Func(1)).Flexible {
		t.Errorf("%d FDEs, the first %+v", s.NumFuncs(), fixture.Must(s.Func(0)))
	}
}

func Example() {
	sp := func(offset int32) sframe.Frame {
		return sframe.Frame{
			CFA: sframe.Rule{Base: sframe.Register, Reg: 7, Offset: offset},
			RA:  sframe.Rule{Base: sframe.CFA, Deref: true, Offset: -8},
		}
	}
	b, _ := emit.NewBuilder(sframe.AMD64, sframe.V2)
	if err := b.Add(sframe.Func{Start: 0x1000, Size: 32}, []sframe.Row{{Offset: 0, Frame: sp(8)}, {Offset: 1, Frame: sp(16)}}); err != nil {
		fmt.Println(err)
	}
	table, _ := b.Append(nil, 0x2000)
	fmt.Printf("%d bytes, rows % x\n", len(table), table[28+20:])
	// Output: 54 bytes, rows 00 03 08 01 03 10
}
