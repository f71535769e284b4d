package elfwrite

import (
	"bytes"
	"cmp"
	"debug/elf"
	"fmt"
	"slices"
	"strings"

	"github.com/sframegen/sframegen/internal/format/elffile"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/sys/splice"
)

// The tail is what lies behind the loaded bytes: debug information, symbols and the
// section headers. Only offsets point to it, so it can move up to make way for the new
// segment.

type extent struct{ off, end uint64 }

// findTail returns what lies behind the kept bytes, in file order. Bytes between
// sections that no header describes come along as sections with a negative index.
// Bytes behind everything are found from the end of the file or by a stored
// offset, or are a signature, so they forbid any change.
func (e *editor) findTail() ([]*section, error) {
	h := &e.in.Header
	described := []extent{{h.Shoff, h.Shoff + uint64(len(e.in.Sections))*elffile.SectionSize}}
	for _, p := range e.in.Progs {
		if p.Filesz != 0 {
			described = append(described, extent{p.Off, p.Off + p.Filesz})
		}
	}
	if record, isFound := undoExtent(e.in); isFound {
		described = append(described, record)
	}
	var tail []*section
	for _, s := range e.sections {
		size := s.old.FileSize()
		if size != 0 {
			described = append(described, extent{s.old.Off, s.old.Off + size})
		}
		isLoaded := s.Allocated() && len(e.in.Progs) != 0
		if s.old.Index != 0 && !isLoaded && !s.detached && s.old.Off+size > e.kept {
			tail = append(tail, s)
		}
	}
	slices.SortFunc(described, func(a, b extent) int { return cmp.Compare(a.off, b.off) })
	at := e.kept
	size := uint64(e.in.Size)
	window := splice.Window{R: e.in.R}
	for i, next := range append(described, extent{size, size}) {
		if next.off > at {
			used, err := lastNonZero(&window, at, min(next.off, size)-at)
			if err != nil {
				return nil, err
			}
			if used != 0 && (i == len(described) || !e.hasSections()) {
				return nil, reason.Refuse(reason.AppendedData,
					"%d bytes of data or a signature are appended at offset %#x, and would not survive: convert before appending", min(next.off, size)-at, at)
			}
			if gap := (elffile.Section{Index: -1, Type: elf.SHT_PROGBITS, Off: at, Size: used}); used != 0 {
				tail = append(tail, &section{Section: gap, old: gap})
			}
		}
		at = max(at, min(next.end, size))
	}
	slices.SortStableFunc(tail, func(a, b *section) int { return cmp.Compare(a.old.Off, b.old.Off) })
	return tail, checkDisjoint(tail)
}

// lastNonZero returns the length of a range without the zeros at its end.
func lastNonZero(w *splice.Window, off, size uint64) (used uint64, err error) {
	err = w.Scan(off, size, splice.WindowSize, 0, func(piece []byte, at uint64) {
		if n := len(bytes.TrimRight(piece, "\x00")); n != 0 {
			used = at + uint64(n)
		}
	})
	return used, err
}

func checkDisjoint(sorted []*section) error {
	end := uint64(0)
	for _, s := range sorted {
		if s.old.FileSize() == 0 {
			continue
		}
		if s.old.Off < end {
			return fmt.Errorf("section %d (%s) overlaps the one before it at offset %#x", s.Index, s.Name, s.old.Off)
		}
		end = s.old.Off + s.old.Size
	}
	return nil
}

// pack gives the tail, any new unplaced sections and last the section names
// their offsets from end on, and returns the new end.
func (e *editor) pack(end uint64, tail []*section) uint64 {
	names := e.namesSection()
	place := func(s *section) {
		if s.placed {
			return
		}
		align := s.Align
		if align > 1 && (s.old.Off%align != 0 || s.old.Off == 0 || s.old.FileSize() == 0) {
			align = min(align, 16) // it did without before, and the field may be nonsense
		}
		s.Off = elffile.AlignUp(end, align)
		s.placed = true
		end = s.Off + s.FileSize()
	}
	for _, s := range tail {
		if s != names {
			place(s)
		}
	}
	for _, s := range e.sections {
		if s != names && s.content != nil && len(e.in.Progs) == 0 {
			place(s)
		}
	}
	place(names)
	return end
}

func (e *editor) namesSection() *section {
	return e.sections[slices.IndexFunc(e.sections, func(s *section) bool { return s.old.Index == e.in.NamesIndex })]
}

// nameSections adds new names to the string table, unless an earlier run left them there.
func (e *editor) nameSections() error {
	table, err := e.in.Strings(uint32(e.in.NamesIndex))
	if err != nil {
		return err
	}
	names := string(table)
	if !strings.HasSuffix(names, "\x00") {
		names += "\x00"
	}
	known := map[string]int{}
	for _, s := range e.sections {
		if s.Name == s.old.Name {
			continue
		}
		at, ok := known[s.Name]
		if !ok {
			at = strings.Index(names, s.Name+"\x00")
		}
		if at < 0 {
			at = len(names)
			names += s.Name + "\x00"
		}
		known[s.Name] = at
		s.NameOff = uint32(at)
	}
	e.namesSection().setContent([]byte(names))
	return nil
}
