// Package binfile does to one file what the sframegen command does: it finds or
// makes the file's SFrame table, verifies it, and converts the file or removes
// its table in place, wholly or not at all.
//
// A profiler calls [File.Module] for each mapped file, and hands the module's table
// to a [sframe.Cursor]. A build tool calls [File.Convert] and [File.Verify].
//
// An error about a sound file that is not one to work on is a [*convert.Refusal].
package binfile

import (
	"io"
	"io/fs"
	"os"
	"runtime"
	"sync"

	"github.com/sframegen/sframegen/internal/input"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/sys/parallel"
	"github.com/sframegen/sframegen/internal/sys/tree"
)

// Options say how to read a file. A nil *Options means the zero value.
type Options struct {
	// DebugFile is a separate debug file with the same build ID, for its .debug_frame
	// and its symbols. [File.Convert] takes the one of its Converter instead.
	DebugFile *io.SectionReader
}

// File is an open program, library, object or archive. It is safe for concurrent
// use. It goes on showing the old content after Convert or Remove has replaced that.
type File struct {
	file    *os.File
	info    fs.FileInfo
	options input.Options
	pool    *parallel.Pool

	mu    sync.Mutex // guards the units' names and the table
	units func() (opened, error)
	table *moduleTable
}

// opened is the content of a file, once it has been looked into.
type opened struct {
	units []input.Unit
	kind  program.Kind
}

// Open opens the file at path. Its content is read as it is needed, so a file
// that is not ELF gives its error later.
func Open(path string, o *Options) (*File, error) {
	file, info, err := tree.OpenRegular(path)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return newFile(file, info, o), nil
}

// NewFile is Open for a regular file that is open already. Its Name is the path
// that Convert and Remove replace.
func NewFile(file *os.File, o *Options) (*File, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, &fs.PathError{Op: "open", Path: file.Name(), Err: tree.ErrNotRegular}
	}
	return newFile(file, info, o), nil
}

func newFile(file *os.File, info fs.FileInfo, o *Options) *File {
	f := &File{file: file, info: info, pool: parallel.NewPool(runtime.GOMAXPROCS(0))}
	if o != nil {
		f.options.DebugFile = o.DebugFile
	}
	f.units = sync.OnceValues(func() (opened, error) {
		units, kind, err := input.Open(file, info.Size(), f.pool, f.options)
		return opened{units, kind}, err
	})
	return f
}

// Close closes the file. Tables stay usable, and names that were not read yet are lost.
func (f *File) Close() error { return f.file.Close() }
