// Package elffile reads 64-bit ELF files as raw headers.
//
// It exists because debug/elf hides what a writer needs (table offsets, stored
// sizes, extended numbering) and finds nothing without section headers. Every
// offset and size is checked against the file before it is used.
package elffile

import (
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"slices"
	"sort"
	"strings"

	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/format/wire"
	"github.com/sframegen/sframegen/internal/sys/large"
)

// Sizes of the fixed records.
const (
	HeaderSize  = 64
	ProgSize    = 56
	SectionSize = 64
	SymbolSize  = 24
	RelaSize    = 24
	DynSize     = 16
)

// Forms of relocations that debug/elf has no names for.
const (
	SectionRELR elf.SectionType = 19
	SectionCREL elf.SectionType = 0x40000014

	TagRELRSize elf.DynTag = 35
	TagRELR     elf.DynTag = 36
)

// ManyProgs (PN_XNUM) in e_phnum says that section 0 holds the count.
const ManyProgs = 0xffff

// Limits on what is read into memory, far above what real files bring.
const (
	MaxUnwindSize = 256 << 20 // CFI, also once decompressed, and SFrame
	maxTableSize  = 1 << 30   // symbols, strings, relocations
	maxHeaders    = 1 << 22
	maxNameLength = 1 << 16
)

// File is an open ELF file.
type File struct {
	R          io.ReaderAt
	Size       int64
	Order      wire.Order
	Arch       *arch.Arch
	Header     elf.Header64
	Progs      []Prog
	Sections   []Section // empty without section headers
	NamesIndex int       // of the section that holds section names, or 0

	loads []Prog // the PT_LOADs with bytes in the file, by address
}

// Prog is a program header.
type Prog struct {
	Type                                    elf.ProgType
	Flags                                   elf.ProgFlag
	Off, Vaddr, Paddr, Filesz, Memsz, Align uint64
}

// Section is a section header.
type Section struct {
	Name            string
	Index           int
	NameOff         uint32
	Type            elf.SectionType
	Flags           elf.SectionFlag
	Addr, Off, Size uint64
	Link, Info      uint32
	Align, Entsize  uint64

	hasTableMagic bool
}

// Allocated reports whether the section is loaded.
func (s *Section) Allocated() bool { return s.Flags&elf.SHF_ALLOC != 0 }

// IsCode reports whether the section holds instructions.
func (s *Section) IsCode() bool {
	return s.Allocated() && s.Flags&elf.SHF_EXECINSTR != 0 && s.FileSize() != 0
}

// Relocates reports whether the section holds relocations for the section Info.
func (s *Section) Relocates() bool {
	return s.Type == elf.SHT_RELA || s.Type == elf.SHT_REL || s.Type == SectionCREL
}

// FileSize returns the bytes that the section takes in the file.
func (s *Section) FileSize() uint64 {
	if s.Type == elf.SHT_NOBITS || s.Type == elf.SHT_NULL {
		return 0
	}
	return s.Size
}

// Type returns the kind of file.
func (f *File) Type() elf.Type { return elf.Type(f.Header.Type) }

// IsObject reports whether the file is relocatable.
func (f *File) IsObject() bool { return f.Type() == elf.ET_REL }

func (f *File) holds(off, size uint64) bool {
	return off <= uint64(f.Size) && size <= uint64(f.Size)-off
}

func (f *File) outside(off, size uint64) error {
	return fmt.Errorf("%#x bytes at offset %#x run past the end of the file (%#x)", size, off, f.Size)
}

// ReadInto fills b from a file offset.
func (f *File) ReadInto(b []byte, off uint64) error {
	if !f.holds(off, uint64(len(b))) {
		return f.outside(off, uint64(len(b)))
	}
	if n, err := f.R.ReadAt(b, int64(off)); n < len(b) {
		if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
		return fmt.Errorf("reading at offset %#x: %w", off, err)
	}
	return nil
}

// Read returns the bytes at a file offset.
func (f *File) Read(off, size uint64) ([]byte, error) {
	if !f.holds(off, size) {
		return nil, f.outside(off, size)
	}
	if size > maxTableSize {
		return nil, fmt.Errorf("%d bytes at offset %#x are over the limit of %d for one table", size, off, maxTableSize)
	}
	b := large.Make[byte](int(size))[:size]
	if err := f.ReadInto(b, off); err != nil {
		return nil, err
	}
	return b, nil
}

// Data returns a section's bytes as they are stored.
func (f *File) Data(s *Section) ([]byte, error) {
	if s.FileSize() == 0 {
		return nil, nil
	}
	b, err := f.Read(s.Off, s.Size)
	if err != nil {
		return nil, fmt.Errorf("section %d (%s): %w", s.Index, s.Name, err)
	}
	return b, nil
}

func (f *File) findSection(match func(*Section) bool) *Section {
	for i := range f.Sections {
		if match(&f.Sections[i]) {
			return &f.Sections[i]
		}
	}
	return nil
}

// Section returns the first section with this name, or nil.
func (f *File) Section(name string) *Section {
	return f.findSection(func(s *Section) bool { return s.Name == name })
}

// SectionOfType returns the first section of this type, or nil.
func (f *File) SectionOfType(t elf.SectionType) *Section {
	return f.findSection(func(s *Section) bool { return s.Type == t })
}

// Prog returns the first program header of this type, or nil.
func (f *File) Prog(t elf.ProgType) *Prog {
	for i := range f.Progs {
		if f.Progs[i].Type == t {
			return &f.Progs[i]
		}
	}
	return nil
}

// Mapped returns the file offset of an address and how many file bytes follow it in its segment.
func (f *File) Mapped(addr uint64) (off, size uint64, ok bool) {
	above := sort.Search(len(f.loads), func(i int) bool { return f.loads[i].Vaddr > addr })
	if above == 0 {
		return 0, 0, false
	}
	p := &f.loads[above-1]
	within := addr - p.Vaddr
	if within >= p.Filesz {
		return 0, 0, false
	}
	return p.Off + within, p.Filesz - within, true
}

// ReadMapped returns the bytes that are loaded at addr.
func (f *File) ReadMapped(addr, size uint64) ([]byte, error) {
	off, available, ok := f.Mapped(addr)
	if !ok || size > available {
		return nil, fmt.Errorf("%#x bytes at address %#x are not in a loaded segment", size, addr)
	}
	return f.Read(off, size)
}

// HasGoCode reports whether Go's compiler made some of the code.
func (f *File) HasGoCode() bool {
	return slices.ContainsFunc(f.Sections, func(s Section) bool {
		return s.Name == ".go.buildinfo" || s.Name == ".note.go.buildid" || strings.HasSuffix(s.Name, ".gopclntab")
	})
}
