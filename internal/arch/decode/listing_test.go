package decode_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/arch/decode"
)

func isSameInstruction(got, want *decode.Inst) bool {
	if want.IsOdd || want.Flow == decode.Invalid {
		return got.Flow == decode.Invalid
	}
	hasTarget := want.Flow == decode.Jump || want.Flow == decode.Branch || want.Flow == decode.Call
	return got.Flow == want.Flow && got.Length == want.Length && got.Clobbers == want.Clobbers &&
		slices.Equal(got.Ops[:got.NumOps], want.Ops[:want.NumOps]) && (!hasTarget || got.Target == want.Target)
}

func TestListingGivesBackWhatWasDecoded(t *testing.T) {
	const start, room = 0xffff_f000, 3000 // the addresses cross 32 bits, and the room runs out
	code := make([]byte, 64<<10)
	_, _ = rand.NewChaCha8([32]byte{3}).Read(code)
	for _, a := range arch.All {
		m := decode.For(a)
		if m == nil {
			continue
		}
		listing := decode.NewListing(room)
		var want, got decode.Inst
		var addrs []uint64
		for at := uint64(0); at < uint64(len(code)); at += uint64(want.Length) + 4*uint64(code[at]/250) {
			m.Decode(&want, code[at:], start+at)
			listing.Add(&want, start+at)
			addrs = append(addrs, start+at)
		}
		if listing.Len() < room/4 || listing.Len() > room {
			t.Fatalf("%s: %d instructions were kept", a.Name, listing.Len())
		}
		for i, addr := range addrs[:listing.Len()] {
			m.Decode(&want, code[addr-start:], addr)
			listing.Read(&got, i, addr)
			end := addr + uint64(want.Length)
			next, isBehind := got.Behind(end)
			if !isSameInstruction(&got, &want) || next != i+1 || isBehind != (next < listing.Len() && addrs[next] == end) {
				t.Fatalf("%s at %#x: got %+v, want %+v", a.Name, addr, got, want)
			}
		}
	}
}
