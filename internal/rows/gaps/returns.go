package gaps

import (
	"math/bits"
	"slices"

	"github.com/sframegen/sframegen/internal/format/elffile"
	"github.com/sframegen/sframegen/internal/program"
)

// A function that ends in a call, such as to abort, has a return address one byte
// past its end. glibc and the kernel look up that very address, so without a row
// there they lose the rest of the stack. The byte may get the call's row if it is
// padding, which never runs. It must not if it starts code or data that has no
// CFI, and those too can begin with a no-op or a zero.

const (
	largestAlignment = 4096
	usualAlignment   = 16
)

// isAlignment reports whether the size bytes of padding that start the gap are there to align what follows.
func (s *surveyor) isAlignment(size uint64, isZeros bool, gap program.Span) bool {
	if s.section.End == 0 {
		return true // the gap starts between sections, where nothing else lies
	}
	end := gap.Start + size
	reachesKnownCode := end == gap.End || end >= s.section.End
	switch {
	case reachesKnownCode && isZeros:
		// More zeros than the next function's alignment asks for are data.
		return bits.Len64(size) <= bits.TrailingZeros64(end)
	case reachesKnownCode:
		return true
	case isZeros || gap.Start%usualAlignment == 0:
		return false
	}
	return end >= elffile.AlignUp(gap.Start, usualAlignment) || end%(usualAlignment/2) == 0
}

// withoutLabels removes the addresses at which a symbol says that something lies.
func withoutLabels(p *program.Program, addrs []uint64) []uint64 {
	if len(addrs) == 0 {
		return nil
	}
	index := newAddressIndex(addrs)
	// For each address, how many more symbols start than end since the one before it.
	opened := make([]int32, len(addrs)+1)
	p.EachLabel(func(start, size uint64) {
		first, end := index.firstFrom(start), start+max(size, 1)
		if first < len(addrs) && addrs[first] < end {
			opened[first]++
			opened[index.firstFrom(end)]--
		}
	})
	kept := addrs[:0]
	covering := int32(0)
	for i, addr := range addrs {
		covering += opened[i]
		if covering == 0 {
			kept = append(kept, addr)
		}
	}
	return kept
}

// addressIndex narrows a search in ascending addresses down to a few. Symbols come
// in no order, and a plain binary search for each would be a thirtieth of a conversion.
type addressIndex struct {
	addrs  []uint64
	shift  int
	firsts []int32 // for each block of 1<<shift bytes, the first address in or above it
}

func newAddressIndex(addrs []uint64) *addressIndex {
	span := addrs[len(addrs)-1] - addrs[0]
	x := &addressIndex{addrs: addrs, shift: bits.Len64(span / uint64(len(addrs)))}
	for i, addr := range addrs {
		for uint64(len(x.firsts)) <= (addr-addrs[0])>>x.shift {
			x.firsts = append(x.firsts, int32(i))
		}
	}
	x.firsts = append(x.firsts, int32(len(addrs)))
	return x
}

// firstFrom returns the index of the first address that is at least addr.
func (x *addressIndex) firstFrom(addr uint64) int {
	if addr <= x.addrs[0] {
		return 0
	}
	block := (addr - x.addrs[0]) >> x.shift
	if block >= uint64(len(x.firsts)-1) {
		return len(x.addrs)
	}
	from, to := x.firsts[block], x.firsts[block+1]
	within, _ := slices.BinarySearch(x.addrs[from:to], addr)
	return int(from) + within
}
