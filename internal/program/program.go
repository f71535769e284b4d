// Package program presents linked ELF files, objects and Mach-O files alike: as
// code at addresses, segments, symbols and perhaps an SFrame table. It knows nothing
// of how a stack is unwound.
//
// An object has no addresses, so its code sections are given some. [Program.Locate]
// turns them back into a section and an offset.
package program

import (
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/budget"
	"github.com/sframegen/sframegen/internal/format/elffile"
	"github.com/sframegen/sframegen/internal/format/machofile"
	"github.com/sframegen/sframegen/internal/reason"
)

// Kind is a kind of input file. The values appear in JSON output.
type Kind string

// The kinds of input.
const (
	Linked  Kind = "linked"
	Object  Kind = "object"
	Archive Kind = "archive" // not a Program itself; its members are
	MachO   Kind = "mach-o"
)

// Options say where else to look.
type Options struct {
	DebugFile *io.SectionReader // supplies .debug_frame and symbols
	Arch      string            // the slice of a universal Mach-O file
}

// Program is an open input file. It is safe for concurrent use.
type Program struct {
	Kind     Kind
	Arch     *arch.Arch
	ELF      *elffile.File    // nil for Mach-O
	Debug    *elffile.File    // the separate debug file, or nil
	MachO    *machofile.Image // nil for ELF
	Segments Ranges           // what is executable; an object's code sections
	Text     Ranges           // code sections, or Segments without section headers
	Base     uint64           // the lowest loaded address
	FileSize int64

	// Symbols reads the symbols, once. Damage costs names, nothing more.
	Symbols func() *Symbols

	r      io.ReaderAt
	object *object
}

// Open reads the headers of a file that is not an archive.
func Open(r io.ReaderAt, size int64, o Options) (*Program, error) {
	p := &Program{r: r, FileSize: size}
	p.Symbols = sync.OnceValue(p.readSymbols)
	var err error
	if isBitcode(r) {
		return nil, ErrLTO
	}
	if machofile.IsMachO(r) {
		err = p.openMachO(r, size, o.Arch)
	} else {
		err = p.openELF(r, size, o.DebugFile)
	}
	if err != nil {
		return nil, err
	}
	p.Segments, p.Text = p.Segments.Disjoint(), p.Text.Disjoint()
	if err := budget.CodeBytes.Check(max(p.Segments.Size(), p.Text.Size()), size); err != nil {
		return nil, err
	}
	return p, nil
}

// ErrLTO is the refusal of an object that holds a compiler's bytecode.
var ErrLTO = reason.Refuse(reason.LTO, "LTO bytecode has no machine code yet: convert the linked file")

func isBitcode(r io.ReaderAt) bool {
	var magic [4]byte
	n, _ := r.ReadAt(magic[:], 0)
	return string(magic[:n]) == "BC\xc0\xde" || string(magic[:n]) == "\xde\xc0\x17\x0b"
}

func (p *Program) openMachO(r io.ReaderAt, size int64, archName string) (err error) {
	p.MachO, err = machofile.Open(r, size, archName)
	if err != nil {
		return err
	}
	p.Kind = MachO
	p.Arch = p.MachO.Arch
	p.Base = p.MachO.Base
	for _, s := range p.MachO.Code {
		p.Text = append(p.Text, Range{Start: s.Addr, End: s.Addr + s.Size, Off: s.Off, Name: s.Name})
	}
	p.Segments = slices.Clone(p.Text)
	return nil
}

func (p *Program) openELF(r io.ReaderAt, size int64, debug *io.SectionReader) (err error) {
	p.ELF, err = elffile.Open(r, size)
	if err != nil {
		return err
	}
	p.Arch = p.ELF.Arch
	if debug != nil {
		p.Debug, err = openDebugFile(p.ELF, debug)
		if err != nil {
			return fmt.Errorf("debug file: %w", err)
		}
	}
	if p.ELF.IsObject() {
		return p.placeObject()
	}
	p.Kind = Linked
	if first := p.ELF.Prog(elf.PT_LOAD); first != nil {
		p.Base = first.Vaddr
	}
	for _, s := range p.ELF.Progs {
		if s.Type == elf.PT_LOAD && s.Flags&elf.PF_X != 0 {
			p.Segments = append(p.Segments, Range{Start: s.Vaddr, End: s.Vaddr + s.Filesz, Off: s.Off})
		}
	}
	for i := range p.ELF.Sections {
		if s := &p.ELF.Sections[i]; s.IsCode() {
			p.Text = append(p.Text, Range{Start: s.Addr, End: s.Addr + s.Size, Off: s.Off, Name: s.Name, Section: i})
		}
	}
	if len(p.ELF.Sections) == 0 {
		p.Text = slices.Clone(p.Segments)
	}
	return nil
}

func openDebugFile(of *elffile.File, r *io.SectionReader) (*elffile.File, error) {
	f, err := elffile.OpenAny(r, r.Size())
	if err != nil {
		return nil, errors.New(err.Error()) // no reason to skip the main file
	}
	switch want, got := of.BuildID(), f.BuildID(); {
	case want == nil:
		return nil, errors.New("the main file has no build ID to match it by")
	case !slices.Equal(want, got) || f.Arch != of.Arch:
		return nil, fmt.Errorf("its build ID is %q, not %q", fmt.Sprintf("%x", got), fmt.Sprintf("%x", want))
	}
	return f, nil
}

// ReadCode fills b with the code at addr, which must lie in one segment.
func (p *Program) ReadCode(b []byte, addr uint64) error {
	s := p.Segments.Find(addr)
	if s == nil || uint64(len(b)) > s.End-addr {
		return fmt.Errorf("%d bytes at %#x are not in an executable segment", len(b), addr)
	}
	if n, err := p.r.ReadAt(b, int64(s.Off+addr-s.Start)); n < len(b) {
		return fmt.Errorf("reading the code at %#x: %w", addr, err)
	}
	return nil
}

// ReadPointer returns the 64-bit word that an ELF file loads at addr.
func (p *Program) ReadPointer(addr uint64) (uint64, bool) {
	if p.ELF == nil {
		return 0, false
	}
	b, err := p.ELF.ReadMapped(addr, 8)
	if err != nil {
		return 0, false
	}
	return p.Arch.Order.U64(b), true
}

// Locate returns an address as users know it: unchanged, or in an object as a
// section and an offset.
func (p *Program) Locate(addr uint64) (section string, offset uint64) {
	if p.Kind == Object {
		if r := p.Text.Find(addr); r != nil {
			return r.Name, addr - r.Start
		}
	}
	return "", addr
}

// Place writes an address as Locate sees it.
func (p *Program) Place(addr uint64) string {
	if section, offset := p.Locate(addr); section != "" {
		return fmt.Sprintf("%s+%#x", section, offset)
	}
	return fmt.Sprintf("%#x", addr)
}

// BareAddress returns the address at which a table that is not in the file is
// taken to be: 0 if 32 bits reach all code from there, else the load address.
func (p *Program) BareAddress() uint64 {
	if n := len(p.Segments); n > 0 && p.Segments[n-1].End >= 1<<31 {
		return p.Base
	}
	return 0
}
