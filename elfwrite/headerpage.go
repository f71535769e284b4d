package elfwrite

import (
	"debug/elf"
	"slices"

	"github.com/sframegen/sframegen/internal/format/elffile"
	"github.com/sframegen/sframegen/internal/format/wire"
)

// A library with no room at all gets a new first page in the file, for the
// headers and the notes that cores must hold. Its addresses start at 0, so the
// page cannot be mapped below the rest; a PT_LOAD of its own maps it above:
//
//	file     header page | old file                | table
//	memory                 old segments, unchanged | header page | table
//
// This survives every strip. It does not suit programs, because kernels before
// 5.18 look for their headers in the first segment. And it is not automatic,
// because every file offset grows by a page while no address does, which
// misleads tools that work out a library's base from a mapping's offset.

const headerPageCost = "a page for the headers goes in front of the file: it survives strip, " +
	"but perf's DWARF unwinder may lose this library's frames"

// spareInHeaderPage is room for the headers that addHeaderPage may add.
const spareInHeaderPage = 3 + maxRunLength + spareSlots

// spareSlots are left for a later run. Once patchelf has put a segment behind
// ours, replacing the table needs a new one.
const spareSlots = 2

func (l *linked) canAddHeaderPage() bool {
	progsSize := uint64(len(l.progs)+spareInHeaderPage) * elffile.ProgSize
	return !l.isProgram() && l.hasSections() && l.headersAreInFront() && l.oldHeader == nil && l.segment.Type != elf.PT_LOAD &&
		l.frontSize() <= maxFrontSize && elffile.HeaderSize+progsSize <= minPage
}

func (l *linked) addHeaderPage() {
	first, last := *l.loads()[0], *l.lastLoad()
	base := elffile.AlignUp(last.Vaddr+last.Memsz, l.page)
	notes := l.separateNamingNotes()
	l.drop(func(p elffile.Prog) bool { return p.Type == elf.PT_PHDR })
	l.progs = append(l.progs, make([]elffile.Prog, spareSlots)...)
	l.shiftOffsets(l.frontSize())

	l.oldHeader = &oldHeader{addr: first.Vaddr, off: l.shift, header: l.in.Header, progs: l.in.Progs}
	l.cover(oldHeaderName, first.Vaddr, l.shift, l.progsEnd())
	end := elffile.HeaderSize + uint64(l.wanted()+1)*elffile.ProgSize
	for _, s := range notes {
		off := elffile.AlignUp(end, s.Align)
		if off+s.Size > minPage {
			break
		}
		// Code may read the note where it was, so the old bytes stay too.
		l.cover(vacatedName, s.Addr, s.Off, s.Size)
		s.Off, s.Addr = off, base+off
		end = off + s.Size
	}
	page := elffile.Prog{Type: elf.PT_LOAD, Flags: elf.PF_R, Vaddr: base, Paddr: base, Filesz: end, Memsz: end, Align: l.page}
	l.progs = withLastLoad(l.progs, page)
}

// separateNamingNotes returns the note sections that cores must hold, and gives
// each a PT_NOTE of its own, so that it can move without its neighbours.
func (l *linked) separateNamingNotes() (naming []*section) {
	split := 0
	for _, header := range l.noteHeaders() {
		sections := l.sectionsOf(header)
		found := slices.DeleteFunc(slices.Clone(sections), func(s *section) bool {
			return s.Off >= minPage || s.Align > wire.Align || slices.Contains(naming, s) || !slices.ContainsFunc(l.plainNotes(s), namesTheFile)
		})
		if len(found) == 0 || split+len(sections) > maxRunLength {
			continue
		}
		split += len(sections)
		naming = append(naming, found...)
		var own []elffile.Prog
		for _, s := range sections {
			own = append(own, elffile.Prog{
				Type: elf.PT_NOTE, Flags: header.Flags, Off: s.Off, Vaddr: s.Addr, Paddr: s.Addr, Filesz: s.Size, Memsz: s.Size, Align: s.Align,
			})
		}
		at := slices.Index(l.progs, header)
		l.progs = slices.Replace(l.progs, at, at+1, own...)
	}
	return naming
}
