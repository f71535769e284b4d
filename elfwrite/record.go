package elfwrite

import (
	"cmp"
	"debug/elf"
	"io"
	"slices"

	"github.com/sframegen/sframegen/internal/format/elffile"
	"github.com/sframegen/sframegen/internal/format/undo"
	"github.com/sframegen/sframegen/internal/sys/splice"
)

// The editor knows where each part of the input has gone, so making the record takes no
// pass over the file. Only what was rewritten, or written over, is compared with the input.

// whereabouts is where some of the input is in the output, perhaps with changes.
type whereabouts struct {
	undo.Range
	isVerbatim bool
}

// claimUndo adds the record's section, which stays empty until all else has its place.
func (e *editor) claimUndo() *section {
	header := elffile.Section{Name: undoName, Type: elf.SHT_PROGBITS, Align: 1}
	if e.in.IsObject() {
		header.Flags = shfExclude
	}
	s := e.claim(header)
	s.placed = true
	s.setContent([]byte{})
	return s
}

// shfExclude tells linkers to leave a section out.
const shfExclude elf.SectionFlag = 0x80000000

// locateSections returns the parts of the input that have moved by themselves, sorted.
func (e *editor) locateSections(all []*section) (parts []whereabouts) {
	add := func(off, size, from uint64, isVerbatim bool) {
		if size != 0 {
			parts = append(parts, whereabouts{undo.Range{Off: off, Size: size, From: from}, isVerbatim})
		}
	}
	for _, s := range all {
		size := min(s.old.FileSize(), s.FileSize())
		switch {
		case s.Name == undoName || s.content == nil && e.staysInKept(s):
		case s.Type == elf.SHT_SYMTAB && s.Size > size:
			// New symbols have gone in front of the global ones.
			locals := min(uint64(s.old.Info)*elffile.SymbolSize, size)
			add(s.old.Off, locals, s.Off, false)
			add(s.old.Off+locals, size-locals, s.Off+s.Size-size+locals, false)
		default:
			add(s.old.Off, size, s.Off, s.content == nil)
		}
		if s.old.Index > 0 && s.Name != undoName {
			const entry = elffile.SectionSize
			add(e.in.Header.Shoff+uint64(s.old.Index)*entry, entry, sectionTableAt+uint64(s.Index)*entry, false)
		}
	}
	slices.SortStableFunc(parts, func(a, b whereabouts) int { return cmp.Compare(a.Off, b.Off) })
	return parts
}

// recorder goes through the input from its start to its end.
type recorder struct {
	*editor
	record       undo.Record
	sectionTable []byte
	at           uint64
	was, is      splice.Window
	err          error
}

// makeRecord is called when all but the ELF header and the section headers has been written.
func (e *editor) makeRecord(all []*section) (*undo.Record, error) {
	r := &recorder{editor: e, sectionTable: e.encodeSections(), was: splice.Window{R: e.in.R}, is: splice.Window{R: e.dst}}
	r.record.Size = uint64(e.in.Size)
	slices.SortFunc(e.overwritten, func(a, b extent) int { return cmp.Compare(a.off, b.off) })
	r.addLost(elffile.HeaderSize)
	for _, part := range e.locateSections(all) {
		// Sections may overlap in the input. Then the later one is left to the rule for the bytes between.
		if part.Off >= r.at {
			r.addBetween(part.Off)
			r.add(part)
		}
	}
	r.addBetween(r.record.Size)
	return &r.record, r.err
}

// addBetween deals with the bytes up to end, which were copied in bulk if they were kept at all.
func (r *recorder) addBetween(end uint64) {
	for r.at < min(end, r.kept) {
		from := r.at + r.shift
		for len(r.overwritten) != 0 && r.overwritten[0].end <= from {
			r.overwritten = r.overwritten[1:]
		}
		part := whereabouts{undo.Range{Off: r.at, Size: min(end, r.kept) - r.at, From: from}, true}
		switch {
		case len(r.overwritten) == 0:
		case r.overwritten[0].off <= from:
			part.Size = min(part.Size, r.overwritten[0].end-from)
			part.isVerbatim = false
		default:
			part.Size = min(part.Size, r.overwritten[0].off-from)
		}
		r.add(part)
	}
	r.addLost(end)
}

func (r *recorder) add(part whereabouts) {
	r.record.AddRange(part.Range)
	r.at = part.Off + part.Size
	if part.isVerbatim {
		return
	}
	r.compare(part.Off, part.Size, func(at, size uint64) ([]byte, error) {
		if part.From >= sectionTableAt {
			return r.sectionTable[part.From-sectionTableAt+at:], nil
		}
		return r.is.At(part.From+at, size, part.From+at+size)
	})
}

// addLost deals with bytes up to end that are nowhere in the output. Most are zeros.
func (r *recorder) addLost(end uint64) {
	if r.at < end {
		r.compare(r.at, end-r.at, func(_, size uint64) ([]byte, error) { return make([]byte, size), nil })
		r.at = end
	}
}

func (r *recorder) compare(off, size uint64, given func(at, size uint64) ([]byte, error)) {
	err := r.was.Scan(off, size, splice.WindowSize, 0, func(wanted []byte, at uint64) {
		b, err := given(at, uint64(len(wanted)))
		if err != nil {
			r.err = cmp.Or(r.err, err)
			return
		}
		r.record.AddDifferences(off+at, wanted, b)
	})
	r.err = cmp.Or(r.err, err)
}

// seal writes the record again with its checksum, once the file is complete.
func (e *editor) seal(record *undo.Record, content []byte, off uint64) error {
	out, err := elffile.Open(io.NewSectionReader(e.dst, 0, e.result.Size), e.result.Size)
	if err != nil {
		return e.check() // it has the words for that
	}
	_, record.Checksum, err = newOriginal(out, record)
	if err != nil {
		return err
	}
	copy(content, record.Encode())
	e.out.Put(off, content)
	return e.out.Err()
}
