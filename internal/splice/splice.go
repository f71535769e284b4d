// Package splice builds a file from ranges of another and from new bytes.
package splice

import (
	"cmp"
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
	preallocate(w.dst, off, size)
	w.copy(off, src, srcOff, size)
}

func (w *Writer) copy(off uint64, src io.ReaderAt, srcOff, size uint64) {
	if w.dst == nil || w.err != nil {
		return
	}
	done := copyInKernel(w.dst, off, src, srcOff, size)
	rest := Window{R: src, room: w.room}
	err := rest.Scan(srcOff+done, size-done, WindowSize, 0, func(piece []byte, at uint64) { w.Put(off+done+at, piece) })
	w.room, w.err = rest.room, cmp.Or(w.err, err)
}

// Follower copies the start of a file to the same offsets, close behind someone
// who reads it. The bytes are then fetched from memory once for both.
type Follower struct {
	w          *Writer
	src        io.ReaderAt
	done, size uint64
}

// Follow begins a copy of the first size bytes of src.
func (w *Writer) Follow(src io.ReaderAt, size uint64) *Follower {
	preallocate(w.dst, 0, size)
	return &Follower{w: w, src: src, size: size}
}

// Reached tells how far the reader is. A nil Follower does nothing.
func (f *Follower) Reached(off uint64) {
	if f != nil {
		f.copyUpTo(min(off/WindowSize*WindowSize, f.size)) // only whole blocks can be shared between files
	}
}

// Finish copies the rest.
func (f *Follower) Finish() { f.copyUpTo(f.size) }

func (f *Follower) copyUpTo(end uint64) {
	if end > f.done {
		f.w.copy(f.done, f.src, f.done, end-f.done)
		f.done = end
	}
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
