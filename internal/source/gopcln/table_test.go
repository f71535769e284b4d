//go:build linux && (amd64 || arm64)

package gopcln_test

import (
	"bytes"
	"math/rand/v2"
	"os"
	"reflect"
	"runtime"
	"sync"
	"testing"

	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/rows"
	"github.com/sframegen/sframegen/internal/source/gopcln"
	"github.com/sframegen/sframegen/internal/testing/fixture"
)

// The test's own program is the input.
var self = sync.OnceValue(func() []byte { return fixture.Must(os.ReadFile(fixture.Must(os.Executable()))) })

func open(file []byte) *program.Program {
	return fixture.Must(program.Open(bytes.NewReader(file), int64(len(file)), program.Options{}))
}

func TestFunctionsAreTheRuntimes(t *testing.T) {
	p := open(self())
	if p.Text.Find(uint64(reflect.ValueOf(open).Pointer())) == nil {
		t.Fatal("the test must be built as a position-dependent program")
	}
	funcs := fixture.Must(fixture.Must(gopcln.Read(p)).Funcs(nil))
	for _, f := range funcs {
		if last := runtime.FuncForPC(uintptr(f.End - 1)); last == nil || uint64(last.Entry()) != f.Start {
			t.Fatalf("the runtime has no function %#x-%#x", f.Start, f.End)
		}
	}
	if len(funcs) < 1000 {
		t.Errorf("only %d functions", len(funcs))
	}
}

// checkDamage overwrites a part of the table. The rows must still cover each function exactly.
func checkDamage(t *testing.T, at uint32, damage []byte) {
	file := bytes.Clone(self())
	section := open(file).ELF.Section(gopcln.Name)
	copy(file[section.Off+uint64(at)%section.Size:section.Off+section.Size], damage)
	table, err := gopcln.Read(open(file))
	if err != nil {
		return
	}
	list := fixture.Must(rows.Merge(&rows.List{}, table))
	reader, end := list.NewReader(), uint64(0)
	for _, f := range list.Funcs {
		if f.Start < end {
			t.Fatalf("%#x overlaps the function before it", f.Start)
		}
		end = f.Start
		for _, piece := range reader.Read(f).Pieces {
			if piece.Start != end {
				t.Fatalf("a piece starts at %#x, not at %#x", piece.Start, end)
			}
			end = piece.End
		}
		if end != f.End {
			t.Fatalf("the pieces end at %#x, not at %#x", end, f.End)
		}
	}
}

func TestDamagedTable(t *testing.T) {
	source := rand.NewChaCha8([32]byte{3})
	for i := range uint32(24) {
		damage := make([]byte, 1+i*i)
		_, _ = source.Read(damage)
		checkDamage(t, map[bool]uint32{true: i * 8, false: uint32(source.Uint64())}[i < 9], damage)
	}
}

func FuzzTable(f *testing.F) {
	f.Add(uint32(8), []byte{0xff, 0xff})
	f.Fuzz(checkDamage)
}
