package tree

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"time"
)

// OpenRegular opens a file for reading. It does not wait for a pipe's writer.
func OpenRegular(name string) (*os.File, fs.FileInfo, error) {
	f, err := os.OpenFile(name, os.O_RDONLY|nonBlocking, 0)
	if err != nil {
		return nil, nil, WithoutPath(err)
	}
	info, err := f.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = ErrNotRegular
	}
	if err != nil {
		return nil, nil, errors.Join(WithoutPath(err), f.Close())
	}
	return f, info, nil
}

// WithoutPath strips the file name from an error whose reporter names the file.
func WithoutPath(err error) error {
	if e, ok := err.(*fs.PathError); ok { //nolint:errorlint // a wrapped one is about another file
		return e.Err
	}
	return err
}

// IsPipe reports whether name leads to a pipe, as /dev/stdin and the shell's <(...) may.
func IsPipe(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.Mode()&fs.ModeNamedPipe != 0
}

// OpenInput is OpenRegular that also takes a pipe. ELF files are read out of order,
// so a pipe's content goes into a temporary file that has no name.
func OpenInput(name string) (*os.File, fs.FileInfo, error) {
	if !IsPipe(name) {
		return OpenRegular(name)
	}
	pipe, err := os.OpenFile(name, os.O_RDONLY|nonBlocking, 0)
	if err != nil {
		return nil, nil, WithoutPath(err)
	}
	defer pipe.Close()
	spool, err := NewSpool()
	if err != nil {
		return nil, nil, err
	}
	// A copy that is written takes this mode, and is most likely a program.
	err = cmp.Or(drain(spool, pipe), spool.Chmod(0o755))
	info, statErr := spool.Stat()
	err = cmp.Or(err, statErr)
	if err != nil {
		return nil, nil, errors.Join(WithoutPath(err), spool.Close())
	}
	return spool, info, nil
}

// NewSpool returns a temporary file that has no name.
func NewSpool() (*os.File, error) {
	spool, err := os.CreateTemp("", TemporaryPrefix)
	if err == nil {
		_ = os.Remove(spool.Name()) // where an open file cannot be removed, it stays behind
	}
	return spool, err
}

// OpenStream opens a regular file or a pipe, to be read from its start. The name - is standard input.
func OpenStream(name string) (*os.File, error) {
	if name == "-" {
		return os.Stdin, nil
	}
	if !IsPipe(name) {
		f, _, err := OpenRegular(name)
		return f, err
	}
	// Opening waits for a writer, and there may never be one.
	type result struct {
		pipe *os.File
		err  error
	}
	opened := make(chan result, 1)
	go func() {
		pipe, err := os.Open(name)
		opened <- result{pipe, WithoutPath(err)}
	}()
	select {
	case r := <-opened:
		return r.pipe, r.err
	case <-time.After(patience):
		return nil, errNoWriter
	}
}

// patience is how long a pipe's writer may take to appear.
const patience = 2 * time.Second

var errNoWriter = errors.New("nothing was written to this pipe")

// drain copies a pipe. One that has no writer yet reads as empty, so that gets a moment to appear.
func drain(to io.Writer, pipe *os.File) error {
	const pause = 10 * time.Millisecond
	for waited := time.Duration(0); waited < patience; waited += pause {
		n, err := io.Copy(to, pipe)
		if n != 0 || err != nil {
			return err
		}
		time.Sleep(pause)
	}
	return errNoWriter
}
