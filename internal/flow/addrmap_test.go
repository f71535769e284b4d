package flow

import (
	"math"
	"math/rand/v2"
	"testing"
)

func TestAddrMapAgreesWithAMap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var ours addrMap[int]
	want := map[uint64]int{}
	for i := range 50_000 {
		addr := random.Uint64N(3000) * 16
		switch random.IntN(4000) {
		case 0:
			ours.empty()
			clear(want)
		case 1: // as after four billion functions
			ours.era = math.MaxUint32
			ours.empty()
			clear(want)
		}
		got, isThere := ours.get(addr)
		wanted, shouldBeThere := want[addr]
		if got != wanted || isThere != shouldBeThere || ours.has(addr) != isThere {
			t.Fatalf("step %d: %#x gives %d, %v; want %d, %v", i, addr, got, isThere, wanted, shouldBeThere)
		}
		ours.set(addr, i)
		want[addr] = i
	}
}
