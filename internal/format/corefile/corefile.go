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
	AuxHeaders = 3
	AuxEntry   = 9
	AuxVDSO    = 33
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
	Arch       *arch.Arch
	Threads    []Thread
	Mappings   []Mapping // from NT_FILE, by address
	Executable []Mapping // the segments that were, without their paths
	Aux        map[uint64]uint64
	Warnings   []string
	Size       int64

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
	IsData          bool // the core shows that it is not executable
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
	c.addProtections()
	if missing != 0 {
		c.Warnings = append(c.Warnings, fmt.Sprintf("the core is cut short: it ends at offset %#x, and %d bytes are missing", size, missing))
	}
	if len(c.Threads) == 0 {
		return nil, errors.New(strings.Join(append(c.Warnings, "no thread's registers (NT_PRSTATUS) can be read"), "; "))
	}
	return c, nil
}

func (c *Core) addProtections() {
	isData := map[uint64]bool{}
	for _, p := range c.file.Progs {
		switch {
		case p.Type != elf.PT_LOAD:
		case p.Flags&elf.PF_X != 0:
			c.Executable = append(c.Executable, Mapping{Start: p.Vaddr, End: p.Vaddr + p.Memsz})
		default:
			isData[p.Vaddr] = true
		}
	}
	for i := range c.Mappings {
		c.Mappings[i].IsData = isData[c.Mappings[i].Start]
	}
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
			c.Aux = DecodeAux(c.Arch, n.Desc)
		case n.Type == noteFile:
			whole = c.readMappings(n.Desc) && whole
		case n.Type == c.Arch.ExtraNote.Type && len(c.Threads) != 0:
			c.Threads[len(c.Threads)-1].ReadExtra(c.Arch, n.Desc)
		}
	}
	if !whole {
		c.Warnings = append(c.Warnings, fmt.Sprintf("the notes at offset %#x are cut or damaged; threads or mappings may be missing", off))
	}
}

func (c *Core) readThread(b []byte) bool {
	o := c.Arch.Order
	regs, isWhole := DecodeRegisters(c.Arch, b[min(registersAt, len(b)):])
	if !isWhole {
		return false
	}
	t := Thread{ID: int(int32(o.U32(b[threadIDAt:]))), Registers: regs}
	// Every thread has the number of the fatal signal, but only the first took it.
	if len(c.Threads) == 0 {
		t.Signal = int(o.U16(b[signalAt:]))
	}
	c.Threads = append(c.Threads, t)
	return true
}

// DecodeRegisters reads the general registers as the kernel gives them, in a core and to a debugger.
func DecodeRegisters(a *arch.Arch, b []byte) (regs sframe.Registers, isWhole bool) {
	if len(b) < max(a.Thread.PC, slices.Max(a.Thread.Slots))+8 {
		return regs, false
	}
	regs.PC = a.Order.U64(b[a.Thread.PC:])
	for n, slot := range a.Thread.Slots {
		regs.Set(uint16(n), a.Order.U64(b[slot:]))
	}
	return regs, true
}

// DecodeAux reads an auxiliary vector.
func DecodeAux(a *arch.Arch, b []byte) map[uint64]uint64 {
	aux := map[uint64]uint64{}
	for ; len(b) >= 16; b = b[16:] {
		aux[a.Order.U64(b)] = a.Order.U64(b[8:])
	}
	return aux
}

// ReadExtra adds what the machine's extra note says.
func (t *Thread) ReadExtra(a *arch.Arch, b []byte) {
	extra := a.ExtraNote
	for i, slot := range extra.Slots {
		if slot+8 <= len(b) {
			t.Registers.Set(uint16(extra.FirstReg+i), a.Order.U64(b[slot:]))
		}
	}
	if at := extra.CodeMaskAt; at != 0 && at+8 <= len(b) {
		t.SignatureMask = a.Order.U64(b[at:])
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

// segmentFrom returns the dumped bytes from addr to the end of their segment, or nil.
func (c *Core) segmentFrom(addr uint64) *io.SectionReader {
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
	m := c.segmentFrom(addr)
	if m == nil {
		return false
	}
	n, _ := m.ReadAt(c.pageRoom[:], 0)
	c.page = c.pageRoom[:n]
	c.pageAddr = addr
	return n != 0
}
