package elfwrite

import (
	"debug/elf"
	"maps"
	"slices"

	"github.com/sframegen/sframegen/internal/format/elffile"
)

// followMoves updates all that points to a section with a new address.
func (l *linked) followMoves() error {
	moved := map[uint32]*section{}
	for _, s := range l.sections {
		if s.old.Allocated() && s.Addr != s.old.Addr && !s.detached {
			moved[uint32(s.Index)] = s
			l.followTags(s)
		}
	}
	if len(moved) == 0 {
		return nil
	}
	for i := range l.progs {
		p := &l.progs[i]
		addr := l.progs[i].Vaddr
		if p.Type != elf.PT_INTERP && p.Type != elf.PT_NOTE && p.Type != elf.PT_GNU_PROPERTY {
			continue
		}
		for _, s := range moved {
			if addr >= s.old.Addr && addr < s.old.Addr+s.old.Size {
				p.Off = s.Off + addr - s.old.Addr
				p.Vaddr = s.Addr + addr - s.old.Addr
				p.Paddr = s.Addr + addr - s.old.Addr
			}
		}
	}
	last := slices.Max(slices.Collect(maps.Keys(moved)))
	return l.editSymbols(1, last, func(symbol elffile.Symbol) elffile.Symbol {
		// __ehdr_start has the index of the first section, but lies outside it.
		if s := moved[symbol.Section]; s != nil && symbol.Value >= s.old.Addr && symbol.Value <= s.old.Addr+s.old.Size {
			symbol.Value += s.Addr - s.old.Addr
		}
		return symbol
	})
}

func (l *linked) followTags(s *section) {
	for _, tag := range tableTags[s.Type] {
		if d, ok := l.dynamic[tag.addr]; ok && d.Value == s.old.Addr {
			l.patches = append(l.patches, patch{d.Off + l.shift, l.in.Order.Append(nil, 8, s.Addr)})
		}
	}
}
