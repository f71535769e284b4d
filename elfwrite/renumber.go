package elfwrite

import (
	"debug/elf"
	"slices"

	"github.com/sframegen/sframegen/internal/format/elffile"
	"github.com/sframegen/sframegen/internal/reason"
)

// Sections are named by their index in many places: in other section headers, in
// groups and in symbols. When one goes or the order changes, all of those must follow.

// symbolTable is a symbol table that may be edited.
type symbolTable struct {
	*elffile.SymbolTable
	section, extended *section
	tooNarrow         bool
}

// set changes symbol i and marks the table to be written.
func (t *symbolTable) set(i int, s elffile.Symbol) {
	t.tooNarrow = !t.Set(i, s) || t.tooNarrow
	t.section.setContent(t.Data)
	if t.extended != nil {
		t.extended.setContent(t.Extended)
	}
}

// byOldIndex returns the section that had this index in the input.
func (e *editor) byOldIndex(index int) *section {
	if s := e.sections[index]; s.Index == index {
		return s
	}
	return e.sections[slices.IndexFunc(e.sections, func(s *section) bool { return s.Index == index })]
}

// symbolTables reads the symbol tables, once.
func (e *editor) symbolTables() ([]*symbolTable, error) {
	if e.symbols != nil {
		return e.symbols, nil
	}
	for i := range e.in.Sections {
		s := &e.in.Sections[i]
		if s.Type != elf.SHT_SYMTAB && s.Type != elf.SHT_DYNSYM {
			continue
		}
		if len(e.symbols) == 2 {
			return nil, reason.Refuse(reason.Unsupported, "section %d (%s) is a third symbol table", i, s.Name)
		}
		symbols, err := e.in.Symbols(s)
		if err != nil {
			return nil, err
		}
		t := &symbolTable{SymbolTable: symbols, section: e.byOldIndex(i)}
		if extended := e.in.ExtendedIndexes(s); extended != nil {
			t.extended = e.byOldIndex(extended.Index)
		}
		e.symbols = append(e.symbols, t)
	}
	return e.symbols, nil
}

// editSymbols lets edit change the symbols of the sections from first to last.
func (e *editor) editSymbols(first, last uint32, edit func(s elffile.Symbol) elffile.Symbol) error {
	tables, err := e.symbolTables()
	for _, t := range tables {
		for i, s := range t.InSections(first, last) {
			if edited := edit(s); edited != s {
				t.set(i, edited)
			}
		}
		if t.tooNarrow {
			return reason.Refuse(reason.Unsupported, "%s has no table for section indices above 65,279", t.section.Name)
		}
	}
	return err
}

// renumber drops detached sections, and makes every section index in the file
// follow the new order.
func (e *editor) renumber() error {
	if !slices.ContainsFunc(e.sections, func(s *section) bool { return s.detached }) &&
		slices.IsSortedFunc(e.sections, func(a, b *section) int { return a.Index - b.Index }) {
		return nil
	}
	if _, err := e.symbolTables(); err != nil {
		return err
	}
	indexes := make([]uint32, len(e.sections)) // 0 for a section that goes
	e.sections = slices.DeleteFunc(e.sections, func(s *section) bool { return s.detached })
	for i, s := range e.sections {
		indexes[s.Index] = uint32(i)
		s.Index = i
	}
	translate := func(old uint32) uint32 {
		if uint64(old) < uint64(len(indexes)) {
			return indexes[old]
		}
		return old
	}
	for _, s := range e.sections[1:] {
		s.Link = translate(s.Link)
		if s.Flags&elf.SHF_INFO_LINK != 0 || s.Relocates() {
			s.Info = translate(s.Info)
		}
		if s.Type == elf.SHT_GROUP {
			if err := e.renumberGroup(s, translate); err != nil {
				return err
			}
		}
	}
	first, last := uint32(len(indexes)), uint32(0)
	for old, index := range indexes {
		if index != uint32(old) {
			first, last = min(first, uint32(old)), uint32(old)
		}
	}
	return e.editSymbols(first, last, func(s elffile.Symbol) elffile.Symbol {
		// A symbol whose section is gone stays, so that no symbol index changes.
		s.Section = translate(s.Section)
		if s.Section == 0 {
			s.Special = elf.SHN_ABS
			if s.Type() == elf.STT_SECTION {
				s.Info = elf.ST_INFO(elf.STB_LOCAL, elf.STT_NOTYPE)
			}
		}
		return s
	})
}

func (e *editor) renumberGroup(s *section, translate func(uint32) uint32) error {
	b, err := e.in.Data(&s.old)
	if err != nil || len(b) < 4 {
		return err
	}
	members := b[:4] // after the flags
	for at := 4; at+4 <= len(b); at += 4 {
		if index := translate(e.in.Order.U32(b[at:])); index != 0 {
			members = e.in.Order.Append(members, 4, uint64(index))
		}
	}
	s.setContent(members)
	return nil
}
