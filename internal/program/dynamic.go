package program

import (
	"debug/elf"

	"github.com/sframegen/sframegen/internal/format/elffile"
)

// EachDynamicRelocation calls visit with the relocations that have an addend and
// that the loader applies. It leaves out the tables that cannot be read.
func (p *Program) EachDynamicRelocation(visit func(elffile.Rela)) {
	dynamic, _ := p.ELF.Dynamic()
	for _, tags := range [][2]elf.DynTag{{elf.DT_RELA, elf.DT_RELASZ}, {elf.DT_JMPREL, elf.DT_PLTRELSZ}} {
		table, _ := p.ELF.ReadMapped(dynamic[tags[0]].Value, dynamic[tags[1]].Value)
		for ; len(table) >= elffile.RelaSize; table = table[elffile.RelaSize:] {
			visit(elffile.DecodeRela(table, p.ELF.Order))
		}
	}
}

// ReadRelocated returns data as it is once the file has been loaded at its own addresses.
func (p *Program) ReadRelocated(addr, size uint64) ([]byte, error) {
	const wordSize = 8
	data, err := p.ELF.ReadMapped(addr, size)
	if err != nil || size < wordSize {
		return data, err
	}
	symbols, _, _ := p.ELF.DynamicSymbols()
	p.EachDynamicRelocation(func(r elffile.Rela) {
		target := uint64(r.Addend)
		if r.Symbol != 0 && symbols != nil && int(r.Symbol) < symbols.Len() {
			target += symbols.At(int(r.Symbol)).Value
		}
		if r.Off-addr <= size-wordSize {
			p.Arch.Order.Binary().PutUint64(data[r.Off-addr:], target)
		}
	})
	return data, nil
}
