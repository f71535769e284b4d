package trace

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/sframegen/sframegen/internal/format/compression"
	"github.com/sframegen/sframegen/internal/format/corefile"
	"github.com/sframegen/sframegen/internal/format/perfdata"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/sys/tree"
)

// Input is an open core or recording.
type Input struct {
	Core      *corefile.Core
	Recording *perfdata.Recording
	Size      int64 // 0 for a stream
	spool     *os.File
}

// Open looks at what a file or a pipe holds. What perf writes into a pipe is read as it
// comes. Anything else that is compressed or in a pipe goes into a temporary file first.
func Open(file *os.File) (*Input, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	buffered := bufio.NewReader(file)
	prefix, err := buffered.Peek(perfdata.PrefixSize)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	kind := compression.Of(prefix)
	if info.Mode().IsRegular() && kind == nil {
		in := &Input{Size: info.Size()}
		return in, in.open(file, prefix)
	}
	if kind != nil {
		plain, err := kind.NewReader(buffered)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", kind.Name, err)
		}
		defer plain.Close()
		return spool(plain)
	}
	if perfdata.IsStream(prefix) {
		recording, err := perfdata.OpenStream(buffered)
		return &Input{Recording: recording}, err
	}
	return spool(buffered)
}

func (in *Input) open(file io.ReaderAt, prefix []byte) (err error) {
	if perfdata.Is(prefix) {
		in.Recording, err = perfdata.Open(file, in.Size)
		return err
	}
	in.Core, err = corefile.Open(file, in.Size)
	if reason.Of(err) == reason.NotELF {
		return errors.New("neither a core file nor a recording of perf")
	}
	return err
}

func spool(from io.Reader) (*Input, error) {
	file, err := tree.NewSpool()
	if err != nil {
		return nil, err
	}
	in := &Input{spool: file}
	var damage error
	in.Size, damage, err = copySparsely(file, from)
	prefix := make([]byte, perfdata.PrefixSize)
	n, _ := file.ReadAt(prefix, 0)
	if err == nil {
		err = in.open(file, prefix[:n])
	}
	if err != nil {
		return nil, errors.Join(err, damage, file.Close())
	}
	if damage != nil {
		in.warn(fmt.Sprintf("only its first %d bytes can be unpacked: %v", in.Size, damage))
	}
	return in, nil
}

func (in *Input) warn(warning string) {
	if in.Core != nil {
		in.Core.Warnings = append(in.Core.Warnings, warning)
	} else {
		in.Recording.Warnings = append(in.Recording.Warnings, warning)
	}
}

// copySparsely leaves holes for zeros, of which cores are full. It keeps what came before any damage.
func copySparsely(to *os.File, from io.Reader) (size int64, damage, err error) {
	const pieceSize = 64 << 10
	piece := make([]byte, pieceSize)
	zeros := make([]byte, pieceSize)
	for damage == nil && err == nil {
		var n int
		n, damage = from.Read(piece)
		if !bytes.Equal(piece[:n], zeros[:n]) {
			_, err = to.WriteAt(piece[:n], size)
		}
		size += int64(n)
	}
	if damage == io.EOF {
		damage = nil
	}
	return size, damage, errors.Join(err, to.Truncate(size))
}

// Close removes the temporary file, if there is one.
func (in *Input) Close() {
	if in.spool != nil {
		_ = in.spool.Close() // nothing in it is needed any more
	}
}
