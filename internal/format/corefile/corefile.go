// Package corefile reads the threads, memory and mappings of a Linux core file.
// A cut or damaged core gives what can be had, and warnings.
package corefile

import (
	"bytes"
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"slices"
	"sort"
	"strings"

	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/format/elffile"
	"github.com/sframegen/sframegen/sframe"
)

// Entries of the auxiliary vector.
const (
	AuxEntry = 9
	AuxVDSO  = 33
)

const (
	noteAuxv = 6
	noteFile = 0x46494c45

	// In a 64-bit elf_prstatus.
	signalAt, threadIDAt, registersAt = 12, 32, 112

	maxNotesSize = 256 << 20
)

// Core is an open core file. It belongs to one goroutine.
type Core struct {
	Arch     *arch.Arch
	Threads  []Thread
	Mappings []Mapping // from NT_FILE, by address
	Aux      map[uint64]uint64
	Warnings []string
	Size     int64

	file   *elffile.File
	memory []elffile.Prog // by address, cut to what the file holds

	page     []byte // the memory from pageAddr on
	pageAddr uint64
	pageRoom [4096]byte
}

// Thread is the state of one thread.
type Thread struct {
	ID, Signal    int
	Registers     sframe.Registers
	SignatureMask uint64 // 0 if the core does not say
}

// Mapping is part of a file in memory.
type Mapping struct {
	Start, End, Off uint64
	Path            string
}

// Open reads the headers and notes.
func Open(r io.ReaderAt, size int64) (*Core, error) {
	f, err := elffile.OpenAny(r, size)
	if err != nil {
		return nil, err
	}
	if f.Type() != elf.ET_CORE {
		return nil, fmt.Errorf("not a core file, but %s", f.Type())
	}
	c := &Core{Arch: f.Arch, Aux: map[uint64]uint64{}, file: f, Size: size}
	missing := uint64(0)
	budget := min(uint64(size), maxNotesSize)
	for _, p := range f.Progs {
		present := min(p.Filesz, uint64(size)-min(p.Off, uint64(size)))
		missing += min(p.Filesz-present, 1<<40)
		p.Filesz = present
		switch {
		case p.Filesz == 0:
		case p.Type == elf.PT_LOAD && p.Vaddr+p.Filesz > p.Vaddr:
			c.memory = append(c.memory, p)
		case p.Type == elf.PT_NOTE && budget != 0:
			b, err := f.Read(p.Off, min(p.Filesz, budget))
			if err != nil {
				return nil, err
			}
			budget -= uint64(len(b))
			c.readNotes(b, p.Off)
		}
	}
	slices.SortFunc(c.memory, func(a, b elffile.Prog) int { return cmp.Compare(a.Vaddr, b.Vaddr) })
	if missing != 0 {
		c.Warnings = append(c.Warnings, fmt.Sprintf("the core is cut short: it ends at offset %#x, and %d bytes are missing", size, missing))
	}
	if len(c.Threads) == 0 {
		return nil, errors.New(strings.Join(append(c.Warnings, "no thread's registers (NT_PRSTATUS) can be read"), "; "))
	}
	return c, nil
}

func (c *Core) readNotes(b []byte, off uint64) {
	o := c.Arch.Order
	notes, whole := elffile.DecodeNotes(b, 4, o)
	for _, n := range notes {
		switch {
		case n.Owner != "CORE" && n.Owner != "LINUX":
		case n.Type == uint32(elf.NT_PRSTATUS):
			whole = c.readThread(n.Desc) && whole
		case n.Type == noteAuxv:
			for d := n.Desc; len(d) >= 16; d = d[16:] {
				c.Aux[o.U64(d)] = o.U64(d[8:])
			}
		case n.Type == noteFile:
			whole = c.readMappings(n.Desc) && whole
		case n.Type == c.Arch.ExtraNote.Type && len(c.Threads) != 0:
			c.readExtra(&c.Threads[len(c.Threads)-1], n.Desc)
		}
	}
	if !whole {
		c.Warnings = append(c.Warnings, fmt.Sprintf("the notes at offset %#x are cut or damaged; threads or mappings may be missing", off))
	}
}

func (c *Core) readThread(b []byte) bool {
	o := c.Arch.Order
	block := c.Arch.Thread
	if len(b) < registersAt+max(block.PC, slices.Max(block.Slots))+8 {
		return false
	}
	t := Thread{ID: int(int32(o.U32(b[threadIDAt:]))), Signal: int(o.U16(b[signalAt:]))}
	t.Registers.PC = o.U64(b[registersAt+block.PC:])
	for n, slot := range block.Slots {
		t.Registers.Set(uint16(n), o.U64(b[registersAt+slot:]))
	}
	c.Threads = append(c.Threads, t)
	return true
}

func (c *Core) readExtra(t *Thread, b []byte) {
	extra := c.Arch.ExtraNote
	for i, slot := range extra.Slots {
		if slot+8 <= len(b) {
			t.Registers.Set(uint16(extra.FirstReg+i), c.Arch.Order.U64(b[slot:]))
		}
	}
	if at := extra.CodeMaskAt; at != 0 && at+8 <= len(b) {
		t.SignatureMask = c.Arch.Order.U64(b[at:])
	}
}

func (c *Core) readMappings(b []byte) bool {
	const head, entrySize = 16, 24
	o := c.Arch.Order
	if len(b) < head || o.U64(b) > uint64(len(b)-head)/entrySize {
		return false
	}
	count := int(o.U64(b))
	pageSize := o.U64(b[8:])
	names := b[head+count*entrySize:]
	c.Mappings = nil
	for i := range count {
		var name []byte
		name, names, _ = bytes.Cut(names, []byte{0})
		e := b[head+i*entrySize:]
		c.Mappings = append(c.Mappings, Mapping{Start: o.U64(e), End: o.U64(e[8:]), Off: o.U64(e[16:]) * pageSize, Path: string(name)})
	}
	slices.SortFunc(c.Mappings, func(a, b Mapping) int { return cmp.Compare(a.Start, b.Start) })
	return true
}

// Memory returns the dumped bytes from addr to the end of their segment, or nil.
func (c *Core) Memory(addr uint64) *io.SectionReader {
	i := sort.Search(len(c.memory), func(i int) bool { return c.memory[i].Vaddr > addr }) - 1
	if i < 0 || addr-c.memory[i].Vaddr >= c.memory[i].Filesz {
		return nil
	}
	p := c.memory[i]
	return io.NewSectionReader(c.file.R, int64(p.Off+addr-p.Vaddr), int64(p.Filesz-(addr-p.Vaddr)))
}

// ReadMemory fills b from addr, and reports whether the core holds all of it.
// A walk reads neighbouring words, so the last page that was read is kept.
func (c *Core) ReadMemory(b []byte, addr uint64) bool {
	for len(b) != 0 {
		if addr-c.pageAddr >= uint64(len(c.page)) && !c.readPage(addr) {
			return false
		}
		n := copy(b, c.page[addr-c.pageAddr:])
		b = b[n:]
		addr += uint64(n)
	}
	return true
}

func (c *Core) readPage(addr uint64) bool {
	m := c.Memory(addr)
	if m == nil {
		return false
	}
	n, _ := m.ReadAt(c.pageRoom[:], 0)
	c.page = c.pageRoom[:n]
	c.pageAddr = addr
	return n != 0
}

// Image is what the first page of a mapped ELF file tells.
type Image struct {
	Bias    uint64
	BuildID []byte // nil if it is not in the core
}

// ImageAt reads the ELF header that is mapped at addr, if the core holds it.
func (c *Core) ImageAt(addr uint64) (image Image, ok bool) {
	const maxSize = 4 << 10 // a core holds the first page
	o := c.Arch.Order
	b := make([]byte, elffile.HeaderSize)
	if !c.ReadMemory(b, addr) || string(b[:len(elf.ELFMAG)]) != elf.ELFMAG {
		return image, false
	}
	h := elffile.DecodeHeader(b, o)
	b = make([]byte, min(int(h.Phnum)*elffile.ProgSize, maxSize))
	if !c.ReadMemory(b, addr+h.Phoff) {
		return image, false
	}
	progs := elffile.DecodeProgs(b, o)
	first := slices.IndexFunc(progs, func(p elffile.Prog) bool { return p.Type == elf.PT_LOAD })
	if first < 0 {
		return image, false
	}
	// A library's header page is mapped above its other segments.
	if page := slices.IndexFunc(progs, func(p elffile.Prog) bool { return p.Type == elf.PT_LOAD && p.Off == 0 }); page >= 0 {
		first = page
	}
	image.Bias = addr - (progs[first].Vaddr - progs[first].Off)
	left := uint64(maxSize)
	for _, p := range progs {
		if p.Type != elf.PT_NOTE || image.BuildID != nil {
			continue
		}
		b = make([]byte, min(p.Filesz, left))
		left -= uint64(len(b))
		if c.ReadMemory(b, image.Bias+p.Vaddr) {
			image.BuildID = elffile.FindBuildID(b, p.Align, o)
		}
	}
	return image, true
}
