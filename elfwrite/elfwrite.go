// Package elfwrite puts an SFrame section into a 64-bit ELF file, replaces it or
// takes it out. It knows nothing of the section's content.
//
// In a linked file the section goes into a read-only segment behind all others,
// with a PT_GNU_SFRAME header. No address of code or data changes, and the
// program headers stay at the front, so that the result survives strip. A file
// without room for that is refused. Every function reads what it wrote and
// checks it; on an error, dst holds nothing of use.
package elfwrite

import (
	"debug/elf"
	"errors"
	"io"

	"github.com/sframegen/sframegen/internal/format/wire"
	"github.com/sframegen/sframegen/internal/reason"
)

// Destination is an empty file to write to, such as an *os.File. Between two
// files on Linux the kernel copies the bytes that do not change. With a nil
// Destination everything is worked out and checked, and nothing written.
type Destination interface {
	io.WriterAt
	io.ReaderAt
}

// Refusal is the error for a sound file that cannot take the change. Its fields
// are Reason, a stable name such as "no-room", and Message.
type Refusal = reason.Refusal

// Options adjust the result. A nil *Options means the zero value.
type Options struct {
	// SectionType is the type of the section; the default is SHT_GNU_SFRAME.
	SectionType elf.SectionType
	// MoveHeaders moves the program headers where there is no other room. A library
	// gets a page in front, in which perf's DWARF unwinder may lose its frames. In a
	// program they go into the new segment: it runs, but strip destroys it.
	MoveHeaders bool
}

// Result describes the written file.
type Result struct {
	Size     int64
	Addr     uint64   // of the section, in a linked file
	Warnings []string // what was given up to make room, or could not be undone
	Restored bool     // Remove has given back the very bytes from before the table
}

// Add writes the program or library src to dst with a new table, in place of
// any that it has. content returns the table for an address. It is called once,
// after the bulk of the file is written, so it may wait for work in progress.
func Add(dst Destination, src io.ReaderAt, size int64, content func(addr uint64) ([]byte, error), o *Options) (*Result, error) {
	e, err := startAdding(dst, src, size, o)
	if err != nil {
		return nil, err
	}
	if e.in.IsObject() {
		return nil, errors.New("an object file needs AddToObject")
	}
	return e.editLinked(content)
}

// Remove writes the program, library or object src to dst without its table. If Add or
// AddToObject made src and nothing has edited it since, dst gets the very bytes that they
// were first given, with any table that those had.
func Remove(dst Destination, src io.ReaderAt, size int64) (*Result, error) {
	in, before, err := open(dst, src, size)
	if err != nil {
		return nil, err
	}
	if before != nil {
		return before.writeTo(dst)
	}
	e, err := newEditor(dst, in, Options{})
	switch {
	case err != nil:
		return nil, err
	case !e.in.HasTableHeader():
		return nil, reason.Refuse(reason.NoTable, "no SFrame table")
	case e.in.IsObject():
		return e.editObject(nil, nil)
	}
	return e.editLinked(nil)
}

// Reloc is a field of an object's table that holds the distance from itself to some code.
type Reloc struct {
	Offset  uint64 // of the field in the table
	Size    int    // 4 or 8 bytes
	Section int    // index of the code's section
	Addend  int64  // offset of the code in that section
}

// AddToObject writes the relocatable object src to dst with the table content
// and its relocations, in place of any that it has.
func AddToObject(dst Destination, src io.ReaderAt, size int64, content []byte, relocs []Reloc, o *Options) (*Result, error) {
	e, err := startAdding(dst, src, size, o)
	switch {
	case err != nil:
		return nil, err
	case !e.in.IsObject():
		return nil, errors.New("a linked file needs Add")
	case len(content) == 0:
		return nil, errEmpty
	}
	return e.editObject(content, relocs)
}

var errEmpty = errors.New("the table is empty")

func (o *Options) withDefaults() Options {
	var options Options
	if o != nil {
		options = *o
	}
	if options.SectionType == elf.SHT_NULL {
		options.SectionType = wire.SectionType
	}
	return options
}
