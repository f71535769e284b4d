// Package splice builds a file from ranges of another and from new bytes.
package splice

import (
	"cmp"
	"errors"
	"fmt"
	"io"
)

// Writer writes at offsets and keeps the first error. Later writes overwrite earlier ones.
type Writer struct {
	dst  io.WriterAt
	room []byte // for copies that the kernel does not make
	err  error
}

// NewWriter returns a Writer for an empty dst. If dst is nil it does nothing.
func NewWriter(dst io.WriterAt) *Writer { return &Writer{dst: dst} }

// CheckEmpty returns an error unless dst is nil, or is empty and can be read.
// Old bytes would shine through wherever the new file has a hole.
func CheckEmpty(dst io.ReaderAt) error {
	if dst == nil {
		return nil
	}
	n, err := dst.ReadAt(make([]byte, 1), 0)
	switch {
	case n != 0:
		return errors.New("the destination is not empty")
	case err != nil && !errors.Is(err, io.EOF):
		return fmt.Errorf("the destination must be open for reading too: %w", err)
	}
	return nil
}

// Err returns the first error.
func (w *Writer) Err() error { return w.err }

// Put writes b at off.
func (w *Writer) Put(off uint64, b []byte) {
	if w.dst != nil && w.err == nil && len(b) != 0 {
		_, w.err = w.dst.WriteAt(b, int64(off))
	}
}

// Copy writes size bytes from src at off. Between files, the kernel moves them.
func (w *Writer) Copy(off uint64, src io.ReaderAt, srcOff, size uint64) {
	if w.dst == nil || w.err != nil {
		return
	}
	if plan, ok := w.dst.(*Plan); ok {
		plan.add(extent{off: off, size: size, src: src, srcOff: srcOff})
		return
	}
	preallocate(w.dst, off, size)
	done := copyInKernel(w.dst, off, src, srcOff, size)
	rest := Window{R: src, room: w.room}
	err := rest.Scan(srcOff+done, size-done, WindowSize, 0, func(piece []byte, at uint64) { w.Put(off+done+at, piece) })
	w.room = rest.room
	w.err = cmp.Or(w.err, err)
}

// CopyAll writes the size bytes of src to the start of dst, which may be nil.
func CopyAll(dst io.WriterAt, src io.ReaderAt, size int64) error {
	w := NewWriter(dst)
	w.Copy(0, src, 0, uint64(size))
	return w.Err()
}

// Buffer is a file in memory.
type Buffer struct{ Bytes []byte }

// WriteAt grows the buffer as needed.
func (b *Buffer) WriteAt(p []byte, off int64) (int, error) {
	if missing := off + int64(len(p)) - int64(len(b.Bytes)); missing > 0 {
		b.Bytes = append(b.Bytes, make([]byte, missing)...)
	}
	return copy(b.Bytes[off:], p), nil
}

// ReadAt implements io.ReaderAt.
func (b *Buffer) ReadAt(p []byte, off int64) (int, error) {
	n := copy(p, b.Bytes[min(off, int64(len(b.Bytes))):])
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

// Reader returns the content, or nil if nothing has been written.
func (b *Buffer) Reader() *io.SectionReader {
	if b.Bytes == nil {
		return nil
	}
	return io.NewSectionReader(b, 0, int64(len(b.Bytes)))
}
