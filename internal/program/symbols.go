package program

import (
	"cmp"
	"debug/elf"
	"math"
	"slices"
	"sort"
	"strings"
	"sync"

	"github.com/sframegen/sframegen/internal/elffile"
)

// Symbols are the names of a program's code.
type Symbols struct {
	list   []symbol // by address, the best name of each first
	text   Ranges
	byName func() map[string][]uint64
}

type symbol struct {
	name       string
	addr, size uint64
	rank       int // lower is a better name
}

func (p *Program) readSymbols() *Symbols {
	s := &Symbols{text: p.Text}
	s.byName = sync.OnceValue(s.index)
	if p.macho != nil {
		for _, m := range p.macho.Symbols() {
			s.list = append(s.list, symbol{name: m.Name, addr: m.Addr, size: m.Size})
		}
	}
	for _, f := range []*elffile.File{p.ELF, p.debug} {
		if f != nil {
			p.addELFSymbols(s, f)
		}
	}
	s.list = slices.DeleteFunc(s.list, func(m symbol) bool { return m.name == "" || p.Text.Find(m.addr) == nil })
	slices.SortStableFunc(s.list, func(a, b symbol) int { return cmp.Or(cmp.Compare(a.addr, b.addr), cmp.Compare(a.rank, b.rank)) })
	return s
}

func (p *Program) addELFSymbols(s *Symbols, f *elffile.File) {
	if len(f.Sections) == 0 {
		if table, names, err := f.DynamicSymbols(); err == nil {
			p.addSymbolTable(s, table, names)
		}
	}
	for _, kind := range []elf.SectionType{elf.SHT_SYMTAB, elf.SHT_DYNSYM} {
		if section := f.SectionOfType(kind); section != nil {
			names, _ := f.Strings(section.Link)
			if table, err := f.Symbols(section); err == nil {
				p.addSymbolTable(s, table, names)
			}
		}
	}
}

var bindingRanks = [16]int{elf.STB_WEAK: 1, elf.STB_LOCAL: 8}

func (p *Program) addSymbolTable(s *Symbols, table *elffile.SymbolTable, names elffile.StringTable) {
	for i := range table.Len() {
		m := table.At(i)
		kind := m.Type()
		if m.Section == 0 || kind != elf.STT_FUNC && kind != elf.STT_GNU_IFUNC && kind != elf.STT_NOTYPE {
			continue
		}
		name, _, _ := strings.Cut(names.At(m.NameOff), "@")
		// Prefer functions to labels, exported names to local ones, and printf to _IO_printf.
		rank := 2*min(len(name)-len(strings.TrimLeft(name, "_")), 3) + bindingRanks[elf.ST_BIND(m.Info)]
		if m.Size == 0 {
			rank += 32
		}
		if kind == elf.STT_NOTYPE {
			if rank += 16; strings.HasPrefix(name, "$") || strings.HasPrefix(name, ".L") {
				continue
			}
		}
		s.list = append(s.list, symbol{name: name, addr: p.symbolAddress(m), size: m.Size, rank: rank})
	}
}

// At returns the symbol that holds addr and the offset into it, or "".
func (s *Symbols) At(addr uint64) (name string, offset uint64) {
	after := s.firstAbove(addr)
	if after == 0 {
		return "", 0
	}
	start := s.list[after-1].addr
	first := sort.Search(after, func(i int) bool { return s.list[i].addr >= start })
	// A symbol without a size reaches to the next one, within its section.
	if m := s.list[first]; addr-start < m.size || m.size == 0 && s.text.Holds(start, addr+1) {
		return m.name, addr - start
	}
	return "", 0
}

// Next returns the first address above addr that has a symbol, or the highest address.
func (s *Symbols) Next(addr uint64) uint64 {
	if i := s.firstAbove(addr); i < len(s.list) {
		return s.list[i].addr
	}
	return math.MaxUint64
}

func (s *Symbols) firstAbove(addr uint64) int {
	return sort.Search(len(s.list), func(i int) bool { return s.list[i].addr > addr })
}

// Name returns the symbol that holds addr, or else its section.
func (s *Symbols) Name(addr uint64) string {
	name, _ := s.At(addr)
	if r := s.text.Find(addr); name == "" && r != nil {
		return r.Name
	}
	return name
}

// Find returns the addresses of the symbols and code sections with this name.
func (s *Symbols) Find(name string) []uint64 { return s.byName()[name] }

func (s *Symbols) index() map[string][]uint64 {
	index := make(map[string][]uint64, len(s.list))
	add := func(name string, addr uint64) {
		if known := index[name]; len(known) == 0 || known[len(known)-1] != addr {
			index[name] = append(known, addr)
		}
	}
	for _, m := range s.list {
		add(m.name, m.addr)
	}
	for _, r := range s.text {
		add(r.Name, r.Start)
	}
	return index
}
