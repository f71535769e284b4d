package flow_test

import (
	"bytes"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/sframegen/sframegen/internal/flow"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/testing/fixture"
	"github.com/sframegen/sframegen/sframe"
)

func open(file []byte) *program.Program {
	return fixture.Must(program.Open(bytes.NewReader(file), int64(len(file)), program.Options{}))
}

// checkAnyCode writes code into a program's .text. Whatever it is, the stretches are sorted and within it.
func checkAnyCode(t *testing.T, code []byte, at uint16) {
	for _, name := range []string{"hello-x86_64", "hello-aarch64"} {
		file := fixture.Must(os.ReadFile(fixture.Path("fixtures/" + name)))
		text := open(file).ELF.Section(".text")
		copy(file[text.Off+uint64(at)%text.Size:text.Off+text.Size], code)
		p := open(file)
		row := &sframe.Frame{CFA: sframe.Rule{Base: sframe.Register, Reg: p.Arch.SP, Offset: 8}}
		known := func(uint64) (*sframe.Frame, int) { return row, 0 }
		scope := program.Ranges{{Start: text.Addr, End: text.Addr + text.Size}}
		for _, stretches := range [][]flow.Stretch{fixture.Must(flow.Infer(p, scope, known)), fixture.Must(flow.Function(p, scope[0], 8))} {
			end := text.Addr
			for _, s := range stretches {
				if s.Start < end || s.End <= s.Start || s.End > scope[0].End {
					t.Fatalf("%s: %#x-%#x follows %#x", name, s.Start, s.End, end)
				}
				end = s.End
			}
		}
		end := uint64(0)
		for _, m := range fixture.Must(flow.Audit(p, scope, []uint64{text.Addr}, known)) {
			if m.Start < end || len(m.CauseBytes) == 0 {
				t.Fatalf("%s: %+v follows %#x", name, m, end)
			}
			end = m.End
		}
	}
}

func TestDamagedCode(t *testing.T) {
	source := rand.NewChaCha8([32]byte{2})
	for i := range 500 {
		code := make([]byte, 1+i%40)
		_, _ = source.Read(code)
		checkAnyCode(t, code, uint16(source.Uint64()))
	}
}

func FuzzCode(f *testing.F) {
	f.Add([]byte{0x53, 0xe8, 0, 0, 0, 0, 0x5b, 0xeb, 0xf7}, uint16(0))
	f.Add([]byte{0xfd, 0x7b, 0xbf, 0xa9, 0xff, 0xff, 0xff, 0x97}, uint16(64))
	f.Fuzz(checkAnyCode)
}
