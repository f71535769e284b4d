package check_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sframegen/sframegen/convert"
	"github.com/sframegen/sframegen/elfwrite"
	"github.com/sframegen/sframegen/internal/check"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/source"
	"github.com/sframegen/sframegen/internal/sys/parallel"
	"github.com/sframegen/sframegen/internal/sys/splice"
	"github.com/sframegen/sframegen/internal/testing/fixture"
	"github.com/sframegen/sframegen/sframe"
)

func open(file []byte) *source.File {
	return source.New(fixture.Must(program.Open(bytes.NewReader(file), int64(len(file)), program.Options{})), parallel.NewPool(1))
}

func converted(in []byte, o convert.Options) []byte {
	var out splice.Buffer
	fixture.Must(convert.New(o).File(context.Background(), &out, bytes.NewReader(in), int64(len(in))))
	return out.Bytes
}

func verify(p *source.File, t *program.Table) *check.Verdict {
	return fixture.Must(check.Verify(context.Background(), p, t, check.Options{CrossCheck: true}))
}

// meaning is what a tracer would read at each address that has CFI.
func meaning(p *source.File, t *program.Table) (claims []check.Claim) {
	for _, f := range fixture.Must(p.Described()).Funcs {
		for pc := f.Start; pc < f.End; pc++ {
			var c check.Claim
			if fn, row, ok := t.Lookup(pc); ok {
				c = check.Claim{Frame: row.Frame, Signal: fn.Signal && !row.Outermost(), KeyB: fn.KeyB && row.SignedRA}
			}
			claims = append(claims, c)
		}
	}
	return claims
}

// A change that alters a row must fail the check. One that only takes rows away must at least count as missing.
func TestEveryChangeOfMeaningIsCaught(t *testing.T) {
	altered := 0
	for _, name := range []string{"hello-x86_64", "hello-aarch64", "hello-s390x", "frames-aarch64_be.so", "cases/x86_64-realigned-stack.so", "cases/s390x-saved-in-fpr.so"} {
		for _, o := range []convert.Options{{Version: sframe.V2}, {Version: sframe.V3}, {Version: sframe.V3, Compact: true}} {
			file := converted(fixture.Read(t, name), o)
			p := open(file)
			want, section := meaning(p, fixture.Must(p.Table())), p.ELF.TableSection()
			r := rand.New(rand.NewPCG(uint64(len(name)), uint64(o.Version)))
			for range 600 {
				at, flip := section.Off+r.Uint64N(section.Size), []byte{1 << r.IntN(8), byte(1 + r.IntN(255))}[r.IntN(2)]
				file[at] ^= flip
				table, err := p.Table()
				if file[at] ^= flip; err != nil {
					continue // verify reports that as a fault
				}
				got, v := meaning(p, table), verify(p, table)
				rowAltered := !slices.EqualFunc(want, got, func(a, b check.Claim) bool { return a == b || b == check.Claim{} })
				failed := v.Wrong != 0 || len(v.Faults) != 0
				if rowAltered && !failed || !slices.Equal(want, got) && !failed && v.Missing == 0 || slices.Equal(want, got) && v.Faults == nil && v.Wrong != 0 {
					t.Errorf("%s, %+v: byte %d ^ %#x: %+v", name, o, at-section.Off, flip, v.Bytes)
				}
				// delve knows nothing of keys and signal flags, but must see the rest by itself.
				wrongFrame := slices.ContainsFunc(v.Findings, func(f check.Finding) bool { return f.Kind == check.Wrong && f.Table.Frame != f.CFI.Frame })
				if wrongFrame != (len(v.Cross.Mismatches) != 0) {
					t.Errorf("%s, %+v: byte %d ^ %#x: %+v, but delve finds %+v", name, o, at-section.Off, flip, v.Bytes, v.Cross)
				}
				if rowAltered {
					altered++
				}
			}
		}
	}
	if altered < 2000 {
		t.Errorf("only %d changes altered a row", altered)
	}
}

func TestNeverWrongOrPoorerThanGNU(t *testing.T) {
	for _, name := range fixture.All(t, "gnu") {
		in := fixture.Read(t, name)
		p := open(in)
		gnu := fixture.Must(p.Table())
		ours := fixture.Must(open(converted(in, convert.Options{Version: gnu.Parts[0].Version(), MoveHeaders: true})).Table())
		var gnuWrong []string
		for _, d := range fixture.Must(check.Diff(p, gnu, ours)).Differences {
			if d.B == nil || d.Supported != "b" && d.CFI != nil {
				t.Errorf("%s at %#x: %s, the CFI supports %s", name, d.Start, d.Kind(), d.Supported)
			} else if d.A != nil {
				gnuWrong = append(gnuWrong, p.Symbols().Name(d.Start))
			}
		}
		want := map[string]string{"gnu/plt-got": ".plt.got", "gnu/cold-restore.so": "cold_part"}[name]
		if got := strings.Join(gnuWrong, " "); got != want || (verify(p, gnu).Wrong != 0) != (want != "") {
			t.Errorf("%s: GNU is wrong in %q, want %q", name, got, want)
		}
	}
}

func TestPlacementFaults(t *testing.T) {
	const flags, vaddr, memsz = 4, 16, 40
	for want, damage := range map[string]func(table, load []byte){
		"no PT_GNU_SFRAME":      func(table, _ []byte) { clear(table[:4]) },
		"does not point at":     func(table, _ []byte) { table[vaddr] += 8 },
		"but the table takes":   func(table, _ []byte) { clear(table[memsz:][:8]) },
		"not mapped":            func(_, load []byte) { clear(load[:4]) },
		"in a writable segment": func(_, load []byte) { load[flags] |= 2 },
	} {
		file := converted(fixture.Read(t, "hello-x86_64"), convert.Options{})
		progs, load := open(file).ELF.Progs, 0
		for i, p := range progs {
			if p.Type == 1 {
				load = i
			}
		}
		damage(file[64+56*(len(progs)-1):], file[64+56*load:])
		if p := open(file); !strings.Contains(strings.Join(verify(p, fixture.Must(p.Table())).Faults, "\n"), want) {
			t.Errorf("no fault %q", want)
		}
	}
}

func TestReleasedFilesStayUsable(t *testing.T) {
	paths := fixture.Must(filepath.Glob(fixture.Path("released/[0-9]*")))
	if len(paths) == 0 {
		t.Fatal("no files")
	}
	originals := string(fixture.Must(os.ReadFile(fixture.Path("released/originals"))))
	for _, path := range paths {
		in, room := fixture.Must(os.ReadFile(path)), 200
		if filepath.Base(path) == "1-v3-front-page" {
			room = 2 * 4096 // a static program now gets a loader's layout
		}
		for _, file := range [][]byte{in, converted(in, convert.Options{Version: sframe.V2}), converted(in, convert.Options{Version: sframe.V3})} {
			p := open(file)
			if v := verify(p, fixture.Must(p.Table())); v.Wrong+v.Missing != 0 || v.Faults != nil || len(file) > len(in)+room {
				t.Errorf("%s: %+v, %v; %d bytes, was %d", path, v.Bytes, v.Faults, len(file), len(in))
			}
		}
		for _, file := range [][]byte{in, converted(in, convert.Options{Version: sframe.V3})} {
			var out splice.Buffer
			result := fixture.Must(elfwrite.Remove(&out, bytes.NewReader(file), int64(len(file))))
			hasRecord := strings.Contains(originals, "  "+filepath.Base(path)+"\n")
			isOriginal := strings.Contains(originals, fmt.Sprintf("%x  %s\n", sha256.Sum256(out.Bytes), filepath.Base(path)))
			if result.Restored != hasRecord || isOriginal != hasRecord {
				t.Errorf("%s: restored is %v, and the bytes are the original: %v", path, result.Restored, isOriginal)
			}
			if !hasRecord && (open(out.Bytes).HasTable() || !strings.Contains(fmt.Sprint(result.Warnings), "not byte for byte")) {
				t.Errorf("%s: the table is still there, or the warnings are only %q", path, result.Warnings)
			}
		}
	}
}

// The second reader must not depend on the first one's list of functions.
func TestCrossCheckFindsWhatTheFirstReaderDrops(t *testing.T) {
	p := open(converted(fixture.Read(t, "hello-x86_64"), convert.Options{}))
	table, described := fixture.Must(p.Table()), fixture.Must(p.Described())
	dropped := described.Funcs[3]
	described.Funcs = slices.Delete(described.Funcs, 3, 4)
	got := verify(p, table).Cross.Mismatches
	if len(got) != 1 || got[0].What != "FDE" || got[0].Start != dropped.Start || got[0].End != dropped.End {
		t.Errorf("got %+v, want the FDE of %+v", got, dropped)
	}
}

func TestFDEWithoutRowsBreaksTheKernelsRule(t *testing.T) {
	file := converted(fixture.Read(t, "hello-x86_64"), convert.Options{Version: sframe.V3})
	p := open(file)
	header := fixture.Must(p.Table()).Parts[0].Header
	file[p.ELF.TableSection().Off+header.RowsAt()] = 0 // the first FDE's count of rows
	faults := strings.Join(verify(p, fixture.Must(p.Table())).Faults, "\n")
	if !strings.Contains(faults, "the format allows that, but the proposed Linux kernel unwinder") {
		t.Error(faults)
	}
}

func FuzzVerify(f *testing.F) {
	for _, name := range fixture.All(f, "gnu") {
		f.Add(fixture.Read(f, name))
	}
	f.Fuzz(func(t *testing.T, in []byte) {
		opened, err := program.Open(bytes.NewReader(in), int64(len(in)), program.Options{})
		if err != nil {
			return
		}
		p := source.New(opened, parallel.NewPool(1))
		table, err := p.Table()
		if err != nil {
			return
		}
		_, _ = check.MeasureCode(p)
		_, _ = check.MeasureTable(context.Background(), p, table)
		_, _ = check.Verify(context.Background(), p, table, check.Options{CrossCheck: true})
		if c, err := check.Diff(p, table, table); err == nil && len(c.Differences) != 0 {
			t.Fatalf("a table differs from itself: %+v", c.Differences[0])
		}
	})
}
