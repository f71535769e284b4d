package elfwrite

import (
	"debug/elf"
	"slices"

	"github.com/sframegen/sframegen/internal/elffile"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/wire"
)

// startSegment chooses where a new last segment begins.
func (l *linked) startSegment() error {
	loads := l.loads()
	first, last := loads[0], loads[len(loads)-1]
	off := elffile.AlignUp(l.kept+l.shift, 16)
	if l.isLoader() {
		if err := l.writeOutBSS(last); err != nil {
			return err
		}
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
	l.segment = elffile.Prog{Type: elf.PT_LOAD, Flags: elf.PF_R, Off: off, Vaddr: addr, Paddr: addr, Align: l.page}
	return nil
}

// writeOutBSS backs a dynamic loader's .bss with the file. Linux before 6.7 takes
// that .bss to be at the end of the last segment, and would leave it unmapped.
func (l *linked) writeOutBSS(last *elffile.Prog) error {
	size := last.Memsz - last.Filesz
	if size == 0 {
		return nil
	}
	if last.Off+last.Filesz != l.kept || size > maxLoaderBSS {
		return reason.Refuse(reason.NoRoom, "a dynamic loader's .bss must be written out, and this one is too large or not last in the file")
	}
	l.patches = append(l.patches, patch{l.kept, make([]byte, size)})
	last.Filesz = last.Memsz
	for _, s := range l.sections {
		if s.Type == elf.SHT_NOBITS && s.Allocated() && s.Flags&elf.SHF_TLS == 0 && s.Addr >= last.Vaddr {
			s.Type, s.Off = elf.SHT_PROGBITS, last.Off+s.Addr-last.Vaddr
		}
	}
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

// fillSegment lays out the last segment and returns the offset behind the loaded bytes.
func (l *linked) fillSegment(content func(addr uint64) ([]byte, error)) (uint64, error) {
	isNew := l.segment.Type == elf.PT_NULL
	if content == nil {
		l.restoreOldHeader()
		if isNew {
			return l.kept, nil
		}
	} else if isNew {
		if err := l.startSegment(); err != nil {
			return 0, err
		}
	}
	var added []elffile.Prog
	if content != nil {
		table, err := l.placeContent(content, isNew)
		if err != nil {
			return 0, err
		}
		added = append(added, table)
	}
	// Those kernels also write zeros behind a loader's last segment, up to the end of the page.
	if rest := -(l.segment.Vaddr + l.segment.Memsz) % l.page; l.isLoader() && rest != 0 {
		l.store(l.reserve(elf.PT_NULL, rest, 1), paddingName, elf.SHT_PROGBITS, make([]byte, rest))
	}
	if content != nil {
		l.updateOldHeader(added[0])
	}
	if loads := l.loads(); isNew {
		l.progs = withLastLoad(l.progs, l.segment)
	} else {
		*loads[len(loads)-1] = l.segment
	}
	l.progs = append(l.progs, added...)
	return l.segment.Off + l.segment.Filesz, nil
}

func (l *linked) placeContent(content func(addr uint64) ([]byte, error), isNew bool) (elffile.Prog, error) {
	if l.moveProgs && isNew {
		l.placeProgs(l.reserve(elf.PT_PHDR, uint64(len(l.progs)+2)*elffile.ProgSize, wire.Align))
	}
	for _, s := range l.evicted {
		place := l.reserve(elf.PT_NULL, s.Size, max(s.Align, wire.Align))
		s.Off, s.Addr = place.Off, place.Vaddr
	}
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
	return table, err
}

func withLastLoad(progs []elffile.Prog, load elffile.Prog) []elffile.Prog {
	at := len(progs)
	for at > 0 && progs[at-1].Type != elf.PT_LOAD {
		at--
	}
	return slices.Insert(progs, at, load)
}
