// Package compactunwind reads Apple's compact unwind table from Mach-O files.
//
// Each encoding is translated into a one-row FDE, so that the rest of the
// program sees only CFI. An encoding describes a function's body: the row is
// exact at call sites, not in the prologue or the epilogue.
package compactunwind

import (
	"debug/macho"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/elffile"
	"github.com/sframegen/sframegen/internal/reason"
)

// Image is one machine's part of a Mach-O file.
type Image struct {
	Arch *arch.Arch
	Base uint64 // address of the Mach-O header, from which the table counts
	Code []Section

	file  *macho.File
	slice *io.SectionReader
}

// Section is a section with instructions.
type Section struct {
	Name            string
	Addr, Size, Off uint64 // Off counts from the start of the whole file
}

const (
	magicFat64 = macho.MagicFat + 1
	maxSlices  = 30 // a Java class file has the same magic and a version above this

	subtypeMask       = 0x00ffffff
	subtypeARM64e     = 2
	subtypeHaswell    = 8
	hasInstructions   = 0x80000400 // S_ATTR_PURE_INSTRUCTIONS, S_ATTR_SOME_INSTRUCTIONS
	cmdFunctionStarts = 0x26
	symbolKindMask    = 0xee // N_STAB, N_TYPE
	symbolInSection   = 0x0e
)

// IsMachO reports whether r starts like a thin or universal Mach-O file.
func IsMachO(r io.ReaderAt) bool {
	var b [8]byte
	if n, _ := r.ReadAt(b[:], 0); n < len(b) {
		return false
	}
	big, little := binary.BigEndian.Uint32(b[:]), binary.LittleEndian.Uint32(b[:])
	thin := func(magic uint32) bool { return magic == macho.Magic32 || magic == macho.Magic64 }
	return thin(big) || thin(little) || isFat(big) && binary.BigEndian.Uint32(b[4:]) <= maxSlices
}

func isFat(magic uint32) bool { return magic == macho.MagicFat || magic == magicFat64 }

type slice struct {
	name      string
	off, size uint64
}

func sliceName(cpu macho.Cpu, subtype uint32) string {
	switch subtype &= subtypeMask; {
	case cpu == macho.CpuAmd64 && subtype == subtypeHaswell:
		return "x86_64h"
	case cpu == macho.CpuAmd64:
		return "x86_64"
	case cpu == macho.CpuArm64 && subtype == subtypeARM64e:
		return "arm64e"
	case cpu == macho.Cpu386:
		return "i386"
	}
	return strings.ToLower(strings.TrimPrefix(cpu.String(), "Cpu"))
}

// listSlices reads the universal header itself: debug/macho lacks its 64-bit
// form, and fails for all slices if one is of a kind that it cannot read.
func listSlices(r io.ReaderAt, size int64) ([]slice, error) {
	b := make([]byte, min(size, 8+32*maxSlices))
	if n, err := r.ReadAt(b, 0); n < len(b) || n < 12 {
		return nil, errors.Join(errors.New("the file ends inside the Mach-O header"), err)
	}
	be := binary.BigEndian
	if !isFat(be.Uint32(b)) {
		var o binary.ByteOrder = binary.LittleEndian
		if b[0] == 0xfe {
			o = be
		}
		return []slice{{name: sliceName(macho.Cpu(o.Uint32(b[4:])), o.Uint32(b[8:])), size: uint64(size)}}, nil
	}
	var all []slice
	entrySize := 20
	if be.Uint32(b) == magicFat64 {
		entrySize = 32
	}
	for i := range int(min(be.Uint32(b[4:]), maxSlices)) {
		if 8+(i+1)*entrySize > len(b) {
			return nil, errors.New("the file ends inside the universal header")
		}
		e := b[8+i*entrySize:]
		s := slice{sliceName(macho.Cpu(be.Uint32(e)), be.Uint32(e[4:])), uint64(be.Uint32(e[8:])), uint64(be.Uint32(e[12:]))}
		if entrySize == 32 {
			s.off, s.size = be.Uint64(e[8:]), be.Uint64(e[16:])
		}
		if s.off > uint64(size) || s.size > uint64(size)-s.off {
			return nil, fmt.Errorf("the %s slice runs past the end of the file", s.name)
		}
		all = append(all, s)
	}
	return all, nil
}

func chooseSlice(all []slice, want string) (slice, error) {
	want = strings.NewReplacer("x86-64", "x86_64", "amd64", "x86_64", "aarch64", "arm64").Replace(strings.ToLower(want))
	var names []string
	for _, s := range all {
		if s.name == want || want == "" && len(all) == 1 {
			return s, nil
		}
		names = append(names, s.name)
	}
	if want == "" {
		return slice{}, reason.Refuse(reason.MachO, "a universal Mach-O file: choose one of %s with --arch", strings.Join(names, ", "))
	}
	return slice{}, reason.Refuse(reason.MachO, "no %s code in this Mach-O file; it has %s", want, strings.Join(names, ", "))
}

// Open reads the load commands. archName chooses among the slices of a universal file.
func Open(r io.ReaderAt, size int64, archName string) (*Image, error) {
	all, err := listSlices(r, size)
	if err != nil {
		return nil, err
	}
	s, err := chooseSlice(all, archName)
	if err != nil {
		return nil, err
	}
	switch s.name {
	case "x86_64", "x86_64h", "arm64":
	case "i386":
		return nil, reason.Refuse(reason.Bits32, "32-bit x86 has no SFrame ABI")
	case "arm64e":
		return nil, reason.Refuse(reason.Unsupported, "arm64e is not supported: its encodings do not say where return addresses are signed")
	default:
		return nil, reason.Refuse(reason.OtherMachine, "Mach-O code for %s has no SFrame ABI", s.name)
	}
	m := &Image{slice: io.NewSectionReader(r, int64(s.off), int64(s.size))}
	if m.file, err = parse(m.slice); err != nil {
		return nil, fmt.Errorf("load commands: %w", err)
	}
	if m.Arch = arch.ForMachO(m.file.Cpu); m.Arch == nil || m.file.Magic != macho.Magic64 || m.file.ByteOrder != binary.LittleEndian {
		return nil, fmt.Errorf("the %s slice has a header for another machine", s.name)
	}
	return m, m.describe(s)
}

func parse(r io.ReaderAt) (f *macho.File, err error) {
	defer func() { // debug/macho may panic on damage
		if p := recover(); p != nil {
			f, err = nil, fmt.Errorf("%v", p)
		}
	}()
	return macho.NewFile(r)
}

func (m *Image) describe(s slice) error {
	if text := m.file.Segment("__TEXT"); text != nil {
		m.Base = text.Addr
	}
	for _, section := range m.file.Sections {
		if section.Flags&hasInstructions == 0 || section.Offset == 0 {
			continue
		}
		if off := uint64(section.Offset); off > s.size || section.Size > s.size-off {
			return fmt.Errorf("section %s runs past the end of the file", section.Name)
		}
		m.Code = append(m.Code, Section{Name: section.Name, Addr: section.Addr, Size: section.Size, Off: s.off + uint64(section.Offset)})
	}
	return nil
}

// Symbol is a name in a section.
type Symbol struct {
	Name       string
	Addr, Size uint64
}

// Symbols returns the defined symbols. Mach-O records no sizes, so each reaches
// to the next function, which in a stripped file has no name.
func (m *Image) Symbols() (symbols []Symbol) {
	if m.file.Symtab == nil {
		return nil
	}
	starts, _ := m.functionStarts() // without them, sizes stay unknown
	for _, s := range m.file.Symtab.Syms {
		if s.Type&symbolKindMask == symbolInSection {
			symbol := Symbol{Name: s.Name, Addr: s.Value}
			if next, _ := slices.BinarySearch(starts, s.Value+1); next < len(starts) {
				symbol.Size = starts[next] - s.Value
			}
			symbols = append(symbols, symbol)
		}
	}
	return symbols
}

func (m *Image) read(what string, off, size uint64) ([]byte, error) {
	if err := elffile.CheckUnwindSize(what, size); err != nil {
		return nil, err
	}
	if off+size > uint64(m.slice.Size()) {
		return nil, fmt.Errorf("%s runs past the end of the file", what)
	}
	b := make([]byte, size)
	if n, err := m.slice.ReadAt(b, int64(off)); n < len(b) {
		return nil, fmt.Errorf("%s: %w", what, err)
	}
	return b, nil
}

// functionStarts returns the ascending addresses in LC_FUNCTION_STARTS.
func (m *Image) functionStarts() ([]uint64, error) {
	le := binary.LittleEndian
	i := slices.IndexFunc(m.file.Loads, func(l macho.Load) bool { return len(l.Raw()) >= 16 && le.Uint32(l.Raw()) == cmdFunctionStarts })
	if i < 0 {
		return nil, nil
	}
	command := m.file.Loads[i].Raw()
	b, err := m.read("LC_FUNCTION_STARTS", uint64(le.Uint32(command[8:])), uint64(le.Uint32(command[12:])))
	var starts []uint64
	for addr := m.Base; ; {
		delta, n := binary.Uvarint(b)
		if n <= 0 || addr+delta <= addr {
			return starts, err
		}
		addr, b = addr+delta, b[n:]
		starts = append(starts, addr)
	}
}
