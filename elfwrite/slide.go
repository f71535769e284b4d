package elfwrite

import (
	"debug/elf"
	"slices"

	"github.com/sframegen/sframegen/internal/format/elffile"
)

// Behind the program headers lie notes and the dynamic linker's tables, which
// only headers and dynamic tags point to. The table grows by sliding these up
// into the room that a few small ones leave when they move to the new segment.

const (
	interpName = ".interp"

	maxEvictions = 3
	maxRunLength = 32
)

// slide returns the new offsets of the blocks up to the first that can stay, if
// those in the set evicted leave and the headers end at start.
func slide(blocks []block, evicted uint64, start, limit uint64) (offsets []uint64, ok bool) {
	for i, b := range blocks {
		if b.off >= start {
			return offsets, true
		}
		if evicted>>i&1 != 0 {
			offsets = append(offsets, 0)
			continue
		}
		off := b.off + elffile.AlignUp(start-b.off, b.align)
		// A core holds only the first page of a file, and the build ID must be in it.
		if b.sections[0].Type == elf.SHT_NOTE && b.end() <= minPage && off+b.size > minPage {
			return nil, false
		}
		offsets = append(offsets, off)
		start = off + b.size
	}
	return offsets, start <= limit
}

// bestSlide tries every choice of up to maxEvictions blocks.
func bestSlide(blocks []block, start, limit uint64) (best []uint64, found bool) {
	var bestCost [2]uint64
	var try func(from, left int, evicted uint64, cost [2]uint64)
	try = func(from, left int, evicted uint64, cost [2]uint64) {
		if offsets, ok := slide(blocks, evicted, start, limit); ok {
			if !found || slices.Compare(cost[:], bestCost[:]) < 0 {
				best = offsets
				bestCost = cost
				found = true
			}
			return
		}
		for i := from; i < len(blocks) && left > 0; i++ {
			if b := blocks[i]; b.reluctance != evictNever {
				try(i+1, left-1, evicted|1<<i, [2]uint64{cost[0] + uint64(b.reluctance), cost[1] + b.size})
			}
		}
	}
	try(0, maxEvictions, 0, [2]uint64{})
	return best, found
}

func (l *linked) headersAreInFront() bool {
	first := l.loads()[0]
	return l.in.Header.Phoff == elffile.HeaderSize && first.Off == 0 && first.Filesz >= l.progsEnd()
}

// growInPlace lets the table of program headers grow where it is.
func (l *linked) growInPlace() (bool, error) {
	if !l.headersAreInFront() {
		return false, nil
	}
	start := elffile.HeaderSize + uint64(l.wanted())*elffile.ProgSize
	blocks, limit := l.run(nil)
	offsets, ok := bestSlide(blocks, start, limit)
	// Finding out what is referred to reads all the code, so first see if it matters.
	if ok && len(offsets) != 0 {
		pinned, err := l.findPinned(sectionsIn(blocks))
		if err != nil {
			return false, err
		}
		blocks, limit = l.run(pinned)
		offsets, ok = bestSlide(blocks, start, limit)
	}
	if ok {
		l.applySlide(blocks[:len(offsets)], offsets, start)
		l.evictedLast(blocks)
	}
	return ok, nil
}

func (l *linked) applySlide(blocks []block, offsets []uint64, start uint64) {
	clearTo := func(end uint64) {
		if end > start {
			l.patches = append(l.patches, patch{start, make([]byte, end-start)})
		}
	}
	for i, b := range blocks {
		if offsets[i] == 0 {
			l.evicted = append(l.evicted, b.sections...)
			continue
		}
		clearTo(offsets[i])
		b.moveTo(offsets[i], l.loads()[0].Vaddr)
		start = offsets[i] + b.size
	}
	if len(blocks) == 0 {
		return
	}
	last := blocks[len(blocks)-1]
	clearTo(last.end())
	// Strip ends a segment with its last section, and debug files are aligned by
	// where the first segment ends. So a section must stay there.
	if last.endsSegment && start < last.end() {
		l.cover(vacatedName, l.loads()[0].Vaddr+start, start, last.end()-start)
	}
}

// moveTo puts the block at an offset in the first segment, which is loaded at base.
func (b *block) moveTo(off, base uint64) {
	for _, s := range b.sections {
		s.Off = off + s.old.Off - b.off
		s.Addr = base + s.Off
	}
}

// evictedLast permutes the run's own section indices, because patchelf takes
// the first sections to be in file order.
func (l *linked) evictedLast(blocks []block) {
	var slots []int
	var staying []*section
	for _, b := range blocks {
		for _, s := range b.sections {
			slots = append(slots, s.Index)
			if !slices.Contains(l.evicted, s) {
				staying = append(staying, s)
			}
		}
	}
	if len(l.evicted) != 0 {
		slices.Sort(slots)
		for i, s := range append(staying, l.evicted...) {
			l.sections[slots[i]] = s
		}
	}
}
