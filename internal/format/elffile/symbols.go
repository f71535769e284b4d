package elffile

import (
	"debug/elf"
	"fmt"
	"iter"
	"strings"

	"github.com/sframegen/sframegen/internal/format/wire"
)

// StringTable is the content of a string section.
type StringTable string

// At returns the string at an offset, or "" outside the table.
func (t StringTable) At(off uint32) string {
	if uint64(off) >= uint64(len(t)) {
		return ""
	}
	rest := string(t[off:])
	s, _, _ := strings.Cut(rest[:min(len(rest), maxNameLength)], "\x00")
	return s
}

// StartsWith reports whether the string at an offset has this prefix.
func (t StringTable) StartsWith(off uint32, prefix string) bool {
	return uint64(off) < uint64(len(t)) && strings.HasPrefix(string(t[off:]), prefix)
}

// Strings reads the string table with this section index.
func (f *File) Strings(index uint32) (StringTable, error) {
	if uint64(index) >= uint64(len(f.Sections)) {
		return "", fmt.Errorf("there is no section %d to hold names", index)
	}
	b, err := f.Data(&f.Sections[index])
	return StringTable(b), err
}

// Symbol is an entry of a symbol table.
type Symbol struct {
	NameOff     uint32
	Info, Other uint8
	// Section is the index of its section, also above 65,279. If it has none,
	// Section is 0 and Special holds SHN_UNDEF, SHN_ABS or the like.
	Section     uint32
	Special     elf.SectionIndex
	Value, Size uint64
}

// Type returns the symbol's type.
func (s *Symbol) Type() elf.SymType { return elf.ST_TYPE(s.Info) }

// SymbolTable holds symbols in their stored form, so that it can be edited and written back.
type SymbolTable struct {
	Data     []byte
	Extended []byte // the SHT_SYMTAB_SHNDX section, if there is one
	order    wire.Order
}

// Len returns the number of symbols.
func (t *SymbolTable) Len() int { return len(t.Data) / SymbolSize }

// At returns symbol i.
func (t *SymbolTable) At(i int) Symbol {
	b := t.Data[i*SymbolSize:][:SymbolSize]
	o := t.order
	s := Symbol{NameOff: o.U32(b), Info: b[4], Other: b[5], Value: o.U64(b[8:]), Size: o.U64(b[16:])}
	switch index := elf.SectionIndex(o.U16(b[6:])); {
	case index == elf.SHN_XINDEX && 4*i+4 <= len(t.Extended):
		s.Section = o.U32(t.Extended[4*i:])
	case index >= elf.SHN_LORESERVE:
		s.Special = index
	default:
		s.Section = uint32(index)
	}
	return s
}

// InSections yields the symbols whose section index is from first to last.
func (t *SymbolTable) InSections(first, last uint32) iter.Seq2[int, Symbol] {
	return func(yield func(int, Symbol) bool) {
		for i := range t.Len() {
			// Most symbols are of no interest, so look before decoding.
			if index := uint32(t.order.U16(t.Data[i*SymbolSize+6:])); (index < first || index > last) && index != uint32(elf.SHN_XINDEX) {
				continue
			}
			if s := t.At(i); s.Section != 0 && s.Section >= first && s.Section <= last && !yield(i, s) {
				return
			}
		}
	}
}

// Set replaces symbol i. It reports false if the section index needs an extended table and there is none.
func (t *SymbolTable) Set(i int, s Symbol) bool {
	index := uint32(s.Special)
	extended := uint32(0)
	if s.Section >= uint32(elf.SHN_LORESERVE) {
		index = uint32(elf.SHN_XINDEX)
		extended = s.Section
	} else if s.Section != 0 {
		index = s.Section
	}
	if 4*i+4 <= len(t.Extended) {
		t.order.Put(t.Extended[4*i:], 4, uint64(extended))
	} else if extended != 0 {
		return false
	}
	b := appendAll(t.Data[i*SymbolSize:][:0], t.order, 4, s.NameOff)
	b = appendAll(append(b, s.Info, s.Other), t.order, 2, uint16(index))
	appendAll(b, t.order, 8, s.Value, s.Size)
	return true
}

// ExtendedIndexes returns the SHT_SYMTAB_SHNDX section of a symbol table, or nil.
func (f *File) ExtendedIndexes(symbols *Section) *Section {
	return f.findSection(func(s *Section) bool { return s.Type == elf.SHT_SYMTAB_SHNDX && int(s.Link) == symbols.Index })
}

// Symbols reads a SHT_SYMTAB or SHT_DYNSYM section.
func (f *File) Symbols(s *Section) (t *SymbolTable, err error) {
	t = &SymbolTable{order: f.Order}
	t.Data, err = f.Data(s)
	if err != nil {
		return nil, err
	}
	if extended := f.ExtendedIndexes(s); extended != nil {
		t.Extended, err = f.Data(extended)
	}
	return t, err
}
