package replace

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"github.com/sframegen/sframegen/internal/sys/splice"
	"github.com/sframegen/sframegen/internal/sys/tree"
)

// Output is a place for a new file. A regular file is made beside its name and
// renamed. A pipe, a device or a descriptor must not be renamed over, so for those
// the content is put together in memory and then written. Either way nothing
// arrives until Finish.
type Output struct {
	name   string // as the user gave it
	target tree.Output
	writer io.Writer
	dryRun bool

	isStream bool
	file     *File
	buffer   splice.Buffer
}

// Content is a file that is being written.
type Content interface {
	io.WriterAt
	io.ReaderAt
}

// NewOutput returns the output for writer if that is not nil, and else for the path name.
func NewOutput(name string, writer io.Writer, dryRun bool) (*Output, error) {
	o := &Output{name: name, writer: writer, dryRun: dryRun, isStream: true}
	if writer != nil {
		return o, nil
	}
	var err error
	o.target, err = tree.ResolveOutput(name)
	if err != nil {
		return nil, o.failed(err)
	}
	info, err := os.Stat(o.target.Path)
	if err == nil && info.IsDir() {
		return nil, o.failed(syscall.EISDIR)
	}
	o.isStream = o.target.IsDescriptor || err == nil && !info.Mode().IsRegular()
	return o, nil
}

func (o *Output) failed(err error) error {
	if err == nil || o.name == "" {
		return err
	}
	return fmt.Errorf("%s: %w", o.name, tree.WithoutPath(err))
}

// Is reports whether the output would take the place of path, which has no symlinks.
func (o *Output) Is(path string) bool { return !o.isStream && o.target.Path == path }

// CheckApartFrom returns an error if writing would go into the file that is being read.
func (o *Output) CheckApartFrom(input fs.FileInfo) error {
	var info fs.FileInfo
	if f, ok := o.writer.(interface{ Stat() (fs.FileInfo, error) }); ok {
		info, _ = f.Stat()
	} else if o.isStream && o.writer == nil {
		info, _ = os.Stat(o.target.Path)
	}
	if info != nil && os.SameFile(info, input) {
		return errors.New("the output is open on this very file, and would be written into it")
	}
	return nil
}

// Start returns where to write the content, or nil in a dry run. The umask applies to perm.
func (o *Output) Start(perm fs.FileMode) Content {
	switch {
	case o.dryRun:
		return nil
	case o.isStream:
		return &o.buffer
	}
	o.file = New(o.target.Path, perm)
	return o.file
}

// Finish delivers the content.
func (o *Output) Finish() error {
	switch {
	case o.dryRun && o.isStream:
		return nil
	case o.dryRun:
		return o.failed(checkTargets([]string{o.target.Path}))
	case o.writer != nil:
		_, err := o.writer.Write(o.buffer.Bytes)
		return o.failed(err)
	case o.isStream:
		return o.failed(o.writeToPath())
	}
	return o.failed(o.file.Publish(o.target.Path))
}

func (o *Output) writeToPath() error {
	flags := os.O_WRONLY
	if o.target.IsDescriptor {
		flags |= os.O_APPEND // what was written through it stays
	}
	f, err := os.OpenFile(o.target.Path, flags, 0)
	if err != nil {
		return err
	}
	_, err = f.Write(o.buffer.Bytes)
	return cmp.Or(err, f.Close())
}

// Discard removes whatever is left. It is safe after Finish.
func (o *Output) Discard() {
	if o.file != nil {
		o.file.Discard()
	}
}
