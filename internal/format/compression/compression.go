// Package compression recognises compressed streams by their first bytes, and reads and writes them.
package compression

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/bzip2"
	"errors"
	"io"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/ulikunitz/xz"
)

// Kind is one way to compress.
type Kind struct {
	Name      string
	NewReader func(io.Reader) (io.ReadCloser, error)
	// NewWriter returns a writer whose output depends on its input alone. old is the stream
	// that is being replaced, whose settings it keeps as far as that shows them. It is nil if we cannot write this kind.
	NewWriter func(to io.Writer, old io.Reader) (io.WriteCloser, error)

	magic string
}

// largestWindow bounds the memory that a stream can ask for. It is that of zstd's highest level.
const largestWindow = 128 << 20

var kinds = []*Kind{
	{Name: "gzip", magic: "\x1f\x8b\x08", NewReader: readGzip, NewWriter: writeGzip},
	{Name: "zstd", magic: "\x28\xb5\x2f\xfd", NewReader: ReadZstd, NewWriter: writeZstd},
	{Name: "zstd", magic: "\x50\x2a\x4d\x18", NewReader: ReadZstd, NewWriter: writeZstd}, // pzstd starts with a frame to skip
	{Name: "xz", magic: "\xfd7zXZ\x00", NewReader: readXZ, NewWriter: writeXZ},
	{Name: "lz4", magic: "\x04\x22\x4d\x18", NewReader: readLZ4},
	{Name: "bzip2", magic: "BZh", NewReader: readBzip2},
}

// PrefixSize is how many bytes Of looks at.
const PrefixSize = 6

// Of returns the kind of a stream that starts with prefix, or nil.
func Of(prefix []byte) *Kind {
	for _, kind := range kinds {
		if bytes.HasPrefix(prefix, []byte(kind.magic)) {
			return kind
		}
	}
	return nil
}

// gzipStream reads the members of a stream, behind which there may be zeros, as bsdtar writes into a pipe.
type gzipStream struct {
	member *gzip.Reader
	from   *bufio.Reader
}

func readGzip(from io.Reader) (io.ReadCloser, error) {
	s := &gzipStream{member: &gzip.Reader{}, from: bufio.NewReader(from)}
	return io.NopCloser(s), s.startMember()
}

func (s *gzipStream) startMember() error {
	err := s.member.Reset(s.from)
	s.member.Multistream(false)
	return err
}

func (s *gzipStream) Read(b []byte) (int, error) {
	n, err := s.member.Read(b)
	if !errors.Is(err, io.EOF) {
		return n, err
	}
	for next := byte(0); next == 0; {
		next, err = s.from.ReadByte()
		if err != nil {
			return n, err
		}
	}
	return n, cmp.Or(s.from.UnreadByte(), s.startMember())
}

// ReadZstd reads a zstd stream in bounded memory.
func ReadZstd(from io.Reader) (io.ReadCloser, error) {
	decoder, err := zstd.NewReader(from, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(largestWindow))
	if err != nil {
		return nil, err
	}
	return decoder.IOReadCloser(), nil
}

func readXZ(from io.Reader) (io.ReadCloser, error) {
	plain, err := xz.NewReader(bufio.NewReader(from))
	return io.NopCloser(plain), err
}

func readLZ4(from io.Reader) (io.ReadCloser, error) { return io.NopCloser(lz4.NewReader(from)), nil }

func readBzip2(from io.Reader) (io.ReadCloser, error) {
	return io.NopCloser(bzip2.NewReader(from)), nil
}

func writeGzip(to io.Writer, old io.Reader) (io.WriteCloser, error) {
	const effortAt, best, fastest = 8, 2, 4
	buffered := bufio.NewReader(old)
	start, err := buffered.Peek(effortAt + 1)
	if err != nil {
		return nil, err
	}
	level := cmp.Or(map[byte]int{best: gzip.BestCompression, fastest: gzip.BestSpeed}[start[effortAt]], 6)
	reader, err := gzip.NewReader(buffered)
	if err != nil {
		return nil, err
	}
	writer, err := gzip.NewWriterLevel(to, level)
	if err != nil {
		return nil, err
	}
	writer.Header = reader.Header
	if writer.ModTime.IsZero() {
		writer.ModTime = time.Unix(0, 0) // is written as none
	}
	return writer, nil
}

func writeZstd(to io.Writer, _ io.Reader) (io.WriteCloser, error) {
	return zstd.NewWriter(to, zstd.WithEncoderConcurrency(1))
}

func writeXZ(to io.Writer, _ io.Reader) (io.WriteCloser, error) { return xz.NewWriter(to) }
