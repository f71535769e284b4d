package splice

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
)

func fileWith(t *testing.T, content []byte) *os.File {
	t.Helper()
	f, err := os.Create(filepath.Join(t.TempDir(), "file"))
	if err == nil {
		t.Cleanup(func() { _ = f.Close() })
		_, err = f.Write(content)
	}
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func TestFollowerCopiesAllWhereverTheReaderGoes(t *testing.T) {
	const size = 5*WindowSize + 77
	content := make([]byte, 7*WindowSize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	src := fileWith(t, content)
	for _, path := range [][]uint64{nil, {1, WindowSize, WindowSize + 1, 4 * WindowSize}, {3 * WindowSize, 9}, {7 * WindowSize}} {
		for _, dst := range []interface {
			io.WriterAt
			io.ReaderAt
		}{&Buffer{}, fileWith(t, nil)} {
			w := NewWriter(dst)
			f := w.Follow(src, size)
			for _, off := range path {
				f.Reached(off)
			}
			f.Finish()
			got, err := io.ReadAll(io.NewSectionReader(dst, 0, 2*size))
			if err = errors.Join(w.Err(), err); err != nil || !bytes.Equal(got, content[:size]) {
				t.Errorf("%T, reading at %v: got %d bytes, not the first %d of the source; error %v", dst, path, len(got), size, err)
			}
		}
	}
}

func TestFollowerReportsASourceThatShrank(t *testing.T) {
	w := NewWriter(fileWith(t, nil))
	w.Follow(fileWith(t, make([]byte, WindowSize)), 3*WindowSize).Finish()
	if !errors.Is(w.Err(), io.ErrUnexpectedEOF) {
		t.Errorf("got %v, want an unexpected end of file", w.Err())
	}
}
