package program

import (
	"debug/elf"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/sframegen/sframegen/internal/format/elffile"
	"github.com/sframegen/sframegen/internal/reason"
)

// An object's code has no addresses, and its CFI finds functions through relocations.
// We play the linker: each code section gets an address, and the relocations are
// applied to a copy of the CFI. After that an object looks like any linked file.

// An object's code is placed from objectBase on, within reach of 32-bit
// relocations. All other sections count from 0, which makes references to them
// plain offsets that are never taken for code.
const (
	objectBase  = 1 << 30
	objectLimit = 1 << 31
	// Low address bits stay as they are, and no function seems to touch the next section.
	objectAlign = 128
)

type object struct {
	addresses   []uint64 // by section index
	relocations map[int][]*elffile.Section
	symbols     func() (*elffile.SymbolTable, error)
}

func (p *Program) placeObject() error {
	f := p.ELF
	p.Kind = Object
	p.Base = objectBase
	p.object = &object{addresses: make([]uint64, len(f.Sections)), relocations: map[int][]*elffile.Section{}}
	p.object.symbols = sync.OnceValues(func() (*elffile.SymbolTable, error) {
		if s := f.SectionOfType(elf.SHT_SYMTAB); s != nil {
			return f.Symbols(s)
		}
		return &elffile.SymbolTable{}, nil
	})
	next := uint64(objectBase)
	for i := range f.Sections {
		switch s := &f.Sections[i]; {
		case s.IsCode():
			p.object.addresses[i] = next
			p.Text = append(p.Text, Range{Start: next, End: next + s.Size, Off: s.Off, Name: s.Name, Section: i})
			next = elffile.AlignUp(next+s.Size+1, objectAlign)
			if next >= objectLimit {
				return errors.New("the object's code is over the limit of 1 GiB")
			}
		case s.Relocates():
			p.object.relocations[int(s.Info)] = append(p.object.relocations[int(s.Info)], s)
		}
	}
	p.Segments = append(p.Segments, p.Text...)
	return nil
}

// UnwindData returns a CFI or SFrame section and its address. In an object it
// applies the relocations.
func (p *Program) UnwindData(f *elffile.File, s *elffile.Section) (data []byte, addr uint64, err error) {
	data, err = f.UnwindData(s)
	if err != nil || p.object == nil || f != p.ELF {
		return data, s.Addr, err
	}
	for _, rela := range p.object.relocations[s.Index] {
		if err := p.relocate(data, rela); err != nil {
			return nil, 0, fmt.Errorf("%s: %w", rela.Name, err)
		}
	}
	return data, 0, nil
}

func (p *Program) relocate(data []byte, s *elffile.Section) error {
	if s.Type != elf.SHT_RELA {
		return reason.Refuse(reason.Unsupported, "only RELA relocations are supported, not REL or CREL")
	}
	symbols, err := p.object.symbols()
	if err != nil {
		return err
	}
	b, err := p.ELF.Data(s)
	if err != nil {
		return err
	}
	order := p.ELF.Order
	types := p.Arch.Relocs
	for n := range len(b) / elffile.RelaSize {
		r := elffile.DecodeRela(b[n*elffile.RelaSize:], order)
		size := 8
		switch r.Type {
		case types.Abs32, types.PC32:
			size = 4
		case types.Abs64, types.PC64:
		default:
			if slices.Contains(types.Harmless, r.Type) {
				continue
			}
			// It might set a function's address or size, or a row's.
			return reason.Refuse(reason.Unsupported, "relocation %d at offset %#x has the type %d, which we cannot apply", n, r.Off, r.Type)
		}
		if int64(r.Symbol) >= int64(symbols.Len()) || r.Off > uint64(len(data)) || uint64(len(data))-r.Off < uint64(size) {
			return fmt.Errorf("relocation %d: offset %#x or symbol %d is out of range", n, r.Off, r.Symbol)
		}
		value := p.symbolAddress(symbols.At(int(r.Symbol))) + uint64(r.Addend)
		if r.Type == types.PC32 || r.Type == types.PC64 {
			value -= r.Off
		}
		order.Put(data[r.Off:], size, value)
	}
	return nil
}

func (p *Program) symbolAddress(s elffile.Symbol) uint64 {
	if p.object != nil && uint64(s.Section) < uint64(len(p.object.addresses)) {
		return p.object.addresses[s.Section] + s.Value
	}
	return s.Value
}
