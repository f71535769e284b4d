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

// Random writes and copies give the same file in every kind of destination as in a plain slice.
func TestDestinationsAgree(t *testing.T) {
	const size = 5*WindowSize + 77
	content := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	src := fileWith(t, content)
	for _, dst := range []interface {
		io.WriterAt
		io.ReaderAt
	}{&Buffer{}, &Plan{}, fileWith(t, nil)} {
		random, w, want := rand.New(rand.NewPCG(1, 2)), NewWriter(dst), make([]byte, size)
		w.Put(size-1, []byte{0})
		for round := range 40 {
			n := random.IntN([]int{10, 9000, 2 * WindowSize}[round%3])
			from, to := random.IntN(size-n), random.IntN(size-n)
			copy(want[to:], content[from:][:n])
			if round%2 == 0 {
				w.Put(uint64(to), content[from:][:n])
			} else {
				w.Copy(uint64(to), src, uint64(from), uint64(n))
			}
		}
		got, err := io.ReadAll(io.NewSectionReader(dst, 0, 2*size))
		if err = errors.Join(w.Err(), err); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%T: %d bytes that differ from the %d wanted; error %v", dst, len(got), size, err)
		}
	}
}

func TestCopyReportsASourceThatShrank(t *testing.T) {
	w := NewWriter(fileWith(t, nil))
	w.Copy(0, fileWith(t, make([]byte, WindowSize)), 0, 3*WindowSize)
	if !errors.Is(w.Err(), io.ErrUnexpectedEOF) {
		t.Errorf("got %v, want an unexpected end of file", w.Err())
	}
}
