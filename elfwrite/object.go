package elfwrite

import (
	"debug/elf"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/sframegen/sframegen/internal/format/elffile"
	"github.com/sframegen/sframegen/internal/format/wire"
	"github.com/sframegen/sframegen/internal/reason"
)

// An object has no addresses yet, so its table comes with one relocation for each
// function, against the symbol of that function's section. If such a symbol is missing
// it must be added among the local ones. That moves all global symbols up, and so
// changes every section that names a symbol by its index.

// LLVM's sections that are tied to the symbol table.
const (
	shtAddrsig   elf.SectionType = 0x6fff4c03 // symbols whose address matters, as ULEB128 indices
	shtCallGraph elf.SectionType = 0x6fff4c09 // names its symbols by relocations
)

// editObject gives an object the table content, or none if that is nil.
func (e *editor) editObject(content []byte, relocs []Reloc) (*Result, error) {
	if len(e.in.Progs) != 0 {
		return nil, reason.Refuse(reason.Unsupported, "an object file with program headers")
	}
	for _, s := range e.sections {
		s.detached = s.detached || e.isOldTable(s) || e.relocatesOldTable(s)
	}
	// An assembler puts its table in front of the symbols, and we put ours last.
	if table, symbols := e.in.TableSection(), e.in.SectionOfType(elf.SHT_SYMTAB); table != nil && symbols != nil {
		e.hasOurTable = e.hasOurTable || table.Index > max(symbols.Index, e.in.NamesIndex)
	}
	e.kept = elffile.HeaderSize
	tail, err := e.findTail()
	if err != nil {
		return nil, err
	}
	if content != nil {
		if err := e.addObjectTable(content, relocs); err != nil {
			return nil, err
		}
	}
	return e.finish(e.kept, tail, content != nil)
}

func (e *editor) isOldTable(s *section) bool {
	return s.IsTableSection() && s.Index != 0 && s.Index != e.in.NamesIndex && s.Type != elf.SHT_SYMTAB && s.Type != elf.SHT_DYNSYM
}

func (e *editor) relocatesOldTable(s *section) bool {
	if !s.Relocates() || s.Index == 0 || s.Index == e.in.NamesIndex {
		return false
	}
	return int64(s.Info) < int64(len(e.sections)) && e.isOldTable(e.sections[s.Info])
}

func (e *editor) addObjectTable(content []byte, relocs []Reloc) error {
	tables, err := e.symbolTables()
	if err != nil {
		return err
	}
	if len(tables) != 1 || tables[0].Len() == 0 {
		return fmt.Errorf("the object has %d symbol tables, or an empty one", len(tables))
	}
	symbols := tables[0]
	for _, r := range relocs {
		if r.Section <= 0 || r.Section >= len(e.sections) || r.Size != 4 && r.Size != 8 || r.Offset+uint64(r.Size) > uint64(len(content)) {
			return fmt.Errorf("invalid relocation %+v", r)
		}
	}
	symbolOf, err := e.sectionSymbols(symbols, relocs)
	if err != nil {
		return err
	}
	rela := make([]byte, 0, len(relocs)*elffile.RelaSize)
	types := e.in.Arch.Relocs
	for _, r := range relocs {
		entry := elffile.Rela{Off: r.Offset, Symbol: symbolOf[uint32(r.Section)], Type: types.PC32, Addend: r.Addend}
		if r.Size == 8 {
			entry.Type = types.PC64
		}
		rela = entry.Append(rela, e.in.Order)
	}
	// A section in a group would lose its place in it.
	for _, s := range e.sections {
		if s.detached && s.Flags&elf.SHF_GROUP != 0 {
			s.Name = staleName
		}
	}
	table := e.claim(elffile.Section{Name: wire.SectionName, Type: e.options.SectionType, Flags: elf.SHF_ALLOC, Align: wire.Align})
	table.setContent(content)
	e.claim(elffile.Section{
		Name: ".rela" + wire.SectionName, Type: elf.SHT_RELA, Flags: elf.SHF_INFO_LINK, Align: wire.Align, Entsize: elffile.RelaSize,
		Link: uint32(symbols.section.Index), Info: uint32(table.Index),
	}).setContent(rela)
	return nil
}

// sectionSymbols returns the symbol of each section, and adds those that relocs
// need and the object lacks. A function's own symbol would not do: the linker
// may resolve it to another definition.
func (e *editor) sectionSymbols(t *symbolTable, relocs []Reloc) (map[uint32]uint32, error) {
	symbolOf := map[uint32]uint32{}
	firstGlobal := t.section.Info
	if firstGlobal == 0 || int64(firstGlobal) > int64(t.Len()) || t.extended != nil && len(t.Extended) != 4*t.Len() {
		return nil, fmt.Errorf("%s: its count of local symbols or its extended indices do not fit it", t.section.Name)
	}
	for i := range firstGlobal {
		if s := t.At(int(i)); s.Type() == elf.STT_SECTION && s.Value == 0 {
			symbolOf[s.Section] = i
		}
	}
	var missing []uint32
	for _, r := range relocs {
		if _, ok := symbolOf[uint32(r.Section)]; !ok {
			symbolOf[uint32(r.Section)] = firstGlobal + uint32(len(missing))
			missing = append(missing, uint32(r.Section))
		}
	}
	if len(missing) == 0 {
		return symbolOf, nil
	}
	// Local symbols come first, so all global ones move up.
	t.Data = slices.Insert(t.Data, int(firstGlobal)*elffile.SymbolSize, make([]byte, len(missing)*elffile.SymbolSize)...)
	if t.extended != nil {
		t.Extended = slices.Insert(t.Extended, int(firstGlobal)*4, make([]byte, len(missing)*4)...)
	}
	for i, index := range missing {
		t.set(int(firstGlobal)+i, elffile.Symbol{Info: elf.ST_INFO(elf.STB_LOCAL, elf.STT_SECTION), Section: index})
	}
	t.section.Info += uint32(len(missing))
	if t.tooNarrow {
		return nil, fmt.Errorf("%s has no table for section indices above 65,279", t.section.Name)
	}
	return symbolOf, e.renumberSymbols(t, func(old uint32) uint32 {
		if old >= firstGlobal {
			return old + uint32(len(missing))
		}
		return old
	})
}

// renumberSymbols rewrites every section that refers to symbols by index.
func (e *editor) renumberSymbols(t *symbolTable, translate func(uint32) uint32) error {
	o := e.in.Order
	for _, s := range e.sections[1:] {
		if int(s.Link) != t.section.Index || s.detached || s == t.extended {
			continue
		}
		if s.Type == elf.SHT_GROUP {
			s.Info = translate(s.Info)
			continue
		}
		b, err := e.in.Data(&s.old)
		if err != nil {
			return err
		}
		switch {
		case s.Flags&elf.SHF_COMPRESSED != 0:
			return reason.Refuse(reason.Unsupported, "section %s is compressed and refers to symbols that must move", s.Name)
		case s.Type == elf.SHT_RELA || s.Type == elf.SHT_REL:
			size := elffile.RelaSize
			if s.Type == elf.SHT_REL {
				size -= 8
			}
			for at := 0; at+size <= len(b); at += size {
				info := o.U64(b[at+8:])
				o.Put(b[at+8:], 8, elf.R_INFO(translate(elf.R_SYM64(info)), elf.R_TYPE64(info)))
			}
		case s.Type == shtAddrsig:
			b, err = renumberAddrsig(b, translate)
			if err != nil {
				return fmt.Errorf("%s: %w", s.Name, err)
			}
		case s.Size == 0 || s.Type == shtCallGraph:
			continue
		default:
			return reason.Refuse(reason.Unsupported, "section %s of type %#x refers to symbols in a way that we cannot update", s.Name, uint32(s.Type))
		}
		s.setContent(b)
	}
	return nil
}

func renumberAddrsig(b []byte, translate func(uint32) uint32) ([]byte, error) {
	out := make([]byte, 0, len(b))
	for at := 0; at < len(b); {
		index, n := binary.Uvarint(b[at:])
		if n <= 0 {
			return nil, fmt.Errorf("offset %#x: invalid symbol index", at)
		}
		out = binary.AppendUvarint(out, uint64(translate(uint32(index))))
		at += n
	}
	return out, nil
}
