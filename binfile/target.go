package binfile

import (
	"cmp"
	"io"
	"slices"

	"github.com/sframegen/sframegen/elfwrite"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/sys/replace"
	"github.com/sframegen/sframegen/internal/sys/splice"
	"github.com/sframegen/sframegen/internal/sys/tree"
)

// A changed file is always made as a whole new one, which is checked before anyone can
// see it. This file decides where that goes.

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
}

// ErrChanged is in the chain of the error for a file that something else has
// changed since it was opened. Nothing is lost; open it again to try again.
var ErrChanged = replace.ErrChanged

// edit writes the new file to dst, which is nil in a dry run, and reports whether it differs.
type edit func(dst elfwrite.Destination, inPlace bool) (size int64, changed bool, err error)

func (f *File) rewrite(to *Target, change edit) (*Written, error) {
	to = cmp.Or(to, &Target{})
	path, pathErr := tree.Resolve(f.file.Name())
	if to.Path == "" && to.Writer == nil {
		if pathErr != nil {
			return nil, tree.WithoutPath(pathErr)
		}
		return f.replace(path, to, change)
	}
	output, err := replace.NewOutput(to.Path, to.Writer, to.DryRun)
	if err != nil {
		return nil, err
	}
	if pathErr == nil && output.Is(path) {
		return f.replace(path, to, change)
	}
	return f.writeCopy(output, change)
}

func (f *File) replace(path string, to *Target, change edit) (*Written, error) {
	paths, err := distinctNames(path, to.Links)
	if err != nil {
		return nil, err
	}
	next := replace.NewLike(f.file, path)
	defer next.Discard()
	var dst elfwrite.Destination
	if !to.DryRun {
		dst = next
	}
	size, changed, err := change(dst, true)
	if err != nil {
		return nil, err
	}
	if !changed {
		return &Written{Size: size}, nil
	}
	if err := replace.Sealed(f.file, paths); err != nil {
		return nil, err
	}
	if to.DryRun {
		err = next.Rehearse(f.info, paths)
	} else {
		err = next.Replace(f.info, paths, !to.NoSync)
	}
	if err != nil {
		return nil, err
	}
	return &Written{Size: size, StaleLinks: max(tree.Links(f.info)-len(paths), 0)}, nil
}

// distinctNames returns path and the directory entries that links lead to, each once.
func distinctNames(path string, links []string) ([]string, error) {
	names := []string{path}
	for _, link := range links {
		name, err := tree.Resolve(link)
		if err != nil {
			return nil, err
		}
		names = append(names, name)
	}
	slices.Sort(names[1:])
	others := slices.DeleteFunc(slices.Compact(names[1:]), func(name string) bool { return name == path })
	return names[:1+len(others)], nil
}

func (f *File) writeCopy(output *replace.Output, change edit) (*Written, error) {
	if err := output.CheckApartFrom(f.info); err != nil {
		return nil, err
	}
	dst := output.Start(f.info.Mode().Perm())
	defer output.Discard()
	size, _, err := change(dst, false)
	if why := reason.Of(err); why == reason.HasTable || why == reason.NoTable {
		copier := splice.NewWriter(dst)
		copier.Copy(0, f.file, 0, uint64(f.info.Size()))
		if copier.Err() != nil {
			return nil, copier.Err()
		}
		return nil, cmp.Or(output.Finish(), err)
	}
	if err != nil {
		return nil, err
	}
	if err := output.Finish(); err != nil {
		return nil, err
	}
	return &Written{Size: size}, nil
}
