package elffile

import (
	"cmp"
	"debug/elf"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/budget"
	"github.com/sframegen/sframegen/internal/format/wire"
	"github.com/sframegen/sframegen/internal/reason"
)

// Open reads the headers of a program, library or object. A sound file of
// another kind gives a *reason.Refusal.
func Open(r io.ReaderAt, size int64) (*File, error) {
	f, err := OpenAny(r, size)
	if err != nil {
		return nil, err
	}
	if err := f.classify(); err != nil {
		return nil, err
	}
	for i, p := range f.Progs {
		if p.Type == elf.PT_LOAD && (p.Filesz > p.Memsz || p.Vaddr+p.Memsz < p.Vaddr) {
			return nil, fmt.Errorf("program header %d: sizes %#x and %#x do not fit address %#x", i, p.Filesz, p.Memsz, p.Vaddr)
		}
		if p.Type != elf.PT_NULL && p.Filesz != 0 && !f.holds(p.Off, p.Filesz) {
			return nil, fmt.Errorf("program header %d: %w", i, f.outside(p.Off, p.Filesz))
		}
	}
	return f, nil
}

// OpenAny also opens cores and separate debug files, whose segments may lie outside the file.
func OpenAny(r io.ReaderAt, size int64) (*File, error) {
	f := &File{R: r, Size: size}
	b, err := f.Read(0, uint64(min(max(size, 0), HeaderSize)))
	if err != nil {
		return nil, err
	}
	if err := f.readHeader(b); err != nil {
		return nil, err
	}
	if err := f.readSections(); err != nil {
		if f.Type() != elf.ET_CORE { // a cut core loses its section table first
			return nil, err
		}
		f.Sections = nil
	}
	return f, f.readProgs()
}

func (f *File) readHeader(b []byte) error {
	if !strings.HasPrefix(string(b), elf.ELFMAG) {
		return reason.Refuse(reason.NotELF, "not an ELF file")
	}
	if len(b) > elf.EI_CLASS && elf.Class(b[elf.EI_CLASS]) == elf.ELFCLASS32 {
		return reason.Refuse(reason.Bits32, "a 32-bit file: SFrame exists for 64-bit machines only")
	}
	if len(b) < HeaderSize {
		return fmt.Errorf("the file ends at offset %d, inside the ELF header", len(b))
	}
	class := elf.Class(b[elf.EI_CLASS])
	data := elf.Data(b[elf.EI_DATA])
	if class != elf.ELFCLASS64 || data != elf.ELFDATA2LSB && data != elf.ELFDATA2MSB {
		return fmt.Errorf("ELF header: unknown class %d or byte order %d", class, data)
	}
	f.Order = wire.Order{Big: data == elf.ELFDATA2MSB}
	f.Header = DecodeHeader(b, f.Order)
	machine := elf.Machine(f.Header.Machine)
	f.Arch = arch.ForELF(machine, f.Order)
	if f.Arch == nil {
		return reason.Refuse(reason.OtherMachine, "a file for %s: SFrame exists for x86-64, AArch64 and s390x only", machine)
	}
	return nil
}

func (f *File) readTable(what string, off, count uint64, entrySize uint16, want int) ([]byte, error) {
	if int(entrySize) != want {
		return nil, fmt.Errorf("ELF header: %s of %d bytes, not %d", what, entrySize, want)
	}
	if count > maxHeaders {
		return nil, fmt.Errorf("ELF header: %d %s are over the limit of %d", count, what, maxHeaders)
	}
	b, err := f.Read(off, count*uint64(want))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", what, err)
	}
	return b, nil
}

func (f *File) readSections() error {
	h := &f.Header
	if h.Shoff == 0 {
		return nil
	}
	b, err := f.readTable("section headers", h.Shoff, 1, h.Shentsize, SectionSize)
	if err != nil {
		return err
	}
	first := decodeSection(b, f.Order)
	count := uint64(h.Shnum)
	names := uint32(h.Shstrndx)
	if count == 0 {
		count = first.Size
	}
	if names == uint32(elf.SHN_XINDEX) {
		names = first.Link
	}
	b, err = f.readTable("section headers", h.Shoff, count, h.Shentsize, SectionSize)
	if err != nil || count == 0 {
		return err
	}
	if uint64(names) >= count {
		return fmt.Errorf("ELF header: section names are in section %d of %d", names, count)
	}
	f.Sections = make([]Section, count)
	f.NamesIndex = int(names)
	for i := range f.Sections {
		s := &f.Sections[i]
		*s = decodeSection(b[i*SectionSize:], f.Order)
		s.Index = i
		if s.FileSize() != 0 && !f.holds(s.Off, s.Size) {
			return fmt.Errorf("section %d: %w", i, f.outside(s.Off, s.Size))
		}
	}
	if err := f.checkSectionSizes(); err != nil {
		return err
	}
	if err := f.nameSections(); err != nil {
		return err
	}
	f.markTables()
	return nil
}

// checkSectionSizes refuses a file whose sections name the same bytes over and
// over. After it, any pass over all sections is linear in the size of the file.
func (f *File) checkSectionSizes() error {
	total := uint64(0)
	for i := range f.Sections {
		total += f.Sections[i].FileSize()
	}
	return budget.SectionBytes.Check(total, f.Size)
}

func (f *File) nameSections() error {
	table, err := f.Strings(uint32(f.NamesIndex))
	if err != nil {
		return err
	}
	total := uint64(0)
	for i := range f.Sections {
		s := &f.Sections[i]
		s.Name = table.At(s.NameOff)
		total += uint64(len(s.Name))
		if err := budget.NameBytes.Check(total, f.Size); err != nil {
			return err
		}
	}
	return nil
}

func (f *File) readProgs() error {
	count := uint64(f.Header.Phnum)
	if count == ManyProgs && len(f.Sections) != 0 {
		count = uint64(f.Sections[0].Info)
	}
	if count == 0 {
		return nil
	}
	b, err := f.readTable("program headers", f.Header.Phoff, count, f.Header.Phentsize, ProgSize)
	f.Progs = DecodeProgs(b, f.Order)
	for _, p := range f.Progs {
		if p.Type == elf.PT_LOAD && p.Filesz != 0 {
			f.loads = append(f.loads, p)
		}
	}
	slices.SortStableFunc(f.loads, func(a, b Prog) int { return cmp.Compare(a.Vaddr, b.Vaddr) })
	return err
}

func (f *File) classify() error {
	switch f.Type() {
	case elf.ET_EXEC, elf.ET_DYN, elf.ET_REL:
	case elf.ET_CORE:
		return reason.Refuse(reason.Core, "a core file: use trace on it")
	default:
		return reason.Refuse(reason.NotAProgram, "ELF type %s is no program, library or object", f.Type())
	}
	// Splitting leaves the headers of loaded sections without their bytes; a .bss is writable.
	hasContent := false
	lostContent := false
	for i := range f.Sections {
		if s := &f.Sections[i]; s.Allocated() && s.Size != 0 && s.Type != elf.SHT_NOTE {
			hasContent = hasContent || s.IsCode() || s.Type == elf.SHT_DYNAMIC
			lostContent = lostContent || s.Type == elf.SHT_NOBITS && (s.Flags&elf.SHF_WRITE == 0 || s.Flags&elf.SHF_EXECINSTR != 0)
		}
	}
	if lostContent && !hasContent {
		return reason.Refuse(reason.DebugFile, "a separate debug file: it holds no code")
	}
	if f.IsObject() && (f.Section(".modinfo") != nil || f.Section(".gnu.linkonce.this_module") != nil) {
		return reason.Refuse(reason.KernelModule, "a kernel module")
	}
	return nil
}
