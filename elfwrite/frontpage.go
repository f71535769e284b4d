package elfwrite

import (
	"debug/elf"
	"fmt"
	"slices"

	"github.com/sframegen/sframegen/internal/format/elffile"
	"github.com/sframegen/sframegen/internal/format/wire"
)

// A fixed-address program has free addresses below its first segment. So a page can go
// in front of the file and be mapped as part of that segment, with all the room that
// the headers need. This is the way for static programs, which have no tables of the
// dynamic linker to slide.

const (
	lowestMapping = 0x10000 // vm.mmap_min_addr on most systems
	maxFrontSize  = 2 << 20
)

// oldHeader is the ELF header that a front page has displaced. __ehdr_start
// still names it, and some C libraries find the program headers that way. It
// keeps its own view of the file, so that addresses worked out from it stay
// right, and gains our two entries.
type oldHeader struct {
	addr, off uint64 // off is in the output
	header    elf.Header64
	progs     []elffile.Prog // without ours
	table     elffile.Prog   // where they go
}

// addFrontPage extends the first segment of a fixed-address program downwards.
// The new page gets the headers and copies of the notes; all else keeps its address.
func (l *linked) addFrontPage() (bool, error) {
	first := l.loads()[0]
	size := l.frontSize()
	if l.in.Type() != elf.ET_EXEC || !l.headersAreInFront() || l.oldHeader != nil || size > maxFrontSize || first.Vaddr < lowestMapping+size {
		return false, nil
	}
	blocks, _ := l.run(nil)
	if i := slices.IndexFunc(blocks, func(b block) bool { return tableTags[b.sections[0].Type] != nil }); i >= 0 {
		blocks = blocks[:i]
	}
	end := elffile.HeaderSize + uint64(l.wanted())*elffile.ProgSize
	oldEnd := l.progsEnd()
	if len(blocks) != 0 {
		oldEnd = blocks[len(blocks)-1].end()
	}
	// Cores hold only the first page, so the build ID must come along.
	if id := l.in.Section(".note.gnu.build-id"); id != nil && id.Off >= oldEnd && id.Off < minPage {
		stray, err := l.strayNote(l.sections[id.Index])
		if stray == nil {
			return false, err
		}
		blocks = append(blocks, *stray)
	}
	offsets := make([]uint64, len(blocks))
	for i, b := range blocks {
		offsets[i] = end + (b.off-end)%b.align
		end = offsets[i] + b.size
	}
	if end > minPage {
		return false, nil
	}
	l.oldHeader = &oldHeader{addr: first.Vaddr, off: size, header: l.in.Header, progs: l.in.Progs}
	l.shiftOffsets(size)
	first.Off = 0
	first.Vaddr -= size
	first.Paddr -= min(first.Paddr, size)
	first.Filesz += size
	first.Memsz += size
	for i, b := range blocks {
		b.moveTo(offsets[i], first.Vaddr)
	}
	// Without a section here, strip would drop the old header and patchelf reuse its place.
	l.cover(oldHeaderName, first.Vaddr+end, end, size+oldEnd-end)
	l.placeProgs(elffile.Prog{Off: elffile.HeaderSize, Vaddr: first.Vaddr + elffile.HeaderSize})
	return true, nil
}

// strayNote returns a note as a block if it can leave its place amid other
// sections, where patchelf puts it. Strip would not keep the old copy there.
func (l *linked) strayNote(s *section) (*block, error) {
	alone := slices.ContainsFunc(l.progs, func(p elffile.Prog) bool { return p.Type == elf.PT_NOTE && p.Off == s.Off && p.Filesz == s.Size })
	if _, movable := l.reluctance(s); !movable || !alone || s.Type != elf.SHT_NOTE {
		return nil, nil
	}
	b := block{sections: []*section{s}, off: s.Off, size: s.Size, align: wire.Align}
	if pinned, err := l.findPinned(b.sections); err != nil || pinned[s] {
		return nil, err
	}
	return &b, nil
}

// frontSize returns the least that can go in front of the file and keep every segment aligned.
func (l *linked) frontSize() uint64 {
	size := l.page
	for _, p := range l.loads() {
		size = max(size, p.Align)
	}
	return size
}

// shiftOffsets inserts size bytes at the start of the file.
func (l *linked) shiftOffsets(size uint64) {
	l.shift = size
	for i := range l.progs {
		if p := &l.progs[i]; p.Off != 0 || p.Filesz != 0 {
			p.Off += size
		}
	}
	l.segment.Off += size
	for _, s := range l.sections[1:] {
		s.Off += size
	}
}

// findOldHeader returns the header that an earlier run displaced, if there is one.
func (l *linked) findOldHeader() (*oldHeader, error) {
	s := l.in.Section(oldHeaderName)
	if s == nil {
		return nil, nil
	}
	for addr := elffile.AlignUp(s.Addr, minPage); addr-s.Addr < min(s.Size, maxFrontSize+minPage); addr += minPage {
		b, err := l.in.ReadMapped(addr, elffile.HeaderSize)
		if err != nil || string(b[:len(elf.ELFMAG)]) != elf.ELFMAG {
			continue
		}
		h := &oldHeader{addr: addr, header: elffile.DecodeHeader(b, l.in.Order)}
		h.off, _, _ = l.in.Mapped(addr)
		table := addr + h.header.Phoff
		b, err = l.in.ReadMapped(table, uint64(h.header.Phnum)*elffile.ProgSize)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", oldHeaderName, err)
		}
		// Our two entries come on top of the first table, which is still in its place.
		count := len(b) / elffile.ProgSize
		if h.header.Phoff != elffile.HeaderSize {
			count = max(count-2, 0)
		}
		b, err = l.in.ReadMapped(addr+elffile.HeaderSize, uint64(count)*elffile.ProgSize)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", oldHeaderName, err)
		}
		h.progs = elffile.DecodeProgs(b, l.in.Order)
		return h, nil
	}
	return nil, fmt.Errorf("%s holds no ELF header", oldHeaderName)
}

// updateOldHeader points the old header at a table with our entries.
func (l *linked) updateOldHeader(table elffile.Prog) {
	h := l.oldHeader
	if h == nil {
		return
	}
	progs := slices.Clone(h.progs)
	for i := range progs {
		switch progs[i].Type {
		case elf.PT_PHDR:
			progs[i] = h.table
		case table.Type:
			progs[i] = elffile.Prog{}
		}
	}
	progs = append(withLastLoad(progs, l.segment), table)
	l.store(h.table, oldProgsName, elf.SHT_PROGBITS, elffile.EncodeProgs(progs, l.in.Order))
	l.pointOldHeader(h.table.Vaddr-h.addr, len(progs))
}

func (l *linked) restoreOldHeader() {
	if l.oldHeader != nil {
		l.pointOldHeader(elffile.HeaderSize, len(l.oldHeader.progs))
	}
}

func (l *linked) pointOldHeader(distance uint64, count int) {
	h := l.oldHeader.header
	h.Phoff = distance
	h.Phnum = uint16(count)
	l.patches = append(l.patches, patch{l.oldHeader.off, elffile.EncodeHeader(&h, l.in.Order)})
}
