// Package pack opens what people ship programs in, lets those be replaced, and writes the
// package again with everything that depends on them brought up to date.
//
// No entry is ever written under its own name. A compressed archive is unpacked into one
// temporary file without a name, and read from there. That comes before anything is
// compressed again, so a package with nothing to change costs little, and the rules for a
// file can look at the entries that follow it.
package pack

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/sframegen/sframegen/internal/budget"
	"github.com/sframegen/sframegen/internal/sys/replace"
	"github.com/sframegen/sframegen/internal/sys/tree"
)

// Kind is a kind of package. The values appear in JSON output.
type Kind string

// The kinds.
const (
	Debian Kind = "deb"
	Wheel  Kind = "wheel"
	Tar    Kind = "tar"
	Image  Kind = "image"
)

// Package is an open package.
type Package struct {
	Kind Kind
	// Entries are those that may be programs, libraries or objects, in their order.
	Entries []*Entry
	// Sealed is the refusal of a package that can be read, and must not or cannot be changed.
	Sealed error
	// Warnings are complete once the package has been written.
	Warnings []string

	jobs  int
	write func(dst replace.Content) (size int64, err error)

	mu           sync.Mutex
	spools       []*os.File
	replacements *os.File // holds them one after the other
	replacedSize int64
	mayUnpack    int64 // bytes
}

// Entry is a file in a package.
type Entry struct {
	Name    string
	Content *io.SectionReader
	// Sealed is the refusal of one that must not be changed, since a signature or a checksum depends on it.
	Sealed error

	replacement *io.SectionReader
}

func newPackage(size int64, jobs int) *Package {
	return &Package{jobs: jobs, mayUnpack: int64(budget.UnpackedBytes.For(size))}
}

// Close removes the temporary files.
func (p *Package) Close() {
	for _, spool := range p.spools {
		_ = spool.Close() // nothing in them is needed any more
	}
}

func (p *Package) warn(format string, args ...any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.Warnings = append(p.Warnings, fmt.Sprintf(format, args...))
}

// Replace gives an entry new content. It is safe for concurrent use.
func (p *Package) Replace(e *Entry, content []byte) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.replacements == nil {
		spool, err := tree.NewSpool()
		if err != nil {
			return err
		}
		p.replacements = spool
		p.spools = append(p.spools, spool)
	}
	_, err := p.replacements.WriteAt(content, p.replacedSize)
	if err != nil {
		return fmt.Errorf("a temporary file: %w", tree.WithoutPath(err))
	}
	e.replacement = io.NewSectionReader(p.replacements, p.replacedSize, int64(len(content)))
	p.replacedSize += int64(len(content))
	return nil
}

// IsChanged reports whether any entry has been replaced.
func (p *Package) IsChanged() bool { return p.replacements != nil }

// Write writes a changed package to the empty dst, which is nil in a dry run.
func (p *Package) Write(dst replace.Content) (size int64, err error) { return p.write(dst) }

// spool returns what fill writes, from a temporary file.
func (p *Package) spool(fill func(io.Writer) error) (*io.SectionReader, error) {
	file, err := tree.NewSpool()
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	p.spools = append(p.spools, file)
	p.mu.Unlock()
	size, err := writeStream(file, fill)
	return io.NewSectionReader(file, 0, size), err
}

// writeStream lets fill write a file from its start, and returns its size. dst may be nil.
func writeStream(dst io.WriterAt, fill func(io.Writer) error) (int64, error) {
	counted := &countingWriter{to: dst}
	buffered := bufio.NewWriterSize(counted, 128<<10)
	err := fill(buffered)
	if err == nil {
		err = buffered.Flush()
	}
	return counted.size, err
}

type countingWriter struct {
	to   io.WriterAt
	size int64
}

func (w *countingWriter) Write(b []byte) (n int, err error) {
	n = len(b)
	if w.to != nil {
		n, err = w.to.WriteAt(b, w.size)
	}
	w.size += int64(n)
	return n, err
}

var errTooLarge = errors.New("it unpacks to more than 256 MiB and 200 times its size, which is the limit")

// limited counts what is read against the package's allowance.
type limited struct {
	io.Reader
	*Package
}

func (l limited) Read(b []byte) (int, error) {
	n, err := l.Reader.Read(b)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.mayUnpack -= int64(n)
	if l.mayUnpack < 0 {
		return n, errTooLarge
	}
	return n, err
}

// fromStart returns a reader of all of content that leaves the position of that alone.
func fromStart(content *io.SectionReader) *io.SectionReader {
	return io.NewSectionReader(content, 0, content.Size())
}

func prefixOf(content io.ReaderAt, size int) []byte {
	b := make([]byte, size)
	n, _ := content.ReadAt(b, 0)
	return b[:n]
}

// readList reads a file that describes the others, and so is held in memory.
func readList(name string, content io.Reader) ([]byte, error) {
	const maxSize = 256 << 20
	b, err := io.ReadAll(io.LimitReader(content, maxSize+1))
	if err == nil && len(b) > maxSize {
		err = fmt.Errorf("it is larger than %d bytes", maxSize)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return b, nil
}
