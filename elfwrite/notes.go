package elfwrite

import (
	"debug/elf"
	"slices"

	"github.com/sframegen/sframegen/internal/format/elffile"
	"github.com/sframegen/sframegen/internal/format/wire"
)

// Linkers write a PT_NOTE for each run of notes with one alignment, and a
// PT_GNU_PROPERTY on top. Fewer headers can show the same notes, which frees
// slots where nothing else can: with GNU ld's --rosegment, code follows the
// build ID at once. Loaders and core dumpers find notes only through these
// headers, so every note keeps the header that its readers use.

// Types of the notes that we know.
const (
	noteABITag   = 1
	noteGoldVer  = 4
	noteProperty = 5
	noteGoID     = 4
	notePackage  = 0xcafe1a7e
	noteDlopen   = 0x407c0c0a
)

// maxNoteHeaders bounds the PT_NOTEs that are looked into.
const maxNoteHeaders = 16

// namesTheFile reports whether a note tells which file this is. Such notes are
// read from cores, which hold only the first page of a file.
func namesTheFile(n elffile.Note) bool {
	return n.IsBuildID() || n.Owner == "FDO" && n.Type == notePackage
}

// isPlainData reports whether a note is known to hold no self-relative pointer.
func isPlainData(n elffile.Note) bool {
	switch n.Owner {
	case "GNU":
		return n.IsBuildID() || n.Type == noteABITag || n.Type == noteGoldVer || n.Type == noteProperty
	case "FDO":
		return n.Type == notePackage || n.Type == noteDlopen
	case "Go":
		return n.Type == noteGoID
	}
	return false
}

// plainNotes returns the notes of a section if all are plain data, and else nil.
func (l *linked) plainNotes(s *section) []elffile.Note {
	if s.Type != elf.SHT_NOTE || s.old.Size > maxPage {
		return nil
	}
	b, err := l.in.Data(&s.old)
	notes, whole := elffile.DecodeNotes(b, s.old.Align, l.in.Order)
	if err != nil || !whole || slices.ContainsFunc(notes, func(n elffile.Note) bool { return !isPlainData(n) }) {
		return nil
	}
	return notes
}

// noteHeaders returns the PT_NOTEs.
func (l *linked) noteHeaders() []elffile.Prog {
	var headers []elffile.Prog
	for _, p := range l.progs {
		if p.Type == elf.PT_NOTE && len(headers) < maxNoteHeaders {
			headers = append(headers, p)
		}
	}
	return headers
}

// sectionsOf returns the note sections of a PT_NOTE in order, or nil if it holds anything else.
func (l *linked) sectionsOf(p elffile.Prog) []*section {
	var inside []*section
	end := p.Off
	for _, s := range l.sections {
		if s.Type != elf.SHT_NOTE || !s.Allocated() || s.Size == 0 || s.Off < p.Off || s.Off >= p.Off+p.Filesz {
			continue
		}
		if s.Off < end || s.Off-end >= wire.Align || s.Addr != p.Vaddr+s.Off-p.Off || len(inside) == maxRunLength {
			return nil
		}
		inside = append(inside, s)
		end = s.Off + s.Size
	}
	if end != p.Off+p.Filesz {
		return nil
	}
	return inside
}

// dropPropertyHeader gives up a PT_GNU_PROPERTY that a PT_NOTE repeats, on the
// machines whose loaders read the PT_NOTE.
func (l *linked) dropPropertyHeader() (bool, error) {
	property := l.in.Prog(elf.PT_GNU_PROPERTY)
	if property == nil || l.in.Arch.ReadsPropertyHeader {
		return false, nil
	}
	repeats := func(p elffile.Prog) bool {
		return p.Align == property.Align && p.Off <= property.Off && property.Off+property.Filesz <= p.Off+p.Filesz
	}
	if !slices.ContainsFunc(l.noteHeaders(), repeats) {
		return false, nil
	}
	return l.drop(func(p elffile.Prog) bool { return p.Type == elf.PT_GNU_PROPERTY }), nil
}

// dropPropertyNoteHeader is the reverse, for the machines whose loaders read PT_GNU_PROPERTY.
func (l *linked) dropPropertyNoteHeader() (bool, error) {
	property := l.in.Prog(elf.PT_GNU_PROPERTY)
	if property == nil || !l.in.Arch.ReadsPropertyHeader {
		return false, nil
	}
	return l.drop(func(p elffile.Prog) bool {
		return p.Type == elf.PT_NOTE && p.Off == property.Off && p.Filesz == property.Filesz
	}), nil
}

// joinNotes moves the notes of several PT_NOTEs to the new segment, where one
// header will cover them all.
func (l *linked) joinNotes() (bool, error) {
	var headers []elffile.Prog
	var joined []*section
	for _, p := range l.noteHeaders() {
		sections := l.sectionsOf(p)
		isShared := slices.ContainsFunc(sections, func(s *section) bool { return slices.Contains(joined, s) })
		mayLeave, err := l.notesMayLeave(sections)
		if err != nil {
			return false, err
		}
		if mayLeave && !isShared {
			headers = append(headers, p)
			joined = append(joined, sections...)
		}
	}
	if len(headers) < 2 {
		return false, nil
	}
	for _, header := range headers {
		l.drop(func(p elffile.Prog) bool { return p == header })
	}
	l.joined = joined
	return true, nil
}

func (l *linked) notesMayLeave(sections []*section) (bool, error) {
	// Other systems' kernels choose the ABI by a note in the first page.
	abi := elf.OSABI(l.in.Header.Ident[elf.EI_OSABI])
	if len(sections) == 0 || abi != elf.ELFOSABI_NONE && abi != elf.ELFOSABI_LINUX {
		return false, nil
	}
	for _, s := range sections {
		notes := l.plainNotes(s)
		isInCores := s.Off < minPage && slices.ContainsFunc(notes, namesTheFile)
		if notes == nil || isInCores || slices.ContainsFunc(notes, elffile.Note.IsBuildID) {
			return false, nil
		}
	}
	pinned, err := l.findPinned(sections)
	return len(pinned) == 0, err
}

// placeJoinedNotes puts the joined notes into the new segment, and adds their header.
func (l *linked) placeJoinedNotes() {
	if len(l.joined) == 0 {
		return
	}
	// Properties need an alignment of 8, and one PT_NOTE has one alignment.
	header := l.reserve(elf.PT_NOTE, 0, wire.Align)
	for _, s := range l.joined {
		var content []byte
		for _, note := range l.plainNotes(s) {
			content = note.Append(content, wire.Align, l.in.Order)
		}
		// Strip would cut a segment short whose last section has left.
		if _, rest, _ := l.in.Mapped(s.Addr); rest == s.Size {
			l.cover(vacatedName, s.Addr, s.Off, s.Size)
		}
		s.setContent(content)
		s.Align = wire.Align
		l.moveToSegment(s)
		header.Filesz += s.Size
	}
	header.Memsz = header.Filesz
	l.addedProgs = append(l.addedProgs, header)
}
