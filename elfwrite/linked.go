package elfwrite

import (
	"debug/elf"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/sframegen/sframegen/internal/elffile"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/wire"
)

const (
	minPage = 4 << 10
	maxPage = 64 << 10
	// A loader's .bss is written out. No real one comes near this.
	maxLoaderBSS = 16 << 20
)

// linked edits a program or library.
type linked struct {
	*editor
	page    uint64 // from the file, never from the host
	dynamic map[elf.DynTag]elffile.Dyn

	// segment is the PT_LOAD at the end. It has a size already if an earlier
	// run moved sections there; then it is also in progs.
	segment   elffile.Prog
	evicted   []*section // on their way into it
	moveProgs bool       // and so are the program headers
	oldHeader *oldHeader
}

func (e *editor) editLinked(content func(addr uint64) ([]byte, error)) (*Result, error) {
	l := &linked{editor: e}
	if err := l.inspect(); err != nil {
		return nil, err
	}
	l.detach()
	tail, err := l.findTail()
	if err != nil {
		return nil, err
	}
	if err := l.copyKept(content != nil); err != nil {
		return nil, err
	}
	end, err := l.fillSegment(content)
	if err != nil {
		return nil, err
	}
	l.fitProgs()
	return l.finish(end, tail)
}

// copyKept writes the bulk of the file. Making room may read all the code, so for
// a large file in which nothing can shift, it goes on while the kernel copies.
func (l *linked) copyKept(needsRoom bool) (err error) {
	const worthOverlapping = 4 << 20
	var copying sync.WaitGroup
	defer copying.Wait()
	early := l.in.Type() == elf.ET_DYN && l.kept >= worthOverlapping
	if early {
		copying.Go(func() { l.out.Copy(0, l.in.R, 0, l.kept) })
	}
	if needsRoom {
		err = l.makeRoom()
	}
	if !early && err == nil {
		l.out.Copy(l.shift, l.in.R, 0, l.kept)
	}
	return err
}

func (l *linked) loads() []*elffile.Prog {
	var loads []*elffile.Prog
	for i := range l.progs {
		if l.progs[i].Type == elf.PT_LOAD {
			loads = append(loads, &l.progs[i])
		}
	}
	return loads
}

func (l *linked) inspect() (err error) {
	loads := l.loads()
	if len(loads) == 0 {
		return errors.New("there is no PT_LOAD among the program headers")
	}
	l.page = minPage
	const userSpace = 1 << 56
	for i, p := range loads {
		switch {
		case p.Vaddr+p.Memsz >= userSpace || p.Paddr != p.Vaddr && p.Paddr != 0:
			return reason.Refuse(reason.NotAProgram, "a kernel or firmware image: its segment at %#x is not for user space", p.Vaddr)
		case p.Align&(p.Align-1) != 0:
			return fmt.Errorf("the PT_LOAD at %#x has an alignment of %#x, which is no power of two", p.Vaddr, p.Align)
		case i > 0 && p.Vaddr < loads[i-1].Vaddr+loads[i-1].Memsz:
			return reason.Refuse(reason.Unsupported, "the PT_LOAD at %#x overlaps the one before it or is out of order", p.Vaddr)
		}
		l.page = max(l.page, min(p.Align, maxPage))
	}
	if l.dynamic, err = l.in.Dynamic(); err != nil {
		return err
	}
	l.oldHeader, err = l.findOldHeader()
	return err
}

func (l *linked) isProgram() bool {
	// Some linkers give libraries an entry point, but with needs and no interpreter they cannot run.
	return l.in.Type() == elf.ET_EXEC || l.isLoader() || l.in.Prog(elf.PT_INTERP) != nil || l.isPIE()
}

func (l *linked) isPIE() bool { return elf.DynFlag1(l.dynamic[elf.DT_FLAGS_1].Value)&elf.DF_1_PIE != 0 }

func (l *linked) isLoader() bool {
	_, needs := l.dynamic[elf.DT_NEEDED]
	return l.in.Type() == elf.ET_DYN && l.in.Header.Entry != 0 && l.in.Prog(elf.PT_INTERP) == nil && !needs && !l.isPIE()
}

func (l *linked) progsEnd() uint64 {
	return l.in.Header.Phoff + uint64(len(l.in.Progs))*elffile.ProgSize
}

func (l *linked) isOurs(s *section) bool {
	return l.isOldTable(s) || (s.Name == oldProgsName || s.Name == paddingName) && s.Type == elf.SHT_PROGBITS && s.Allocated() && s.Index != 0
}

// detach takes the old table out of the headers, and sets kept. A table at the
// end of the last segment, where we put ours, gives its room back.
func (l *linked) detach() {
	loads := l.loads()
	last := loads[len(loads)-1]
	used, reusable := l.reusable(last)
	l.progs = slices.DeleteFunc(slices.Clone(l.progs), func(p elffile.Prog) bool {
		return p.Type == wire.SegmentType || reusable && used == 0 && p == *last
	})
	if reusable && used != 0 {
		last = l.loads()[len(loads)-1]
		last.Filesz, last.Memsz = used, used
		l.segment = *last
	}
	l.kept = max(elffile.HeaderSize, l.progsEnd())
	for _, p := range l.progs {
		if p.Filesz != 0 && p.Type != elf.PT_NULL {
			l.kept = max(l.kept, p.Off+p.Filesz)
		}
	}
	for _, s := range l.sections {
		switch {
		case !l.isOurs(s):
			if s.Allocated() && s.FileSize() != 0 {
				l.kept = max(l.kept, s.Off+s.Size)
			}
		case !s.Allocated() || reusable && s.Addr >= last.Vaddr:
			s.detached = true
		case l.isInTheWay(s):
			s.Name, s.detached = staleName, true // renamed, so that the new table does not take its index
		default:
			s.Name, s.Type, l.kept = staleName, elf.SHT_PROGBITS, max(l.kept, s.Off+s.FileSize())
		}
	}
}

// isInTheWay reports whether an old table lies among the dynamic linker's own
// tables behind the headers, where lld puts it. Its place is then free room.
func (l *linked) isInTheWay(table *section) bool {
	first, followed := l.loads()[0], false
	for _, s := range l.sections {
		if s.Relocates() && int(s.Info) == table.Index {
			return false
		}
		followed = followed || s.Allocated() && (tableTags[s.Type] != nil || s.Type == elf.SHT_NOTE) && s.Off > table.Off && s.Off < first.Filesz
	}
	return followed && first.Off == 0
}

// reusable reports whether last is a segment like those that we add, and how
// many bytes at its start hold other things than our own sections.
func (l *linked) reusable(last *elffile.Prog) (used uint64, ok bool) {
	if last == l.loads()[0] || last.Flags != elf.PF_R || last.Filesz != last.Memsz {
		return 0, false
	}
	end, ours := last.Off+last.Filesz, last.Off+last.Filesz
	fits := true
	use := func(off, size uint64) {
		if size != 0 && off+size > last.Off {
			used, fits = max(used, off+size-last.Off), fits && off >= last.Off && off+size <= end
		}
	}
	use(l.in.Header.Phoff, l.progsEnd()-l.in.Header.Phoff)
	for i := range l.progs {
		if p := &l.progs[i]; p.Type == wire.SegmentType && !l.hasSections() && p.Off >= last.Off && p.Off+p.Filesz <= end {
			ours = min(ours, p.Off)
		} else if p != last && p.Type != wire.SegmentType && p.Type != elf.PT_NULL {
			use(p.Off, p.Filesz)
		}
	}
	for _, s := range l.sections {
		switch {
		case !s.Allocated() || s.Off+s.FileSize() <= last.Off && s.Addr < last.Vaddr || s.Flags&elf.SHF_TLS != 0:
		case l.isOurs(s):
			ours = min(ours, s.Off)
		case s.FileSize() != 0:
			use(s.Off, s.Size)
			fits = fits && (s.Name == interpName || s.Type == elf.SHT_NOTE || tableTags[s.Type] != nil)
		}
	}
	// All that lies between what is used and what is ours must be alignment.
	return used, fits && last.Off+used <= ours && ours-(last.Off+used) < 2*wire.Align
}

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

// placeProgs says where the program headers will be.
func (l *linked) placeProgs(place elffile.Prog) {
	l.header.Phoff = place.Off
	for i := range l.progs {
		if p := &l.progs[i]; p.Type == elf.PT_PHDR {
			p.Off, p.Vaddr, p.Paddr = place.Off, place.Vaddr, place.Vaddr
		}
	}
}

// fitProgs settles the size of the table of program headers. Slots that a
// removal frees stay as PT_NULL where they could not be found again.
func (l *linked) fitProgs() {
	if spare := len(l.in.Progs) - len(l.progs); spare > 0 && l.header.Phoff == l.in.Header.Phoff {
		if l.header.Phoff == elffile.HeaderSize && l.hasSections() {
			size := uint64(spare) * elffile.ProgSize
			l.patches = append(l.patches, patch{l.progsEnd() - size, make([]byte, size)})
		} else {
			l.progs = append(l.progs, make([]elffile.Prog, spare)...)
		}
	}
	for i := range l.progs {
		if p := &l.progs[i]; p.Type == elf.PT_PHDR {
			p.Filesz = uint64(len(l.progs)) * elffile.ProgSize
			p.Memsz = p.Filesz
		}
	}
}
