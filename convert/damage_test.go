package convert_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/sframegen/sframegen/convert"
	"github.com/sframegen/sframegen/elfwrite"
	"github.com/sframegen/sframegen/internal/check"
	"github.com/sframegen/sframegen/internal/format/elffile"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/source"
	"github.com/sframegen/sframegen/internal/sys/parallel"
	"github.com/sframegen/sframegen/internal/sys/splice"
	"github.com/sframegen/sframegen/internal/testing/fixture"
	"github.com/sframegen/sframegen/sframe"
)

var damages = flag.Int("damages", 400, "damaged copies to try of each file")

// smallDisk is a destination that fills up.
type smallDisk struct{ splice.Buffer }

func (d *smallDisk) WriteAt(b []byte, off int64) (int, error) {
	if off < 0 || off > 4<<20 {
		return 0, errors.New("no space left")
	}
	return d.Buffer.WriteAt(b, off)
}

// A fuzzer's random bytes rarely hit a header with a value that matters. This
// aims at fields, with the values of other fields and those at the edges.
func TestDamagedHeaders(t *testing.T) {
	for n, name := range []string{
		"hello-x86_64", "hello-aarch64", "hello-s390x", "static", "no-sections", "debug-frame", "frames-x86_64.o", "plt/mold-x86_64.so",
		"gnu/plt-got", "gnu/v3-s390x.o", "gnu/concatenated.so", "../released/1-v3-front-page", "../released/1-v2-moved-loader", "../released/1-v2-no-sections",
		"../released/3-v2-undo", "../released/3-v2-undo-no-sections", "../released/3-v3-undo-object.o",
	} {
		sound := fixture.Read(t, name)
		f, random := open(sound).ELF, rand.New(rand.NewPCG(uint64(n), 5))
		tables := [][2]uint64{{16, 48}, {f.Header.Phoff, uint64(len(f.Progs)) * elffile.ProgSize}}
		tables = append(tables, slices.Repeat([][2]uint64{{f.Header.Shoff, uint64(len(f.Sections)) * elffile.SectionSize}}, 3)...)
		for _, s := range f.Sections {
			if s.Name == ".dynamic" || s.Name == ".symtab" || s.Name == ".rela.eh_frame" || s.Name == ".eh_frame" {
				tables = append(tables, [2]uint64{s.Off, s.Size})
			}
		}
		tables = slices.DeleteFunc(tables, func(table [2]uint64) bool { return table[1] == 0 })
		for round := range *damages {
			in := slices.Clone(sound)
			for range 1 + random.IntN(3) {
				table, size := tables[random.IntN(len(tables))], []int{2, 4, 8, 8}[random.IntN(4)]
				field := func() []byte { return in[table[0]+random.Uint64N(table[1]/uint64(size))*uint64(size):] }
				target := field()
				old := f.Order.Uint(target, size)
				values := []uint64{0, 1, old + 1, old - 1, old + 8, old - 8, ^uint64(0), ^uint64(7), 1 << 63, 1 << 31, 1 << 40, random.Uint64N(40), f.Order.Uint(field(), size)}
				f.Order.Put(target, size, values[random.IntN(len(values))])
			}
			func() {
				defer func() {
					if p := recover(); p != nil {
						t.Fatalf("%s, round %d: %v\n%s", name, round, p, debug.Stack())
					}
				}()
				if problem := useDamaged(in, round); problem != "" {
					t.Errorf("%s, round %d: %s", name, round, problem)
				}
			}()
		}
	}
}

func useDamaged(in []byte, round int) (problem string) {
	ctx, options, r, size := context.Background(), check.Options{CrossCheck: true}, bytes.NewReader(in), int64(len(in))
	if p, err := program.Open(r, size, program.Options{}); err == nil {
		if table, err := p.Table(); err == nil {
			_, _ = check.MeasureTable(ctx, source.New(p, parallel.NewPool(1)), table)
			_, _ = check.Verify(ctx, source.New(p, parallel.NewPool(1)), table, options)
		}
	}
	_, _ = elfwrite.Remove(&smallDisk{}, r, size)
	var out smallDisk
	c := convert.New(convert.Options{Version: sframe.Version(2 + round%2), Compact: round%3 == 0, MoveHeaders: round%5 == 0, Names: true, Jobs: 1})
	if _, err := c.File(ctx, &out, r, size); err != nil {
		return ""
	}
	p, err := program.Open(&out, int64(len(out.Bytes)), program.Options{})
	if err != nil {
		return err.Error()
	}
	table, err := p.Table()
	if err != nil {
		return err.Error()
	}
	if v, err := check.Verify(ctx, source.New(p, parallel.NewPool(1)), table, options); err != nil {
		return err.Error()
	} else if v.Wrong != 0 || len(v.Faults) != 0 {
		return "a wrong table was written: " + slices.Concat(v.Faults, []string{"wrong rows"})[0]
	}
	return ""
}
