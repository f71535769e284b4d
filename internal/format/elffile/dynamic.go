package elffile

import (
	"debug/elf"
	"errors"
	"fmt"
	"iter"

	"github.com/sframegen/sframegen/internal/format/wire"
)

// Dyn is an entry of the dynamic section.
type Dyn struct {
	Value uint64
	Off   uint64 // file offset of the value
}

// Dynamic returns the last entry with each tag, as a loader would take them.
func (f *File) Dynamic() (map[elf.DynTag]Dyn, error) {
	tags := map[elf.DynTag]Dyn{}
	p := f.Prog(elf.PT_DYNAMIC)
	if p == nil {
		return tags, nil
	}
	b, err := f.Read(p.Off, p.Filesz)
	if err != nil {
		return nil, fmt.Errorf("PT_DYNAMIC: %w", err)
	}
	for at := 0; at+DynSize <= len(b) && f.Order.U64(b[at:]) != uint64(elf.DT_NULL); at += DynSize {
		tags[elf.DynTag(f.Order.U64(b[at:]))] = Dyn{Value: f.Order.U64(b[at+8:]), Off: p.Off + uint64(at) + 8}
	}
	return tags, nil
}

// IsDeclaredProgram reports whether the linker was asked for a program. tags are those of [File.Dynamic].
func (f *File) IsDeclaredProgram(tags map[elf.DynTag]Dyn) bool {
	isPIE := elf.DynFlag1(tags[elf.DT_FLAGS_1].Value)&elf.DF_1_PIE != 0
	return f.Type() == elf.ET_EXEC || f.Prog(elf.PT_INTERP) != nil || isPIE
}

// DynamicSymbols finds the dynamic symbols without section headers.
func (f *File) DynamicSymbols() (*SymbolTable, StringTable, error) {
	tags, err := f.Dynamic()
	if err != nil {
		return nil, "", err
	}
	count, err := f.countDynamicSymbols(tags)
	if err != nil || count == 0 {
		return &SymbolTable{}, "", err
	}
	data, err := f.ReadMapped(tags[elf.DT_SYMTAB].Value, count*SymbolSize)
	names, namesErr := f.ReadMapped(tags[elf.DT_STRTAB].Value, tags[elf.DT_STRSZ].Value)
	return &SymbolTable{Data: data, order: f.Order}, StringTable(names), errors.Join(err, namesErr)
}

// countDynamicSymbols follows the last chain of the GNU hash table to its end.
// With only the old hash table, whose words differ by machine, it takes the
// symbols to reach up to their names.
func (f *File) countDynamicSymbols(tags map[elf.DynTag]Dyn) (uint64, error) {
	hash, ok := tags[elf.DT_GNU_HASH]
	if !ok {
		symbols := tags[elf.DT_SYMTAB].Value
		end := tags[elf.DT_STRTAB].Value
		for _, tag := range []elf.DynTag{elf.DT_HASH, elf.DT_VERSYM} {
			if next := tags[tag].Value; next > symbols {
				end = min(end, next)
			}
		}
		return (max(end, symbols) - symbols) / SymbolSize, nil
	}
	head, err := f.ReadMapped(hash.Value, 16)
	if err != nil {
		return 0, err
	}
	o := f.Order
	firstHashed := uint64(o.U32(head[4:]))
	bucketsAt := hash.Value + 16 + 8*uint64(o.U32(head[8:]))
	buckets, err := f.ReadMapped(bucketsAt, 4*uint64(o.U32(head)))
	last := uint64(0)
	for at := 0; at < len(buckets); at += 4 {
		last = max(last, uint64(o.U32(buckets[at:])))
	}
	if err != nil || last < firstHashed {
		// Where nothing is exported, GNU ld does not count the imports either.
		return max(firstHashed, f.countRelocatedSymbols()), err
	}
	const maxChain = 1 << 12
	for range maxChain {
		link, err := f.ReadMapped(bucketsAt+uint64(len(buckets))+4*(last-firstHashed), 4)
		last++
		if err != nil || o.U32(link)&1 != 0 {
			return last, err
		}
	}
	return last, nil
}

// countRelocatedSymbols returns how many symbols there must be for the dynamic relocations.
func (f *File) countRelocatedSymbols() (count uint64) {
	for r := range f.DynamicRelocations() {
		count = max(count, uint64(r.Symbol)+1)
	}
	return count
}

// DynamicRelocations yields the relocations that have an addend and that the
// loader applies. It leaves out the tables that cannot be read.
func (f *File) DynamicRelocations() iter.Seq[Rela] {
	return func(yield func(Rela) bool) {
		tags, _ := f.Dynamic()
		for _, pair := range [][2]elf.DynTag{{elf.DT_RELA, elf.DT_RELASZ}, {elf.DT_JMPREL, elf.DT_PLTRELSZ}} {
			table, _ := f.ReadMapped(tags[pair[0]].Value, tags[pair[1]].Value)
			for ; len(table) >= RelaSize; table = table[RelaSize:] {
				if !yield(DecodeRela(table, f.Order)) {
					return
				}
			}
		}
	}
}

// BuildID returns the GNU build ID, or nil.
func (f *File) BuildID() []byte {
	const maxNotes, maxSize = 64, 1 << 16
	var places []Prog
	// Sections come first: mold has put 4-aligned notes into an 8-aligned PT_NOTE.
	for _, s := range f.Sections {
		if s.Type == elf.SHT_NOTE {
			places = append(places, Prog{Off: s.Off, Filesz: s.Size, Align: s.Align})
		}
	}
	for _, p := range f.Progs {
		if p.Type == elf.PT_NOTE {
			places = append(places, p)
		}
	}
	for _, p := range places[:min(len(places), maxNotes)] {
		b, _ := f.Read(p.Off, min(p.Filesz, maxSize))
		if id := FindBuildID(b, p.Align, f.Order); id != nil {
			return id
		}
	}
	return nil
}

// FindBuildID looks for the build ID among the notes in b.
func FindBuildID(b []byte, align uint64, o wire.Order) []byte {
	for _, align := range []uint64{align, 4} {
		notes, _ := DecodeNotes(b, align, o)
		for _, n := range notes {
			if n.IsBuildID() {
				return n.Desc
			}
		}
	}
	return nil
}
