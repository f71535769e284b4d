package program

import (
	"debug/elf"
	"errors"
	"fmt"

	"github.com/sframegen/sframegen/cfi"
	"github.com/sframegen/sframegen/internal/elffile"
)

// readUnnamedEHFrame finds .eh_frame through its index. Nothing gives its size,
// so the walk ends with the first terminator or fault behind the last indexed FDE.
func (p *Program) readUnnamedEHFrame(c *CFI) ([]Func, error) {
	index := p.ELF.Prog(elf.PT_GNU_EH_FRAME)
	if index == nil {
		return nil, nil
	}
	start, lastFDE, err := p.readEHFrameIndex(index)
	if err != nil {
		return nil, fmt.Errorf("PT_GNU_EH_FRAME: %w", err)
	}
	off, size, ok := p.ELF.Mapped(start)
	if !ok {
		return nil, fmt.Errorf("PT_GNU_EH_FRAME: .eh_frame at %#x is not in a loaded segment", start)
	}
	data, err := p.ELF.Read(off, min(size, elffile.MaxUnwindSize))
	if err != nil {
		return nil, err
	}
	last := int(min(lastFDE-start, uint64(len(data))))
	end := last
	for len(data)-end >= 4 {
		length := uint64(p.ELF.Order.U32(data[end:]))
		if length == 0 || length > uint64(len(data)-end-4) {
			if length != 0 {
				end = len(data)
			}
			break
		}
		end += 4 + int(length)
	}
	section, err := cfi.Parse(data[:end], p.cfiConfig(start))
	if err != nil {
		return nil, err
	}
	c.Size, c.Raw = index.Filesz+uint64(end), []RawSection{{Data: data[:end], Addr: start}}
	c.warn(".eh_frame", section.Faults, last+1)
	return appendFuncs(nil, section, p.Segments), nil
}

// readEHFrameIndex returns the addresses of .eh_frame and of the last FDE in its index.
func (p *Program) readEHFrameIndex(index *elffile.Prog) (start, lastFDE uint64, err error) {
	const pcRelative, fromIndex, u32, s32, s64 = 0x10, 0x30, 0x03, 0x0b, 0x0c
	b, err := p.ELF.Read(index.Off, min(index.Filesz, elffile.MaxUnwindSize))
	if err != nil {
		return 0, 0, err
	}
	o, size := p.ELF.Order, 4
	if len(b) > 1 && b[1] == pcRelative|s64 {
		size = 8
	}
	if len(b) < 4+size || b[0] != 1 || size == 4 && b[1] != pcRelative|s32 {
		return 0, 0, errors.New("unknown version or pointer encoding")
	}
	start = index.Vaddr + 4 + uint64(o.Int(b[4:], size))
	lastFDE = start
	if b[2] == u32 && b[3] == fromIndex|s32 {
		for at := 4 + size + 4; at+8 <= len(b); at += 8 {
			lastFDE = max(lastFDE, index.Vaddr+uint64(o.Int(b[at+4:], 4)))
		}
	}
	return start, lastFDE, nil
}
