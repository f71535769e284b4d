package elfwrite

import (
	"debug/elf"
	"slices"

	"github.com/sframegen/sframegen/internal/budget"
	"github.com/sframegen/sframegen/internal/format/elffile"
	"github.com/sframegen/sframegen/internal/format/wire"
	"github.com/sframegen/sframegen/internal/reason"
)

// The new segment lies behind all others, in the file and in memory. It is filled from
// its start: first whatever had to leave the front of the file, and then the table, so
// that a later run can replace the table by cutting the segment short.

// startSegment chooses where the new last segment begins, unless an earlier run left one.
func (l *linked) startSegment() error {
	if l.segment.Type == elf.PT_LOAD {
		return nil
	}
	if err := l.prepareLoader(); err != nil {
		return err
	}
	first, last := l.loads()[0], l.lastLoad()
	end := l.kept + l.shift
	off := elffile.AlignUp(end, 16)
	if l.getsLoaderLayout() {
		off = elffile.AlignUp(max(off, last.Off+last.Filesz), l.page)
	}
	addr := elffile.AlignUp(last.Vaddr+last.Memsz, l.page) + off%l.page
	if l.moveProgs {
		// Kernels before 5.18, and code that starts from the ELF header, look for
		// the headers at e_phoff from the first segment's base.
		base := first.Vaddr - first.Off
		off = elffile.AlignUp(max(off, addr-base), l.page)
		addr = base + off
	}
	if off-end > budget.ZeroBytes.For(l.in.Size) {
		return reason.Refuse(reason.NoRoom, "%s; moving them behind its .bss would add %d bytes of zeros to the file", noRoom, off-end)
	}
	l.segment = elffile.Prog{Type: elf.PT_LOAD, Flags: elf.PF_R, Off: off, Vaddr: addr, Paddr: addr, Align: l.page}
	l.segmentIsNew = true
	return nil
}

// reserve extends the last segment, and returns the new bytes as a header of type t.
func (l *linked) reserve(t elf.ProgType, size, align uint64) elffile.Prog {
	s := &l.segment
	at := elffile.AlignUp(s.Vaddr+s.Filesz, align) - s.Vaddr
	s.Filesz, s.Memsz = at+size, at+size
	return elffile.Prog{Type: t, Flags: elf.PF_R, Off: s.Off + at, Vaddr: s.Vaddr + at, Paddr: s.Vaddr + at, Filesz: size, Memsz: size, Align: align}
}

// store puts content into a reserved place, under a section header if the file has those.
func (l *linked) store(place elffile.Prog, name string, t elf.SectionType, content []byte) {
	if !l.hasSections() {
		l.patches = append(l.patches, patch{place.Off, content})
		return
	}
	s := l.claim(elffile.Section{Name: name, Type: t, Flags: elf.SHF_ALLOC, Addr: place.Vaddr, Off: place.Off, Align: place.Align})
	s.setContent(content)
}

// moveToSegment gives a section the next place in the last segment.
func (l *linked) moveToSegment(s *section) {
	place := l.reserve(elf.PT_NULL, s.Size, max(s.Align, wire.Align))
	s.Off, s.Addr = place.Off, place.Vaddr
}

// cover adds a section over loaded bytes that would otherwise have none, so that strip keeps them.
func (l *linked) cover(name string, addr, off, size uint64) {
	l.claim(elffile.Section{Name: name, Type: elf.SHT_PROGBITS, Flags: elf.SHF_ALLOC, Align: 1, Addr: addr, Off: off, Size: size})
}

// fillSegment lays out the last segment and returns the offset behind the loaded
// bytes. Without content it only closes what an earlier run has left there.
func (l *linked) fillSegment(content func(addr uint64) ([]byte, error)) (uint64, error) {
	var table elffile.Prog
	if content == nil {
		l.restoreOldHeader()
	} else {
		var err error
		table, err = l.placeContent(content)
		if err != nil {
			return 0, err
		}
	}
	if l.segment.Type != elf.PT_LOAD {
		return l.kept, nil
	}
	if l.getsLoaderLayout() {
		l.padSegment()
	}
	if content != nil {
		l.updateOldHeader(table)
	}
	if l.segmentIsNew {
		l.progs = withLastLoad(l.progs, l.segment)
	} else {
		*l.lastLoad() = l.segment
	}
	l.progs = append(l.progs, l.addedProgs...)
	return l.segment.Off + l.segment.Filesz, nil
}

// placeContent fills the segment with all that moves there and then the table, whose header it returns.
func (l *linked) placeContent(content func(addr uint64) ([]byte, error)) (elffile.Prog, error) {
	if l.moveProgs {
		l.placeProgs(l.reserve(elf.PT_PHDR, uint64(len(l.progs)+2)*elffile.ProgSize, wire.Align))
	}
	for _, s := range l.evicted {
		l.moveToSegment(s)
	}
	l.placeJoinedNotes()
	if err := l.followMoves(); err != nil {
		return elffile.Prog{}, err
	}
	if l.oldHeader != nil {
		l.oldHeader.table = l.reserve(elf.PT_PHDR, uint64(len(l.oldHeader.progs)+2)*elffile.ProgSize, wire.Align)
	}
	l.result.Addr = l.reserve(elf.PT_NULL, 0, wire.Align).Vaddr
	bytes, err := content(l.result.Addr)
	if err == nil && len(bytes) == 0 {
		err = errEmpty
	}
	table := l.reserve(wire.SegmentType, uint64(len(bytes)), wire.Align)
	l.store(table, wire.SectionName, l.options.SectionType, bytes)
	l.addedProgs = append(l.addedProgs, table)
	return table, err
}

func withLastLoad(progs []elffile.Prog, load elffile.Prog) []elffile.Prog {
	at := len(progs)
	for at > 0 && progs[at-1].Type != elf.PT_LOAD {
		at--
	}
	return slices.Insert(progs, at, load)
}
