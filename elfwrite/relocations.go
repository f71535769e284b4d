package elfwrite

import (
	"debug/elf"
	"slices"

	"github.com/sframegen/sframegen/internal/format/elffile"
	"github.com/sframegen/sframegen/internal/sys/splice"
)

// In a file that can be loaded anywhere, a pointer in data is a dynamic
// relocation. We read the three standard forms. Where there is any other, such
// as Android's packed one, every note must be taken to have a pointer to it.

const relSize = 16 // a relocation whose addend is stored in the word that it changes

// relocationTags gives the type of section that holds the table behind each
// dynamic tag, or SHT_NULL for a form that we do not read.
var relocationTags = map[elf.DynTag]elf.SectionType{
	elf.DT_RELA:     elf.SHT_RELA,
	elf.DT_REL:      elf.SHT_REL,
	elffile.TagRELR: elffile.SectionRELR,
	0x40000026:      elf.SHT_NULL, // DT_CREL
	0x6000000f:      elf.SHT_NULL, // DT_ANDROID_REL
	0x60000011:      elf.SHT_NULL, // DT_ANDROID_RELA
	0x6fffe000:      elf.SHT_NULL, // DT_ANDROID_RELR
	0x70000012:      elf.SHT_NULL, // DT_AARCH64_AUTH_RELR
}

// hasUnreadableRelocations reports whether the file may hold relocations that we cannot see.
func (f *pinFinder) hasUnreadableRelocations() bool {
	for tag, kind := range relocationTags {
		table := f.dynamic[tag].Value
		holdsIt := func(s *section) bool { return s.Allocated() && s.Type == kind && s.Addr == table }
		isEmpty := kind != elf.SHT_NULL && f.dynamic[tableTags[kind][0].size].Value == 0
		if table != 0 && !isEmpty && !slices.ContainsFunc(f.sections, holdsIt) {
			return true
		}
	}
	// A form that is newer than this code shows as a loaded section of an unknown type.
	return slices.ContainsFunc(f.sections, func(s *section) bool { return s.Allocated() && !s.IsTableSection() && !isKnownType(s.Type) })
}

func isKnownType(t elf.SectionType) bool {
	const unwind, dtrace, aarch64Tags = 0x70000001, 0x6ffffff4, 0x70000008
	switch t {
	case elf.SHT_NULL, elf.SHT_PROGBITS, elf.SHT_NOBITS, elf.SHT_NOTE, elf.SHT_DYNAMIC, elf.SHT_SYMTAB, elf.SHT_GNU_LIBLIST,
		elf.SHT_INIT_ARRAY, elf.SHT_FINI_ARRAY, elf.SHT_PREINIT_ARRAY, unwind, dtrace, aarch64Tags:
		return true
	}
	return tableTags[t] != nil
}

// scanRelocations reads a REL or RELA section.
func (f *pinFinder) scanRelocations(s *section) error {
	size := uint64(elffile.RelaSize)
	if s.Type == elf.SHT_REL {
		size = relSize
	}
	o := f.in.Order
	span := f.hi - f.lo
	return f.window.Scan(s.Off, s.Size, splice.WindowSize/size*size, 0, func(piece []byte, _ uint64) {
		for ; uint64(len(piece)) >= size; piece = piece[size:] {
			place, info := o.U64(piece), o.U64(piece[8:])
			if place-f.lo < span {
				f.refer(place)
			}
			var target uint64
			if size == relSize {
				target = f.wordAt(place)
			} else {
				target = o.U64(piece[relSize:])
			}
			if symbol := elf.R_SYM64(info); symbol != 0 {
				value, isDefined := f.symbolValue(symbol)
				if !isDefined {
					continue
				}
				target += value
			}
			if target-f.lo <= span && !slices.Contains(f.in.Arch.Relocs.ThreadLocal, elf.R_TYPE64(info)) {
				f.refer(target)
			}
		}
	})
}

// symbolValue returns the address of a dynamic symbol that this file defines.
func (f *pinFinder) symbolValue(index uint32) (value uint64, isDefined bool) {
	if f.dynamicSymbols == nil || int64(index) >= int64(f.dynamicSymbols.Len()) {
		return 0, false
	}
	symbol := f.dynamicSymbols.At(int(index))
	return symbol.Value, symbol.Section != 0 || symbol.Special != elf.SHN_UNDEF
}

// scanRelr reads the words that packed relative relocations apply to.
func (f *pinFinder) scanRelr(s *section) error {
	entries, err := f.in.Data(&s.old)
	for addr := range elffile.PackedPlaces(entries, f.in.Order) {
		f.refer(f.wordAt(addr))
	}
	return err
}

// wordAt returns the word that is loaded at addr, or 0 if the file holds none.
func (f *pinFinder) wordAt(addr uint64) uint64 {
	off, size, ok := f.in.Mapped(addr)
	if !ok || size < 8 {
		return 0
	}
	word, err := f.words.At(off, 8, off+min(size, minPage))
	if err != nil {
		f.err = err
		return 0
	}
	return f.in.Order.U64(word)
}
