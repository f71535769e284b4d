// Package ar reads GNU ar archives and writes them again with some members changed.
package ar

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/sframegen/sframegen/internal/reason"
)

const (
	magic     = "!<arch>\n"
	thinMagic = "!<thin>\n"

	headerSize       = 60
	nameSize         = 16
	sizeAt, sizeSize = 48, 10

	indexName     = "/"
	wideIndexName = "/SYM64/"
	longNamesName = "//"

	maxTableSize  = 1 << 30
	maxNameLength = 4096
)

// Archive is an open archive.
type Archive struct {
	Members []Member // the files in it, without the index and the name table

	all   []Member
	index *Member
}

// Member is one entry of an archive.
type Member struct {
	Name string
	*io.SectionReader

	header [headerSize]byte
	off    int64 // of the header
	isFile bool
}

// Is reports whether r starts like an archive, thin or not.
func Is(r io.ReaderAt) bool {
	head := readMagic(r)
	return head == magic || head == thinMagic
}

func readMagic(r io.ReaderAt) string {
	var b [len(magic)]byte
	n, _ := r.ReadAt(b[:], 0)
	return string(b[:n])
}

// IsDebianPackage reports whether r starts like the archive that a .deb is.
func IsDebianPackage(r io.ReaderAt) bool {
	const start = magic + "debian-binary"
	b := make([]byte, len(start))
	_, _ = r.ReadAt(b, 0) // a shorter file leaves zeros
	return string(b) == start
}

// Open lists the members of a static library.
func Open(r io.ReaderAt, size int64) (*Archive, error) {
	if IsDebianPackage(r) {
		return nil, reason.Refuse(reason.Package, "a Debian package, not a library: only the commands convert, verify, stats and remove look into one")
	}
	return OpenAny(r, size)
}

// OpenAny lists the members of any archive.
func OpenAny(r io.ReaderAt, size int64) (*Archive, error) {
	if readMagic(r) == thinMagic {
		return nil, reason.Refuse(reason.ThinArchive, "a thin archive only names its members: work on those files, then run ranlib")
	}
	a := &Archive{}
	var longNames []byte
	for off := int64(len(magic)); off < size; {
		m, err := readMember(r, off, size)
		if err == nil {
			switch m.Name {
			case indexName, wideIndexName:
				a.index = &m
				if len(a.all) != 0 {
					err = reason.Refuse(reason.Unsupported, "not a GNU archive: a symbol index follows other members")
				}
			case longNamesName:
				longNames, err = m.table()
			default:
				m.Name, err = fileName(m.Name, longNames)
				m.isFile = true
				a.Members = append(a.Members, m)
			}
		}
		if err != nil {
			return nil, fmt.Errorf("archive member at offset %#x: %w", off, err)
		}
		a.all = append(a.all, m)
		off += headerSize + padded(m.Size())
	}
	return a, nil
}

func padded(size int64) int64 { return size + size&1 }

func readMember(r io.ReaderAt, off, fileSize int64) (Member, error) {
	m := Member{off: off}
	if n, _ := r.ReadAt(m.header[:], off); n < headerSize || string(m.header[headerSize-2:]) != "`\n" {
		return m, errors.New("its header is cut or damaged")
	}
	size, err := strconv.ParseInt(strings.TrimSpace(string(m.header[sizeAt:][:sizeSize])), 10, 64)
	if err != nil || size < 0 || size > fileSize-off-headerSize {
		return m, fmt.Errorf("its size %q does not fit the file", bytes.TrimSpace(m.header[sizeAt:][:sizeSize]))
	}
	m.Name = strings.TrimRight(string(m.header[:nameSize]), " ")
	m.SectionReader = io.NewSectionReader(r, off+headerSize, size)
	return m, nil
}

func (m *Member) table() ([]byte, error) {
	if m.Size() > maxTableSize {
		return nil, fmt.Errorf("a table of %d bytes is over the limit of %d", m.Size(), maxTableSize)
	}
	b := make([]byte, m.Size())
	_, err := io.ReadFull(io.NewSectionReader(m, 0, m.Size()), b)
	return b, err
}

func fileName(stored string, longNames []byte) (string, error) {
	if strings.HasPrefix(stored, "#1/") && len(stored) > 3 || strings.HasPrefix(stored, "__.SYMDEF") {
		return "", reason.Refuse(reason.Unsupported, "a BSD archive: only GNU archives are supported")
	}
	digits, isLong := strings.CutPrefix(stored, "/")
	if !isLong {
		return strings.TrimSuffix(stored, "/"), nil
	}
	at, err := strconv.Atoi(digits)
	if err != nil || at < 0 || at >= len(longNames) {
		return "", fmt.Errorf("its name %q is not in the table of long names", stored)
	}
	name, _, _ := bytes.Cut(longNames[at:min(len(longNames), at+maxNameLength)], []byte("\n"))
	return strings.TrimSuffix(string(name), "/"), nil
}
