package decode_test

import (
	"math/rand/v2"
	"testing"

	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/arch/decode"
)

// An instruction lies within its bytes, names only registers that exist, and does not depend on what follows it.
func checkAnyBytes(t *testing.T, code []byte) {
	for _, a := range arch.All {
		m := decode.For(a)
		if m == nil || len(code) == 0 {
			continue
		}
		var in, alone decode.Inst
		m.Decode(&in, code, 0x1000)
		if in.Length == 0 || in.Length > decode.MaxLength || in.Flow != decode.Invalid && int(in.Length) > len(code) {
			t.Fatalf("%s: % x has the length %d", a.Name, code, in.Length)
		}
		if in.Flow == decode.Invalid {
			continue
		}
		if m.Decode(&alone, code[:in.Length], 0x1000); alone.Length != in.Length || alone.Flow != in.Flow || alone.Clobbers != in.Clobbers {
			t.Fatalf("%s: % x depends on the bytes behind it", a.Name, code)
		}
		for _, op := range in.Ops[:in.NumOps] {
			needsDst := op.Action != decode.Store && op.Action != decode.Compare
			if needsDst && op.Dst > decode.Scratch || op.Action == decode.Compare && op.Src > decode.Scratch {
				t.Fatalf("%s: % x gives %+v", a.Name, code, op)
			}
		}
	}
}

func TestRandomBytes(t *testing.T) {
	random := rand.NewChaCha8([32]byte{1})
	for i := range 20_000 {
		code := make([]byte, 1+i%20)
		_, _ = random.Read(code)
		checkAnyBytes(t, code)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte{0x62, 0xf1, 0x7c, 0x48, 0x29, 0x44, 0x24, 0x01})
	f.Add([]byte{0xfd, 0x7b, 0xbf, 0xa9})
	f.Fuzz(checkAnyBytes)
}
