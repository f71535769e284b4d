package binfile

import (
	"cmp"
	"io"

	"github.com/sframegen/sframegen/internal/sys/replace"
)

// Target says where a changed file goes. A nil *Target means the zero value: the
// file is replaced by a rename, after the new one is checked and synced. It keeps its
// owner, mode, modification time, flags and extended attributes. A symlink stays one.
//
// With Path or Writer, a file that is as it was asked to be already is copied, and
// the refusal that says so is returned all the same.
type Target struct {
	// Path, if set, is written instead, and the file stays as it is.
	Path string
	// Writer, if set, gets the new file once that is complete.
	Writer io.Writer
	// Links are the file's other hard links, which are replaced with it.
	Links []string
	// DryRun changes nothing, but fails where the real run would.
	DryRun bool
	// NoSync does not wait for the disk. A crash may then lose the file.
	NoSync bool
}

// Written describes the new file.
type Written struct {
	Size int64
	// StaleLinks counts the hard links that were not in Target.Links, and keep the old content.
	StaleLinks int
	Warnings   []string
	// Restored says that Remove has given back the very bytes that were converted.
	Restored bool
}

// ErrChanged is in the chain of the error for a file that something else has
// changed since it was opened. Nothing is lost; open it again to try again.
var ErrChanged = replace.ErrChanged

func (f *File) rewrite(to *Target, change replace.Edit) (*Written, error) {
	target := replace.Target(*cmp.Or(to, &Target{}))
	written, err := replace.Original{File: f.file, Info: f.info}.Rewrite(&target, change)
	if err != nil {
		return nil, err
	}
	return &Written{Size: written.Size, StaleLinks: written.StaleLinks}, nil
}
