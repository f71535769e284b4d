package elfwrite

import (
	"debug/elf"
	"maps"
	"slices"
	"strings"

	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/arch/operand"
	"github.com/sframegen/sframegen/internal/format/elffile"
	"github.com/sframegen/sframegen/internal/sys/bytepair"
	"github.com/sframegen/sframegen/internal/sys/splice"
)

// Headers and dynamic tags can be updated when a section moves; code and data
// cannot. Programs do read their own notes, through a linker symbol that strip
// has long removed. So before a note or .interp moves, the whole file is searched
// for anything that could be its address. A false alarm costs room; a miss would
// break the file.

// pinFinder looks for anything but a header that refers to a movable section.
type pinFinder struct {
	*linked
	pinned  map[*section]bool
	watched []*section // notes and .interp, which programs have reason to read
	lo, hi  uint64     // their addresses, hi included
	gots    []uint64   // what _GLOBAL_OFFSET_TABLE_ may be

	dynamicSymbols *symbolTable
	window, words  splice.Window // for the section being scanned, and for what it points at
	decodings      int
	err            error
}

// findPinned returns those of the sections that must not move. They lie in one
// segment, in ascending order.
func (l *linked) findPinned(sections []*section) (map[*section]bool, error) {
	f := pinFinder{linked: l, pinned: map[*section]bool{}, window: splice.Window{R: l.in.R}, words: splice.Window{R: l.in.R}}
	movable := map[uint32]*section{}
	for _, s := range sections {
		movable[uint32(s.Index)] = s
		if s.Type == elf.SHT_NOTE || s.Name == interpName {
			f.watched = append(f.watched, s)
		}
	}
	if err := f.scanSymbols(movable); err != nil || len(f.watched) == 0 {
		return f.pinned, err
	}
	if f.hasUnreadableRelocations() {
		for _, s := range f.watched {
			f.pinned[s] = true
		}
		return f.pinned, nil
	}
	last := f.watched[len(f.watched)-1]
	f.lo, f.hi = f.watched[0].Addr, last.Addr+last.Size
	for _, name := range []string{".got.plt", ".got"} {
		if got := l.in.Section(name); got != nil && (f.gots == nil || l.in.Arch.GOTOffsetsInData) {
			f.gots = append(f.gots, got.Addr)
		}
	}
	for _, s := range l.sections {
		if !s.Allocated() || l.isOurs(s) || s.Name == oldHeaderName || s.Name == vacatedName {
			continue
		}
		if err := f.scanSection(s); err != nil {
			return nil, err
		}
	}
	return f.pinned, f.err
}

// refer pins the section that holds addr, or else the one that ends there.
func (f *pinFinder) refer(addr uint64) {
	if addr < f.lo || addr > f.hi {
		return
	}
	for i, s := range f.watched {
		endsThere := addr == s.Addr+s.Size && (i+1 == len(f.watched) || f.watched[i+1].Addr != addr)
		if addr >= s.Addr && addr < s.Addr+s.Size || endsThere {
			f.pinned[s] = true
		}
	}
}

func (f *pinFinder) scanSymbols(movable map[uint32]*section) error {
	tables, err := f.symbolTables()
	last := slices.Max(slices.Collect(maps.Keys(movable)))
	for _, t := range tables {
		if t.section.Type == elf.SHT_DYNSYM {
			f.dynamicSymbols = t
		}
		for _, symbol := range t.InSections(1, last) {
			if symbol.Type() == elf.STT_SECTION {
				continue
			}
			s := movable[symbol.Section]
			if s != nil && !f.pinned[s] && symbol.Value >= s.Addr && symbol.Value < s.Addr+s.Size && !f.isHarmless(t, symbol) {
				f.pinned[s] = true
			}
		}
	}
	return err
}

// isHarmless reports whether a symbol is one that toolchains leave and no code uses.
func (f *pinFinder) isHarmless(t *symbolTable, symbol elffile.Symbol) bool {
	if int64(t.section.Link) >= int64(len(f.in.Sections)) {
		return false
	}
	names := &f.in.Sections[t.section.Link]
	const longest = 32
	b, _ := f.in.Read(names.Off+uint64(symbol.NameOff), min(longest, names.Size-min(names.Size, uint64(symbol.NameOff))))
	switch name := elffile.StringTable(b).At(0); name {
	case "__abi_tag", "__libc_interpreter", "__invoke_dynamic_linker__", "$d":
		return true
	case "__rela_iplt_start", "__rela_iplt_end":
		return f.in.Type() == elf.ET_DYN
	default:
		return strings.HasPrefix(name, "$d.")
	}
}

func (f *pinFinder) scanSection(s *section) error {
	const step = splice.WindowSize - arch.ReferenceReach
	absolute := f.in.Type() == elf.ET_EXEC && s.Type == elf.SHT_PROGBITS
	fromGOT := s.IsCode() && f.in.Arch.GOTOffsetsInCode || s.Type == elf.SHT_PROGBITS && f.in.Arch.GOTOffsetsInData
	switch {
	case s.Type == elf.SHT_RELA || s.Type == elf.SHT_REL:
		return f.scanRelocations(s)
	case s.Type == elffile.SectionRELR:
		return f.scanRelr(s)
	case !absolute && !fromGOT && !s.IsCode():
		return nil
	}
	return f.window.Scan(s.Off, s.Size, step, arch.ReferenceReach, func(piece []byte, at uint64) {
		if s.IsCode() {
			f.in.Arch.References(piece, s.Addr+at, f.lo, f.hi, f.refer)
		}
		if fromGOT {
			f.scanGOTOffsets(piece)
		}
		if absolute {
			f.scanPointers(piece[min(-(s.Addr+at)%8, uint64(len(piece))):])
		}
		if absolute && s.IsCode() {
			f.scanImmediates(piece)
		}
	})
}

func (f *pinFinder) scanPointers(b []byte) {
	for o, span := f.in.Order, f.hi-f.lo; len(b) >= 8; b = b[8:] {
		if addr := o.U64(b); addr-f.lo <= span {
			f.refer(addr)
		}
	}
}

// scanImmediates looks for an address, or the low half of one, in instructions.
func (f *pinFinder) scanImmediates(code []byte) {
	o := f.in.Order
	lo := uint32(f.lo)
	span := uint32(f.hi - f.lo)
	stride := f.in.Arch.CodeAlign
	for at := 0; at+4 <= len(code); at += stride {
		if distance := o.U32(code[at:]) - lo; distance <= span && f.isOperand(code, at) {
			f.refer(f.lo + uint64(distance))
		}
	}
}

// isOperand stops asking in a file full of look-alikes, since decoding is slow.
func (f *pinFinder) isOperand(code []byte, at int) bool {
	const maxDecodings = 1000
	f.decodings++
	return f.decodings > maxDecodings || operand.MayBe(f.in.Arch, code, at)
}

// scanGOTOffsets looks for 64-bit distances from the GOT. All but their two
// lowest bytes are nearly constant, so it searches for the next two.
func (f *pinFinder) scanGOTOffsets(b []byte) {
	o := f.in.Order
	for _, got := range f.gots {
		for upper := int64(f.lo-got) >> 16; upper <= int64(f.hi-got)>>16; upper++ {
			first := byte(upper)
			second := byte(upper >> 8)
			keyAt := 2
			if o.Big {
				first, second = second, first
				keyAt = 4
			}
			for at := 0; at+8 <= len(b); at++ {
				skip := bytepair.Index(b[at+keyAt:], first, second)
				at += skip
				if skip < 0 || at+8 > len(b) {
					break
				}
				if addr := got + o.U64(b[at:]); addr-f.lo <= f.hi-f.lo {
					f.refer(addr)
				}
			}
		}
	}
}
