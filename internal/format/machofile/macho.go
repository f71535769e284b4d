// Package machofile reads linked 64-bit Mach-O files, thin or universal, as far as
// stack traces need them: sections, symbols and the starts of functions.
package machofile

import (
	"debug/macho"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/reason"
)

// Image is one machine's part of a Mach-O file.
type Image struct {
	Arch *arch.Arch
	Base uint64 // address of the Mach-O header, from which offsets in its tables count
	Code []Section

	commands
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

	subtypeMask    = 0x00ffffff
	subtypeARM64e  = 2
	subtypeHaswell = 8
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
	subtype &= subtypeMask
	switch {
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
		return slice{}, reason.Refuse(reason.MachO, "a universal Mach-O file: choose one of %s with Options.Arch", strings.Join(names, ", "))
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
	if err := m.readCommands(); err != nil {
		return nil, fmt.Errorf("load commands: %w", err)
	}
	m.Arch = arch.ForMachO(m.cpu)
	if m.Arch == nil {
		return nil, fmt.Errorf("the %s slice has a header for another machine", s.name)
	}
	if m.isObject {
		return nil, reason.Refuse(reason.NoCFI, "a Mach-O object: only linked Mach-O files can be read")
	}
	m.Base = m.textAddr
	return m, m.findCode(s)
}

func (m *Image) findCode(s slice) error {
	for _, section := range m.sections {
		if !section.isCode || section.off == 0 || section.size == 0 {
			continue
		}
		if section.off > s.size || section.size > s.size-section.off {
			return fmt.Errorf("section %s runs past the end of the file", section.name)
		}
		m.Code = append(m.Code, Section{Name: section.name, Addr: section.addr, Size: section.size, Off: s.off + section.off})
	}
	return nil
}
