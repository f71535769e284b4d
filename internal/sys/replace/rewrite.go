package replace

import (
	"cmp"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/sys/splice"
	"github.com/sframegen/sframegen/internal/sys/tree"
)

// A changed file is always made as a whole new one, which is checked before anyone can
// see it. This file decides where that goes.

// Original is an open file, with its state before it was read.
type Original struct {
	File *os.File
	Info fs.FileInfo
}

// Target says where a changed file goes. The public binfile.Target explains the fields.
type Target struct {
	Path           string
	Writer         io.Writer
	Links          []string
	DryRun, NoSync bool
}

// Written describes the new file.
type Written struct {
	Size       int64
	StaleLinks int
}

// Edit writes the new file to dst, which is nil in a dry run, and reports whether it differs.
type Edit func(dst Content, inPlace bool) (size int64, changed bool, err error)

// Rewrite makes the new file, and puts it where the target says.
func (f Original) Rewrite(to *Target, change Edit) (*Written, error) {
	path, pathErr := tree.Resolve(f.File.Name())
	if to.Path == "" && to.Writer == nil {
		if pathErr != nil {
			return nil, tree.WithoutPath(pathErr)
		}
		return f.replace(path, to, change)
	}
	output, err := NewOutput(to.Path, to.Writer, to.DryRun)
	if err != nil {
		return nil, err
	}
	if pathErr == nil && output.Is(path) {
		return f.replace(path, to, change)
	}
	return f.writeCopy(output, change)
}

func (f Original) replace(path string, to *Target, change Edit) (*Written, error) {
	paths, err := distinctNames(path, to.Links)
	if err != nil {
		return nil, err
	}
	next := NewLike(f.File, path)
	defer next.Discard()
	var dst Content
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
	if err := Sealed(f.File, paths); err != nil {
		return nil, err
	}
	if to.DryRun {
		err = next.Rehearse(f.Info, paths)
	} else {
		err = next.Replace(f.Info, paths, !to.NoSync)
	}
	if err != nil {
		return nil, err
	}
	return &Written{Size: size, StaleLinks: max(tree.Links(f.Info)-len(paths), 0)}, nil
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

func (f Original) writeCopy(output *Output, change Edit) (*Written, error) {
	if err := output.CheckApartFrom(f.Info); err != nil {
		return nil, err
	}
	dst := output.Start(f.Info.Mode().Perm())
	defer output.Discard()
	size, _, err := change(dst, false)
	if why := reason.Of(err); why == reason.HasTable || why == reason.NoTable {
		copyErr := splice.CopyAll(dst, f.File, f.Info.Size())
		if copyErr != nil {
			return nil, copyErr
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
