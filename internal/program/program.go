// Package program presents linked ELF files, objects and Mach-O files alike: as
// code at addresses, functions with CFI, symbols and perhaps an SFrame table.
//
// An object has no addresses, so its code sections are given some. [Program.Locate]
// turns them back into a section and an offset.
package program

import (
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"sort"
	"sync"

	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/budget"
	"github.com/sframegen/sframegen/internal/compactunwind"
	"github.com/sframegen/sframegen/internal/elffile"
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

// Span is the addresses from Start up to End.
type Span struct{ Start, End uint64 }

// Range is a run of code.
type Range struct {
	Start, End uint64
	Off        uint64 // in the file
	Name       string // of its section
	Section    int
}

// Ranges are sorted and do not overlap.
type Ranges []Range

// Next returns the first range that ends after addr, or nil.
func (rs Ranges) Next(addr uint64) *Range {
	if i := sort.Search(len(rs), func(i int) bool { return rs[i].End > addr }); i < len(rs) {
		return &rs[i]
	}
	return nil
}

// Find returns the range that holds addr, or nil.
func (rs Ranges) Find(addr uint64) *Range {
	if r := rs.Next(addr); r != nil && r.Start <= addr {
		return r
	}
	return nil
}

// Holds reports whether one range holds all of [start, end).
func (rs Ranges) Holds(start, end uint64) bool {
	r := rs.Find(start)
	return r != nil && end <= r.End
}

// Overlaps reports whether any range has a part in [start, end).
func (rs Ranges) Overlaps(start, end uint64) bool {
	r := rs.Next(start)
	return r != nil && r.Start < end
}

// Within yields the parts of the ranges that lie in [start, end).
func (rs Ranges) Within(start, end uint64) iter.Seq[Span] {
	return func(yield func(Span) bool) {
		first := sort.Search(len(rs), func(i int) bool { return rs[i].End > start })
		for _, r := range rs[first:] {
			if r.Start >= end || !yield(Span{max(r.Start, start), min(r.End, end)}) {
				return
			}
		}
	}
}

// Size returns the bytes in all ranges.
func (rs Ranges) Size() (n uint64) {
	for _, r := range rs {
		n += r.End - r.Start
	}
	return n
}

// Options say where else to look.
type Options struct {
	DebugFile *io.SectionReader // supplies .debug_frame and symbols
	Arch      string            // the slice of a universal Mach-O file
}

// Program is an open input file. It is safe for concurrent use.
type Program struct {
	Kind     Kind
	Arch     *arch.Arch
	ELF      *elffile.File // nil for Mach-O
	Segments Ranges        // what is executable; an object's code sections
	Text     Ranges        // code sections, or Segments without section headers
	Base     uint64        // the lowest loaded address
	FileSize int64

	// CFI reads the functions, once.
	CFI func() (*CFI, error)
	// Symbols reads the symbols, once. Damage costs names, nothing more.
	Symbols func() *Symbols

	r      io.ReaderAt
	debug  *elffile.File
	macho  *compactunwind.Image
	object *object
}

// Open reads the headers of a file that is not an archive.
func Open(r io.ReaderAt, size int64, o Options) (*Program, error) {
	p := &Program{r: r, FileSize: size}
	p.CFI, p.Symbols = sync.OnceValues(p.readCFI), sync.OnceValue(p.readSymbols)
	var err error
	if isBitcode(r) {
		return nil, errLTO
	}
	if compactunwind.IsMachO(r) {
		err = p.openMachO(r, size, o.Arch)
	} else {
		err = p.openELF(r, size, o.DebugFile)
	}
	if err != nil {
		return nil, err
	}
	p.Segments, p.Text = disjoint(p.Segments), disjoint(p.Text)
	if err := budget.CodeBytes.Check(max(p.Segments.Size(), p.Text.Size()), size); err != nil {
		return nil, err
	}
	return p, nil
}

var errLTO = reason.Refuse(reason.LTO, "LTO bytecode has no machine code yet: convert the linked file")

func isBitcode(r io.ReaderAt) bool {
	var magic [4]byte
	n, _ := r.ReadAt(magic[:], 0)
	return string(magic[:n]) == "BC\xc0\xde" || string(magic[:n]) == "\xde\xc0\x17\x0b"
}

func (p *Program) openMachO(r io.ReaderAt, size int64, archName string) (err error) {
	if p.macho, err = compactunwind.Open(r, size, archName); err != nil {
		return err
	}
	p.Kind, p.Arch, p.Base = MachO, p.macho.Arch, p.macho.Base
	for _, s := range p.macho.Code {
		p.Text = append(p.Text, Range{Start: s.Addr, End: s.Addr + s.Size, Off: s.Off, Name: s.Name})
	}
	p.Segments = slices.Clone(p.Text)
	return nil
}

func (p *Program) openELF(r io.ReaderAt, size int64, debug *io.SectionReader) (err error) {
	if p.ELF, err = elffile.Open(r, size); err != nil {
		return err
	}
	p.Arch = p.ELF.Arch
	if debug != nil {
		if p.debug, err = openDebugFile(p.ELF, debug); err != nil {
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

// disjoint sorts the ranges and drops empty and overlapping ones.
func disjoint(rs Ranges) Ranges {
	slices.SortStableFunc(rs, func(a, b Range) int { return cmp.Compare(a.Start, b.Start) })
	end := uint64(0)
	return slices.DeleteFunc(rs, func(r Range) bool {
		if r.Start < end || r.End <= r.Start {
			return true
		}
		end = r.End
		return false
	})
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
