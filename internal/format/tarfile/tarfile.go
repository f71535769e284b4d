// Package tarfile lists a tar archive, and writes it again with some entries changed.
// Every other byte is copied, so whatever its writer has put into the headers stays.
package tarfile

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"path"
	"strconv"
	"strings"
)

const (
	// BlockSize is the size of a header, and the unit of everything else.
	BlockSize = 512

	sizeAt, sizeSize         = 124, 12
	checksumAt, checksumSize = 148, 8
	typeAt                   = 156
)

// Archive is a listed archive.
type Archive struct {
	Entries []*Entry
	from    *io.SectionReader
}

// Entry is one entry, of any type.
type Entry struct {
	Name string // cleaned, without a slash or ./ in front
	// Link is the cleaned name of the entry that a hard or symbolic link leads to.
	Link                 string
	IsHardLink, IsSparse bool
	// Content is nil for all but regular files that are stored in one piece.
	Content *io.SectionReader
	// Records are its PAX records, among them the extended attributes.
	Records map[string]string

	// start is where its headers begin, or -1 behind a sparse entry, whose end is not known.
	start, contentAt int64
}

// Is reports whether block is the first header of an archive.
func Is(block []byte) bool {
	if len(block) < BlockSize || block[0] == 0 {
		return false
	}
	stored, err := strconv.ParseUint(strings.Trim(string(block[checksumAt:][:checksumSize]), " \x00"), 8, 32)
	return err == nil && stored == checksumOf(block)
}

func checksumOf(header []byte) (sum uint64) {
	for i, b := range header[:BlockSize] {
		if checksumAt <= i && i < checksumAt+checksumSize {
			b = ' '
		}
		sum += uint64(b)
	}
	return sum
}

// CleanName returns a name in the form of Entry.Name.
func CleanName(name string) string { return path.Clean("/" + name)[1:] }

func padded(size int64) int64 { return (size + BlockSize - 1) / BlockSize * BlockSize }

// Open lists the entries.
func Open(from *io.SectionReader) (*Archive, error) {
	const maxEntries = 1 << 22
	a := &Archive{from: from}
	position := io.NewSectionReader(from, 0, from.Size())
	reader := tar.NewReader(position)
	for start := int64(0); len(a.Entries) < maxEntries; {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return a, nil
		}
		at, _ := position.Seek(0, io.SeekCurrent)
		if err != nil && !errors.Is(err, tar.ErrInsecurePath) { // no name is ever used as a path
			return nil, fmt.Errorf("the tar archive is cut or damaged at offset %#x: %w", at, err)
		}
		e := newEntry(header, start, at)
		start = at
		switch {
		case e.IsSparse:
			start = -1
		case header.Typeflag == tar.TypeReg:
			e.Content = io.NewSectionReader(from, at, header.Size)
			start += padded(header.Size)
		case header.Size != 0 || header.Typeflag == tar.TypeXGlobalHeader:
			start = -1
		}
		a.Entries = append(a.Entries, e)
	}
	return nil, fmt.Errorf("the tar archive has more than %d entries", maxEntries)
}

func newEntry(header *tar.Header, start, contentAt int64) *Entry {
	e := &Entry{Name: CleanName(header.Name), Records: header.PAXRecords, start: start, contentAt: contentAt}
	e.IsSparse = header.Typeflag == tar.TypeGNUSparse
	for key := range header.PAXRecords {
		e.IsSparse = e.IsSparse || strings.HasPrefix(key, "GNU.sparse.")
	}
	switch header.Typeflag {
	case tar.TypeLink:
		e.IsHardLink = true
		e.Link = CleanName(header.Linkname)
	case tar.TypeSymlink:
		e.Link = CleanName(path.Join(path.Dir(e.Name), header.Linkname))
	}
	return e
}

// Changes says what Write does differently.
type Changes struct {
	Contents map[*Entry]*io.SectionReader
	// Rename, if set, is applied to all headers. It must keep their length.
	Rename *strings.Replacer
}

// Write writes the archive with changes.
func (a *Archive) Write(to io.Writer, changes Changes) error {
	w := &writer{to: to, from: a.from}
	for _, e := range a.Entries {
		content := changes.Contents[e]
		if content == nil && changes.Rename == nil {
			continue
		}
		err := w.writeEntry(e, content, changes.Rename)
		if err != nil {
			return fmt.Errorf("%s: %w", e.Name, err)
		}
	}
	return w.finish(a.Entries)
}

type writer struct {
	to            io.Writer
	from          *io.SectionReader
	read, written int64
	buffer        []byte
}

func (w *writer) put(content io.Reader) error {
	if w.buffer == nil {
		w.buffer = make([]byte, 128<<10)
	}
	n, err := io.CopyBuffer(w.to, struct{ io.Reader }{content}, w.buffer)
	w.written += n
	return err
}

func (w *writer) copyUpTo(end int64) error {
	start := w.read
	w.read = end
	return w.put(io.NewSectionReader(w.from, start, end-start))
}

func (w *writer) writeEntry(e *Entry, content *io.SectionReader, rename *strings.Replacer) error {
	const maxHeadersSize = 4 << 20
	start := e.start
	if start < 0 || e.contentAt-start > maxHeadersSize {
		start = e.contentAt - BlockSize
	}
	if e.IsSparse || start == e.contentAt {
		return nil
	}
	headers := make([]byte, e.contentAt-start)
	_, err := w.from.ReadAt(headers, start)
	if err != nil {
		return err
	}
	headers, err = editHeaders(headers, e, content, rename)
	if err != nil {
		return err
	}
	err = errors.Join(w.copyUpTo(start), w.put(bytes.NewReader(headers)))
	w.read = e.contentAt
	if content == nil || err != nil {
		return err
	}
	w.read += padded(e.Content.Size())
	padding := make([]byte, padded(content.Size())-content.Size())
	return w.put(io.MultiReader(io.NewSectionReader(content, 0, content.Size()), bytes.NewReader(padding)))
}

// finish copies the rest. If that ended in whole records of twenty blocks, as GNU tar writes them, it does so again.
func (w *writer) finish(entries []*Entry) error {
	const recordSize, endMarker = 20 * BlockSize, 2 * BlockSize
	size := w.from.Size()
	last := entries[len(entries)-1]
	end := last.contentAt
	if last.Content != nil {
		end += padded(last.Content.Size())
	}
	ending := make([]byte, min(max(size-end, 0), recordSize+endMarker))
	_, _ = w.from.ReadAt(ending, end) // an error comes again when it is copied
	isPadded := size%recordSize == 0 && end+int64(len(ending)) == size && len(ending) > endMarker && len(bytes.Trim(ending, "\x00")) == 0
	if last.IsSparse || !isPadded {
		return w.copyUpTo(max(size, w.read))
	}
	err := w.copyUpTo(end)
	if err != nil {
		return err
	}
	records := (w.written + endMarker + recordSize - 1) / recordSize
	return w.put(bytes.NewReader(make([]byte, records*recordSize-w.written)))
}
