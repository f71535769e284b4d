package splice

import (
	"errors"
	"fmt"
	"io"
)

// WindowSize is the most that a Window returns at once. It fits a core's cache.
const WindowSize = 128 << 10

// Window reads a large file in ascending order through one small buffer.
type Window struct {
	R    io.ReaderAt
	buf  []byte
	off  uint64
	room []byte
}

// At returns size bytes at off, valid until the next call. limit is how far it may read ahead.
func (w *Window) At(off, size, limit uint64) ([]byte, error) {
	if off < w.off || off+size > w.off+uint64(len(w.buf)) {
		want := max(min(limit-off, WindowSize), size)
		if uint64(len(w.room)) < want {
			w.room = make([]byte, want)
		}
		n, err := w.R.ReadAt(w.room[:want], int64(off))
		w.buf, w.off = w.room[:n], off
		if uint64(n) < size {
			if errors.Is(err, io.EOF) {
				err = io.ErrUnexpectedEOF
			}
			return nil, fmt.Errorf("reading at offset %#x: %w", off, err)
		}
	}
	return w.buf[off-w.off:][:size], nil
}

// Scan passes size bytes at off to visit, in pieces that start step bytes apart
// and go on for overlap more. at counts from off.
func (w *Window) Scan(off, size, step, overlap uint64, visit func(piece []byte, at uint64)) error {
	for at := uint64(0); at < size; at += step {
		n := min(size-at, step+overlap)
		piece, err := w.At(off+at, n, off+at+n)
		if err != nil {
			return err
		}
		visit(piece, at)
	}
	return nil
}
