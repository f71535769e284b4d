package elffile

import (
	"bytes"
	"compress/zlib"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/klauspost/compress/zstd"

	"github.com/sframegen/sframegen/internal/budget"
	"github.com/sframegen/sframegen/internal/format/wire"
)

// IsTableSection reports whether the section is meant for SFrame, even if it is
// empty. The type alone does not tell: DTrace's SHT_SUNW_dof has the same number.
func (s *Section) IsTableSection() bool { return s.Name == wire.SectionName || s.hasTableMagic }

// markTables looks into the sections that have SFrame's type under another name.
func (f *File) markTables() {
	for i := range f.Sections {
		s := &f.Sections[i]
		if s.Type != wire.SectionType || s.Name == wire.SectionName || s.Size < wire.HeaderSize {
			continue
		}
		var magic [2]byte
		err := f.ReadInto(magic[:], s.Off)
		s.hasTableMagic = err == nil && f.Order.U16(magic[:]) == wire.Magic
	}
}

// TableSection returns the header of the file's SFrame section, or nil. An empty
// section, as GNU ld leaves with --discard-sframe, is no table.
func (f *File) TableSection() *Section {
	return f.findSection(func(s *Section) bool { return s.IsTableSection() && s.FileSize() != 0 })
}

// HasTable reports whether the file has an SFrame section or segment with bytes in it.
func (f *File) HasTable() bool {
	segment := f.Prog(wire.SegmentType)
	return f.TableSection() != nil || segment != nil && segment.Filesz != 0
}

// HasTableHeader reports whether any header is meant for SFrame, even an empty one.
func (f *File) HasTableHeader() bool {
	return f.findSection((*Section).IsTableSection) != nil || f.Prog(wire.SegmentType) != nil
}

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
	stored, err := f.Data(s)
	if err != nil {
		return nil, err
	}
	c, isCompressed := f.compression(s, stored)
	if !isCompressed {
		return stored, nil
	}
	if err := CheckUnwindSize(s.Name+", decompressed", c.size); err != nil {
		return nil, err
	}
	if err := budget.CFIBytes.Check(c.size, f.Size); err != nil {
		return nil, fmt.Errorf("%s, decompressed: %w", s.Name, err)
	}
	data, err := c.decompress()
	if err != nil {
		return nil, fmt.Errorf("%s: cannot decompress: %w", s.Name, err)
	}
	return data, nil
}

// compressed is a section's content before it is decompressed.
type compressed struct {
	method elf.CompressionType // 0 if the header is cut
	size   uint64
	stream []byte
}

// compression reads an Elf64_Chdr, or the older header of a .zdebug section.
func (f *File) compression(s *Section, stored []byte) (c compressed, isCompressed bool) {
	const headerSize, oldHeaderSize = 24, 12
	hasFlag := s.Flags&elf.SHF_COMPRESSED != 0 && len(stored) != 0
	switch {
	case hasFlag && len(stored) >= headerSize:
		return compressed{elf.CompressionType(f.Order.U32(stored)), f.Order.U64(stored[8:]), stored[headerSize:]}, true
	case strings.HasPrefix(s.Name, ".zdebug") && len(stored) >= oldHeaderSize && bytes.HasPrefix(stored, []byte("ZLIB")):
		return compressed{elf.COMPRESS_ZLIB, binary.BigEndian.Uint64(stored[4:]), stored[oldHeaderSize:]}, true
	}
	return compressed{}, hasFlag
}

func (c compressed) decompress() ([]byte, error) {
	data := make([]byte, c.size)
	switch c.method {
	case elf.COMPRESS_ZLIB:
		r, err := zlib.NewReader(bytes.NewReader(c.stream))
		if err != nil {
			return nil, err
		}
		_, err = io.ReadFull(r, data)
		return data, err
	case elf.COMPRESS_ZSTD:
		decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true))
		if err != nil {
			return nil, err
		}
		defer decoder.Close()
		data, err = decoder.DecodeAll(c.stream, data[:0])
		if err == nil && uint64(len(data)) != c.size {
			err = io.ErrUnexpectedEOF
		}
		return data, err
	}
	return nil, errors.New("its header is cut, or names an unknown method")
}
