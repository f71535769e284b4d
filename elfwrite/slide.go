package elfwrite

import (
	"cmp"
	"debug/elf"
	"maps"
	"slices"

	"github.com/sframegen/sframegen/internal/elffile"
	"github.com/sframegen/sframegen/internal/wire"
)

// Behind the program headers lie notes and the dynamic linker's tables, which
// only headers and dynamic tags point to. The table grows by sliding these up
// into the room that a few small ones leave when they move to the new segment.

const (
	interpName = ".interp"

	shtRELR  elf.SectionType = 19
	dtRELRSZ elf.DynTag      = 35
	dtRELR   elf.DynTag      = 36

	maxEvictions = 3
	maxRunLength = 32
)

// tableTag is the dynamic tag with a table's address, and the one with its size if there is one.
type tableTag struct{ addr, size elf.DynTag }

var tableTags = map[elf.SectionType][]tableTag{
	elf.SHT_HASH:        {{addr: elf.DT_HASH}},
	elf.SHT_GNU_HASH:    {{addr: elf.DT_GNU_HASH}},
	elf.SHT_DYNSYM:      {{addr: elf.DT_SYMTAB}},
	elf.SHT_STRTAB:      {{elf.DT_STRTAB, elf.DT_STRSZ}},
	elf.SHT_GNU_VERSYM:  {{addr: elf.DT_VERSYM}},
	elf.SHT_GNU_VERNEED: {{addr: elf.DT_VERNEED}},
	elf.SHT_GNU_VERDEF:  {{addr: elf.DT_VERDEF}},
	elf.SHT_RELA:        {{elf.DT_RELA, elf.DT_RELASZ}, {elf.DT_JMPREL, elf.DT_PLTRELSZ}},
	shtRELR:             {{dtRELR, dtRELRSZ}},
}

// How much we dislike moving a block to the new segment.
const (
	evictFreely = 0
	evictDynsym = 1 // some readers take it to end where .dynstr starts
	evictHeader = 4 // .interp and properties, which tools expect in the first page
	evictNever  = 1 << 10
)

// block is sections that move as one.
type block struct {
	sections         []*section
	off, size, align uint64
	reluctance       int
}

func (b *block) end() uint64 { return b.off + b.size }

// relaIncludesPLT reports whether DT_RELASZ also spans the PLT's relocations.
func (l *linked) relaIncludesPLT() bool {
	plt, hasPLT := l.dynamic[elf.DT_JMPREL]
	rela := l.dynamic[elf.DT_RELA].Value
	return hasPLT && plt.Value >= rela && plt.Value < rela+l.dynamic[elf.DT_RELASZ].Value
}

// reluctance returns how a section may move by its kind, and false if not at all.
func (l *linked) reluctance(s *section) (int, bool) {
	switch interp, property := l.in.Prog(elf.PT_INTERP), l.in.Prog(elf.PT_GNU_PROPERTY); {
	case s.Align > minPage || s.Align&(s.Align-1) != 0:
		return 0, false
	case s.Name == interpName:
		return evictHeader, interp != nil && interp.Off == s.Off
	case s.Type == elf.SHT_NOTE && property != nil && property.Off == s.Off:
		return evictHeader, l.notesAre(s.Off, s.Size, s.Align, isPlainData)
	case s.Type == elf.SHT_NOTE:
		return evictNever, l.notesAre(s.Off, s.Size, s.Align, isPlainData)
	}
	for _, tag := range tableTags[s.Type] {
		if addr, ok := l.dynamic[tag.addr]; !ok || addr.Value != s.Addr {
			continue
		}
		size := l.dynamic[tag.size].Value
		switch {
		case s.Type == elf.SHT_RELA && l.relaIncludesPLT():
			// Without a gap between them, the two can only slide together.
			return evictNever, size == s.Size || size == s.Size+l.dynamic[elf.DT_PLTRELSZ].Value
		case tag.size != elf.DT_NULL && size != s.Size:
			return 0, false
		case s.Type == elf.SHT_STRTAB:
			return evictNever, true
		case s.Type == elf.SHT_DYNSYM:
			return evictDynsym, true
		}
		return evictFreely, true
	}
	return 0, false
}

// run returns the movable blocks behind the program headers, and the offset of
// the first thing that must stay.
func (l *linked) run(pinned map[*section]bool) (blocks []block, limit uint64) {
	first := l.loads()[0]
	limit = first.Filesz
	var inside []*section
	for _, s := range l.sections {
		if s.Type != elf.SHT_NULL && s.Type != elf.SHT_NOBITS && !s.detached && s.Off < limit && s.Off+s.Size >= l.progsEnd() &&
			(s.Size != 0 || s.Allocated()) {
			inside = append(inside, s)
		}
	}
	slices.SortStableFunc(inside, func(a, b *section) int { return cmp.Or(cmp.Compare(a.Off, b.Off), cmp.Compare(a.Size, b.Size)) })
	end := l.progsEnd()
	for i, s := range inside {
		reluctance, movable := l.reluctance(s)
		if !movable || pinned[s] || !s.Allocated() || s.Size == 0 || s.Addr != first.Vaddr+s.Off || s.Off < end || i == maxRunLength {
			limit = s.Off
			break
		}
		if i == len(inside)-1 {
			reluctance = evictNever // debug files are aligned by where the first segment ends
		}
		blocks, end = append(blocks, block{[]*section{s}, s.Off, s.Size, max(s.Align, wire.Align), reluctance}), s.Off+s.Size
	}
	for _, p := range l.progs {
		if p.Filesz != 0 && p.Type != elf.PT_PHDR && p.Type != elf.PT_NULL && p != *first && p.Off < limit && p.Off+p.Filesz > l.progsEnd() {
			blocks, limit = tie(blocks, limit, p)
		}
	}
	return slices.DeleteFunc(blocks, func(b block) bool { return b.end() > limit }), limit
}

// tie makes one block of those that p covers. If p covers anything else, it becomes the limit.
func tie(blocks []block, limit uint64, p elffile.Prog) ([]block, uint64) {
	from := slices.IndexFunc(blocks, func(b block) bool { return b.end() > p.Off })
	to := slices.IndexFunc(blocks, func(b block) bool { return b.end() >= p.Off+p.Filesz })
	switch {
	case from < 0:
		return blocks, p.Off
	case to < 0 || blocks[from].off > p.Off || p.Type != elf.PT_NOTE && p.Type != elf.PT_INTERP && p.Type != elf.PT_GNU_PROPERTY:
		return blocks[:from], min(limit, p.Off, blocks[from].off)
	}
	b := &blocks[from]
	for _, next := range blocks[from+1 : to+1] {
		b.sections, b.size = append(b.sections, next.sections...), next.end()-b.off
		b.align, b.reluctance = max(b.align, next.align), evictNever
	}
	return slices.Delete(blocks, from+1, to+1), limit
}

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
		offsets, start = append(offsets, off), off+b.size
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
				best, bestCost, found = offsets, cost, true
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
		pinned, err := l.findPinned(blocks)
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
	if len(blocks) != 0 {
		clearTo(blocks[len(blocks)-1].end())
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
			if slots = append(slots, s.Index); !slices.Contains(l.evicted, s) {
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

// followMoves updates all that points to a section with a new address.
func (l *linked) followMoves() error {
	moved := map[uint32]*section{}
	for _, s := range l.sections {
		if s.old.Allocated() && s.Addr != s.old.Addr && !s.detached {
			moved[uint32(s.Index)] = s
			l.followTags(s)
		}
	}
	if len(moved) == 0 {
		return nil
	}
	for i := range l.progs {
		p, addr := &l.progs[i], l.progs[i].Vaddr
		if p.Type != elf.PT_INTERP && p.Type != elf.PT_NOTE && p.Type != elf.PT_GNU_PROPERTY {
			continue
		}
		for _, s := range moved {
			if addr >= s.old.Addr && addr < s.old.Addr+s.old.Size {
				p.Off, p.Vaddr, p.Paddr = s.Off+addr-s.old.Addr, s.Addr+addr-s.old.Addr, s.Addr+addr-s.old.Addr
			}
		}
	}
	last := slices.Max(slices.Collect(maps.Keys(moved)))
	return l.editSymbols(1, last, func(symbol elffile.Symbol) elffile.Symbol {
		// __ehdr_start has the index of the first section, but lies outside it.
		if s := moved[symbol.Section]; s != nil && symbol.Value >= s.old.Addr && symbol.Value <= s.old.Addr+s.old.Size {
			symbol.Value += s.Addr - s.old.Addr
		}
		return symbol
	})
}

func (l *linked) followTags(s *section) {
	for _, tag := range tableTags[s.Type] {
		if d, ok := l.dynamic[tag.addr]; ok && d.Value == s.old.Addr {
			l.patches = append(l.patches, patch{d.Off + l.shift, l.in.Order.Append(nil, 8, s.Addr)})
		}
	}
}
