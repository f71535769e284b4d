package elfwrite

import (
	"cmp"
	"debug/elf"
	"slices"

	"github.com/sframegen/sframegen/internal/format/elffile"
	"github.com/sframegen/sframegen/internal/format/wire"
)

// A section can move if we know everything that points to it. That holds for a table
// of the dynamic linker, which has its dynamic tag, and for notes and .interp, which
// have program headers. This file lists those that lie behind the program headers, and
// how much we would mind sending each to the new segment.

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
	elf.SHT_REL:         {{elf.DT_REL, elf.DT_RELSZ}, {elf.DT_JMPREL, elf.DT_PLTRELSZ}},
	elffile.SectionRELR: {{elffile.TagRELR, elffile.TagRELRSize}},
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
	endsSegment      bool
}

func sectionsIn(blocks []block) (sections []*section) {
	for _, b := range blocks {
		sections = append(sections, b.sections...)
	}
	return sections
}

func (b *block) end() uint64 { return b.off + b.size }

// relaIncludesPLT reports whether DT_RELASZ or DT_RELSZ also spans the PLT's relocations.
func (l *linked) relaIncludesPLT() bool {
	plt, hasPLT := l.dynamic[elf.DT_JMPREL]
	spans := func(addr, size elf.DynTag) bool { return plt.Value-l.dynamic[addr].Value < l.dynamic[size].Value }
	return hasPLT && (spans(elf.DT_RELA, elf.DT_RELASZ) || spans(elf.DT_REL, elf.DT_RELSZ))
}

// reluctance returns how a section may move by its kind, and false if not at all.
func (l *linked) reluctance(s *section) (int, bool) {
	switch interp, property := l.in.Prog(elf.PT_INTERP), l.in.Prog(elf.PT_GNU_PROPERTY); {
	case s.Align > minPage || s.Align&(s.Align-1) != 0:
		return 0, false
	case s.Name == interpName:
		return evictHeader, interp != nil && interp.Off == s.Off
	case s.Type == elf.SHT_NOTE && property != nil && property.Off == s.Off:
		return evictHeader, l.plainNotes(s) != nil
	case s.Type == elf.SHT_NOTE:
		return evictNever, l.plainNotes(s) != nil
	}
	for _, tag := range tableTags[s.Type] {
		if addr, ok := l.dynamic[tag.addr]; !ok || addr.Value != s.Addr {
			continue
		}
		size := l.dynamic[tag.size].Value
		switch {
		case (s.Type == elf.SHT_RELA || s.Type == elf.SHT_REL) && l.relaIncludesPLT():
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
		takesRoom := s.Type != elf.SHT_NULL && s.Type != elf.SHT_NOBITS && (s.Size != 0 || s.Allocated())
		leaves := s.detached || slices.Contains(l.joined, s)
		if takesRoom && !leaves && s.Off < limit && s.Off+s.Size >= l.progsEnd() {
			inside = append(inside, s)
		}
	}
	slices.SortStableFunc(inside, func(a, b *section) int { return cmp.Or(cmp.Compare(a.Off, b.Off), cmp.Compare(a.Size, b.Size)) })
	end := l.progsEnd()
	for i, s := range inside {
		reluctance, movable := l.reluctance(s)
		isInPlace := s.Allocated() && s.Size != 0 && s.Addr == first.Vaddr+s.Off && s.Off >= end
		if !movable || pinned[s] || !isInPlace || i == maxRunLength {
			limit = s.Off
			break
		}
		endsSegment := i == len(inside)-1
		if endsSegment && !l.lastTableMayLeave {
			reluctance = evictNever
		}
		blocks = append(blocks, block{[]*section{s}, s.Off, s.Size, max(s.Align, wire.Align), reluctance, endsSegment})
		end = s.Off + s.Size
	}
	for _, p := range l.progs {
		namesBytes := p.Filesz != 0 && p.Type != elf.PT_PHDR && p.Type != elf.PT_NULL && p != *first
		isInRun := p.Off < limit && p.Off+p.Filesz > l.progsEnd()
		if namesBytes && isInRun && !l.followsJoinedNote(p) {
			blocks, limit = tie(blocks, limit, p)
		}
	}
	return slices.DeleteFunc(blocks, func(b block) bool { return b.end() > limit }), limit
}

// followsJoinedNote reports whether p is the PT_GNU_PROPERTY of a note that leaves anyway.
func (l *linked) followsJoinedNote(p elffile.Prog) bool {
	return p.Type == elf.PT_GNU_PROPERTY && slices.ContainsFunc(l.joined, func(s *section) bool { return s.Off == p.Off })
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
		b.sections = append(b.sections, next.sections...)
		b.size = next.end() - b.off
		b.align = max(b.align, next.align)
		b.reluctance = evictNever
		b.endsSegment = next.endsSegment
	}
	return slices.Delete(blocks, from+1, to+1), limit
}
