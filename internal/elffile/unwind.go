package elffile

import (
	"debug/elf"
	"fmt"
	"io"
	"strings"

	"github.com/sframegen/sframegen/internal/wire"
)

// IsTable reports whether the section holds SFrame.
func (s *Section) IsTable() bool { return s.Name == wire.SectionName || s.Type == wire.SectionType }

// TableSection returns the header of the file's SFrame section, or nil.
func (f *File) TableSection() *Section { return f.findSection((*Section).IsTable) }

// HasTable reports whether the file has an SFrame section or program header.
func (f *File) HasTable() bool { return f.TableSection() != nil || f.Prog(wire.SegmentType) != nil }

// CheckUnwindSize refuses unwind information that is too large to read.
func CheckUnwindSize(name string, size uint64) error {
	if size > MaxUnwindSize {
		return fmt.Errorf("%s: %d bytes are over the limit of %d MiB", name, size, MaxUnwindSize>>20)
	}
	return nil
}

// UnwindData returns the content of a CFI or SFrame section, decompressed.
func (f *File) UnwindData(s *Section) ([]byte, error) {
	if err := CheckUnwindSize(s.Name, s.FileSize()); err != nil {
		return nil, err
	}
	if s.Flags&elf.SHF_COMPRESSED == 0 && !strings.HasPrefix(s.Name, ".zdebug") || s.FileSize() == 0 {
		return f.Data(s)
	}
	return f.decompress(s)
}

// decompress leaves the three formats to debug/elf, which may panic on damage.
func (f *File) decompress(s *Section) (data []byte, err error) {
	defer func() {
		if p := recover(); p != nil {
			data, err = nil, fmt.Errorf("%s: cannot decompress: %v", s.Name, p)
		}
	}()
	file, err := elf.NewFile(io.NewSectionReader(f.R, 0, f.Size))
	if err != nil {
		return nil, fmt.Errorf("%s: cannot decompress: %w", s.Name, err)
	}
	section := file.Sections[s.Index]
	stream := section.Open() // sets the size of a .zdebug section
	if err := CheckUnwindSize(s.Name+", decompressed", section.Size); err != nil {
		return nil, err
	}
	if data, err = io.ReadAll(io.LimitReader(stream, int64(section.Size))); err != nil {
		return nil, fmt.Errorf("%s: cannot decompress: %w", s.Name, err)
	}
	if uint64(len(data)) != section.Size {
		return nil, fmt.Errorf("%s: decompresses to %d bytes, not %d", s.Name, len(data), section.Size)
	}
	return data, nil
}
