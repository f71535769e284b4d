package program

import (
	"cmp"
	"debug/elf"
	"maps"
	"math"
	"slices"
	"sort"
	"strings"
	"sync"

	"github.com/sframegen/sframegen/internal/budget"
	"github.com/sframegen/sframegen/internal/format/elffile"
)

// Symbols are the names of a program's code.
type Symbols struct {
	list      []symbol // by address, the best name of each first
	text      Ranges
	hasLocals bool
	byName    func() map[string][]uint64
	extents   func() map[Span]bool
}

type symbol struct {
	name       string
	addr, size uint64
	rank       int // lower is a better name
}

func (p *Program) readSymbols() *Symbols {
	s := &Symbols{text: p.Text}
	s.byName = sync.OnceValue(s.index)
	s.extents = sync.OnceValue(s.listExtents)
	if p.MachO != nil {
		for _, m := range p.MachO.Symbols() {
			s.list = append(s.list, symbol{name: m.Name, addr: m.Addr, size: m.Size})
		}
	}
	for _, table := range p.symbolTables() {
		p.addSymbolTable(s, table)
	}
	s.list = slices.DeleteFunc(s.list, func(m symbol) bool { return m.name == "" || p.Text.Find(m.addr) == nil })
	slices.SortStableFunc(s.list, func(a, b symbol) int { return cmp.Or(cmp.Compare(a.addr, b.addr), cmp.Compare(a.rank, b.rank)) })
	return s
}

// symbolTable is an ELF symbol table whose names are read only if they are needed.
type symbolTable struct {
	*elffile.SymbolTable
	names func() elffile.StringTable
}

// symbolTables returns the readable symbol tables of the file and of its debug file.
func (p *Program) symbolTables() (tables []symbolTable) {
	for _, f := range []*elffile.File{p.ELF, p.Debug} {
		if f == nil {
			continue
		}
		if len(f.Sections) == 0 {
			if table, names, err := f.DynamicSymbols(); err == nil {
				tables = append(tables, symbolTable{table, func() elffile.StringTable { return names }})
			}
		}
		for _, kind := range []elf.SectionType{elf.SHT_SYMTAB, elf.SHT_DYNSYM} {
			section := f.SectionOfType(kind)
			if section == nil {
				continue
			}
			if table, err := f.Symbols(section); err == nil {
				tables = append(tables, symbolTable{table, sync.OnceValue(func() elffile.StringTable {
					names, _ := f.Strings(section.Link)
					return names
				})})
			}
		}
	}
	return tables
}

// EachLabel calls visit with the range of every symbol of any type that says
// something lies there. It is much cheaper than reading Symbols.
func (p *Program) EachLabel(visit func(start, size uint64)) {
	for _, table := range p.symbolTables() {
		for i := range table.Len() {
			m := table.At(i)
			kind := m.Type()
			if m.Section == 0 || kind == elf.STT_SECTION || kind == elf.STT_TLS {
				continue
			}
			// AArch64's $x marks where instructions start, and padding is made of those.
			if kind == elf.STT_NOTYPE && p.Text.Find(m.Value) != nil && table.names().StartsWith(m.NameOff, "$x") {
				continue
			}
			visit(m.Value, m.Size)
		}
	}
}

var bindingRanks = [16]int{elf.STB_WEAK: 1, elf.STB_LOCAL: 8}

func (p *Program) addSymbolTable(s *Symbols, table symbolTable) {
	names := table.names()
	// Many symbols may name one long string. Those past the allowance are dropped.
	allowance := budget.NameBytes.For(int64(len(table.Data) + len(names)))
	used := uint64(0)
	for i := 0; i < table.Len() && used <= allowance; i++ {
		m := table.At(i)
		kind := m.Type()
		if m.Section == 0 || kind != elf.STT_FUNC && kind != elf.STT_GNU_IFUNC && kind != elf.STT_NOTYPE {
			continue
		}
		versioned := names.At(m.NameOff)
		used += uint64(len(versioned))
		name, _, _ := strings.Cut(versioned, "@")
		// Prefer functions to labels, exported names to local ones, and printf to _IO_printf.
		rank := 2*min(len(name)-len(strings.TrimLeft(name, "_")), 3) + bindingRanks[elf.ST_BIND(m.Info)]
		if m.Size == 0 {
			rank += 32
		}
		if kind == elf.STT_NOTYPE {
			rank += 16
			if strings.HasPrefix(name, "$") || strings.HasPrefix(name, ".L") {
				continue
			}
		}
		s.hasLocals = s.hasLocals || elf.ST_BIND(m.Info) == elf.STB_LOCAL
		s.list = append(s.list, symbol{name: name, addr: p.symbolAddress(m), size: m.Size, rank: rank})
	}
}

// At returns the symbol that holds addr and the offset into it, or "".
func (s *Symbols) At(addr uint64) (name string, offset uint64) {
	m := s.holder(addr)
	if m == nil {
		return "", 0
	}
	return m.name, addr - m.addr
}

func (s *Symbols) holder(addr uint64) *symbol {
	after := s.firstAbove(addr)
	if after == 0 {
		return nil
	}
	start := s.list[after-1].addr
	first := sort.Search(after, func(i int) bool { return s.list[i].addr >= start })
	// A symbol without a size reaches to the next one, within its section.
	if m := &s.list[first]; addr-start < m.size || m.size == 0 && s.text.Holds(start, addr+1) {
		return m
	}
	return nil
}

// HasFunction reports whether a symbol has exactly the range [start, end).
func (s *Symbols) HasFunction(start, end uint64) bool { return s.extents()[Span{start, end}] }

// CutsAFunction reports whether [start, end) lies across the start or the end of a symbol with a size.
func (s *Symbols) CutsAFunction(start, end uint64) bool {
	if s.HasFunction(start, end) {
		return false
	}
	first, last := s.holder(start), s.holder(end-1)
	startsInside := first != nil && first.size != 0 && first.addr < start
	endsInside := last != nil && last.size != 0 && last.addr+last.size > end
	return first != last && (startsInside || endsInside)
}

func (s *Symbols) listExtents() map[Span]bool {
	extents := make(map[Span]bool, len(s.list))
	for _, m := range s.list {
		extents[Span{m.addr, m.addr + m.size}] = true
	}
	return extents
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

// Named returns the code of the symbols and sections whose names match.
func (s *Symbols) Named(matches func(name string) bool) (spans []Span) {
	for _, m := range s.list {
		if !matches(m.name) {
			continue
		}
		end := m.addr + m.size
		if m.size == 0 {
			end = min(s.Next(m.addr), s.text.Find(m.addr).End)
		}
		spans = append(spans, Span{m.addr, end})
	}
	for _, r := range s.text {
		if matches(r.Name) {
			spans = append(spans, Span{r.Start, r.End})
		}
	}
	return spans
}

// Stretch returns where the code from addr on stops having one name, or none, and
// that name. A symbol without a size names only what starts at it. If the file
// has lost its local symbols, it names only a short stretch, since a long one is
// more likely to be other functions.
func (s *Symbols) Stretch(addr uint64) (name string, end uint64) {
	const short = 256
	m := s.holder(addr)
	end = s.Next(addr)
	switch {
	case m == nil:
		return "", end
	case m.size != 0:
		return m.name, min(end, m.addr+m.size)
	}
	end = min(end, s.text.Find(addr).End)
	if m.addr == addr && (s.hasLocals || end-addr <= short) {
		return m.name, end
	}
	return "", end
}

// Find returns the addresses of the symbols and code sections with this name.
func (s *Symbols) Find(name string) []uint64 { return s.byName()[name] }

// Names returns the names of all symbols and code sections, sorted.
func (s *Symbols) Names() []string { return slices.Sorted(maps.Keys(s.byName())) }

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
