package program

import (
	"github.com/sframegen/sframegen/internal/format/elffile"
	"github.com/sframegen/sframegen/internal/sys/splice"
)

// EachPackedPointer calls visit with the target of each packed relative relocation.
func (p *Program) EachPackedPointer(visit func(target uint64)) {
	const wordSize, pageSize = 8, 4096
	dynamic, _ := p.ELF.Dynamic()
	table, _ := p.ELF.ReadMapped(dynamic[elffile.TagRELR].Value, dynamic[elffile.TagRELRSize].Value)
	var words splice.Window
	words.R = p.r
	left := p.FileSize / wordSize // a real table names each word once
	for addr := range elffile.PackedPlaces(table, p.ELF.Order) {
		left--
		off, size, isMapped := p.ELF.Mapped(addr)
		if !isMapped || size < wordSize || left < 0 {
			return
		}
		word, err := words.At(off, wordSize, off+min(size, pageSize))
		if err != nil {
			return
		}
		visit(p.ELF.Order.U64(word))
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
	for r := range p.ELF.DynamicRelocations() {
		target := uint64(r.Addend)
		if r.Symbol != 0 && symbols != nil && int(r.Symbol) < symbols.Len() {
			target += symbols.At(int(r.Symbol)).Value
		}
		if r.Off-addr <= size-wordSize {
			p.Arch.Order.Binary().PutUint64(data[r.Off-addr:], target)
		}
	}
	return data, nil
}
