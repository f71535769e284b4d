package program

import (
	"debug/elf"
	"fmt"

	"github.com/sframegen/sframegen/internal/format/elffile"
	"github.com/sframegen/sframegen/internal/format/wire"
)

// PlacementFaults lists what would keep a tracer from a linked file's table of this size.
func (p *Program) PlacementFaults(size int) (faults []string) {
	fault := func(format string, args ...any) { faults = append(faults, fmt.Sprintf(format, args...)) }
	var segments, loads []elffile.Prog
	for _, s := range p.ELF.Progs {
		switch s.Type {
		case wire.SegmentType:
			segments = append(segments, s)
		case elf.PT_LOAD:
			if len(loads) != 0 && s.Vaddr < loads[len(loads)-1].Vaddr && faults == nil {
				fault("the PT_LOAD at %#x is out of order", s.Vaddr)
			}
			loads = append(loads, s)
		}
	}
	section := p.ELF.TableSection()
	if section != nil && (!section.Allocated() || section.Flags&elf.SHF_COMPRESSED != 0) {
		fault("the section is compressed or not allocated, so no tracer can read it")
	}
	if len(segments) == 0 {
		fault("there is no PT_GNU_SFRAME, so tracers cannot find the table")
		return faults
	}
	s := segments[0]
	home := elffile.Prog{}
	for _, load := range loads {
		if s.Vaddr >= load.Vaddr && s.Vaddr-load.Vaddr < load.Filesz {
			home = load
		}
	}
	switch {
	case len(segments) > 1:
		fault("there are %d PT_GNU_SFRAME headers", len(segments))
	case len(p.ELF.Sections) != 0 && (section == nil || section.Addr != s.Vaddr || section.Off != s.Off || section.FileSize() < uint64(size)):
		fault("PT_GNU_SFRAME at %#x does not point at the section", s.Vaddr)
	case min(s.Memsz, s.Filesz) < uint64(size):
		fault("PT_GNU_SFRAME has %d bytes, but the table takes %d", min(s.Memsz, s.Filesz), size)
	case home.Flags&elf.PF_R == 0 || s.Memsz > home.Memsz-(s.Vaddr-home.Vaddr) || s.Off != home.Off+s.Vaddr-home.Vaddr:
		fault("PT_GNU_SFRAME is not mapped by one readable PT_LOAD")
	case home.Flags&elf.PF_W != 0:
		fault("the table is in a writable segment")
	}
	return faults
}
