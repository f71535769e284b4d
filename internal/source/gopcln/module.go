package gopcln

import (
	"debug/elf"
	"errors"
	"fmt"

	"github.com/sframegen/sframegen/internal/format/elffile"
	"github.com/sframegen/sframegen/internal/program"
)

// module is what we need of the runtime's moduledata. Only that says where the
// table and the code are in every kind of link.
type module struct{ header, tableEnd, maxPC, text uint64 }

// The words of moduledata. A slice takes three: its address, length and capacity.
const (
	wordSize                                                  = 8
	headerWord, namesWord, functionsWord, maxPCWord, textWord = 0, 1, 13, 21, 22
)

func findModule(p *program.Program) (*module, error) {
	room := uint64(p.FileSize)
	for _, segment := range p.ELF.Progs {
		if segment.Type != elf.PT_LOAD || segment.Flags&elf.PF_W == 0 || segment.Filesz > min(room, elffile.MaxUnwindSize) {
			continue
		}
		room -= segment.Filesz
		data, err := p.ReadRelocated(segment.Vaddr, segment.Filesz)
		if err != nil {
			return nil, err
		}
		for at := int(-segment.Vaddr % wordSize); at+(textWord+1)*wordSize <= len(data); at += wordSize {
			m, err := moduleAt(p, data[at:])
			if m != nil || err != nil {
				return m, err
			}
		}
	}
	return nil, errors.New("it was not found; Go 1.18 to 1.26 are known")
}

// moduleAt returns nil if data does not start with a moduledata.
func moduleAt(p *program.Program, data []byte) (*module, error) {
	const firstMagic, farthestNames = 0xffffff00, 128
	word := func(i int) uint64 { return p.Arch.Order.U64(data[i*wordSize:]) }
	distance := word(namesWord) - word(headerWord)
	if distance == 0 || distance > farthestNames || word(namesWord+1) != word(namesWord+2) {
		return nil, nil
	}
	header, _ := p.ELF.ReadMapped(word(headerWord), headerSize)
	if len(header) != headerSize || p.Arch.Order.U32(header) < firstMagic || header[quantumAt+1] != wordSize {
		return nil, nil
	}
	if magic := p.Arch.Order.U32(header); flagsAt[magic] == 0 {
		return nil, fmt.Errorf("its version %#x is unknown; Go 1.18 to 1.26 are known", magic)
	}
	return &module{word(headerWord), word(functionsWord) + word(functionsWord+1), word(maxPCWord), word(textWord)}, nil
}
