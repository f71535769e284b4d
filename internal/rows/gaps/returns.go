package gaps

import (
	"math/bits"
	"slices"

	"github.com/sframegen/sframegen/internal/arch"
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

// checkReturn notes the end of the function from start up to the gap, if it returns into padding.
func (s *surveyor) checkReturn(start uint64, gap program.Span) {
	p := s.program
	if p.Kind != program.Linked || gap.Start == gap.End {
		return
	}
	code, behind := s.reader.Around(gap.Start, min(arch.LongestCall, gap.Start-start), min(gap.End-gap.Start, largestAlignment))
	isCode := func(addr uint64) bool { return p.Segments.Find(addr) != nil }
	if p.Arch.EndsInCall(code, gap.Start, isCode) && s.isAlignment(behind, gap) {
		s.ReturnsIntoPadding = append(s.ReturnsIntoPadding, gap.Start)
	}
}

// isAlignment reports whether behind, the first bytes of the gap, starts with
// padding that is there to align what follows.
func (s *surveyor) isAlignment(behind []byte, gap program.Span) bool {
	size := uint64(s.program.Arch.Padding(behind))
	if size == 0 {
		return false
	}
	section := s.program.Text.Next(gap.Start)
	if section == nil || section.Start > gap.Start {
		return true // it lies between sections, where nothing else does
	}
	end, isZeros := gap.Start+size, behind[0] == 0
	reachesKnownCode := end == gap.End || end >= section.End
	switch {
	case reachesKnownCode && isZeros:
		// More zeros than the next function's alignment asks for are data.
		return uint64(bits.Len64(size)) <= uint64(bits.TrailingZeros64(end))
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
	// For each address, how many more symbols start than end since the one before it.
	opened := make([]int32, len(addrs)+1)
	p.EachLabel(func(start, size uint64) {
		first, _ := slices.BinarySearch(addrs, start)
		end := start + max(size, 1)
		if first < len(addrs) && addrs[first] < end {
			last, _ := slices.BinarySearch(addrs, end)
			opened[first]++
			opened[last]--
		}
	})
	var kept []uint64
	covering := int32(0)
	for i, addr := range addrs {
		covering += opened[i]
		if covering == 0 {
			kept = append(kept, addr)
		}
	}
	return kept
}
