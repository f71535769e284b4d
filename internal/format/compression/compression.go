// Package compression recognises compressed streams by their first bytes, and reads and writes them.
package compression

import (
	"bufio"
	"bytes"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/ulikunitz/xz"
)

// Kind is one way to compress.
type Kind struct {
	Name      string
	NewReader func(io.Reader) (io.ReadCloser, error)

	magic string
}

// largestWindow bounds the memory that a stream can ask for. It is that of zstd's highest level.
const largestWindow = 128 << 20

var kinds = []*Kind{
	{Name: "gzip", magic: "\x1f\x8b\x08", NewReader: readGzip},
	{Name: "zstd", magic: "\x28\xb5\x2f\xfd", NewReader: readZstd},
	{Name: "xz", magic: "\xfd7zXZ\x00", NewReader: readXZ},
	{Name: "lz4", magic: "\x04\x22\x4d\x18", NewReader: readLZ4},
}

// Of returns the kind of a stream that starts with prefix, or nil.
func Of(prefix []byte) *Kind {
	for _, kind := range kinds {
		if bytes.HasPrefix(prefix, []byte(kind.magic)) {
			return kind
		}
	}
	return nil
}

func readGzip(from io.Reader) (io.ReadCloser, error) { return gzip.NewReader(from) }

func readZstd(from io.Reader) (io.ReadCloser, error) {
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
