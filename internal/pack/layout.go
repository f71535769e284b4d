package pack

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/sframegen/sframegen/internal/budget"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/sys/replace"
	"github.com/sframegen/sframegen/internal/sys/splice"
	"github.com/sframegen/sframegen/internal/sys/tree"
)

// Layout is an image whose files are in a directory. It is changed in three steps, and is a
// whole image after each: the new blobs are added, the roots are replaced, and the old blobs go.
type Layout struct {
	*Package
	Size int64 // of the files that belong to it

	image *image
	dir   string
	files map[string]replace.Original
}

// OpenLayout opens an OCI layout. Up to jobs of its layers are worked on at once.
func OpenLayout(dir string, jobs int) (*Layout, error) {
	l := &Layout{Package: newPackage(0, jobs), dir: dir, files: map[string]replace.Original{}}
	var err error
	l.image, err = l.openImage(l.open)
	if err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

func (l *Layout) open(name string) (*io.SectionReader, string, error) {
	path := filepath.Join(l.dir, filepath.FromSlash(name))
	file, info, err := tree.OpenRegular(path)
	if err != nil {
		return nil, "", fmt.Errorf("%s: %w", name, err)
	}
	l.spools = append(l.spools, file)
	if resolved, _ := tree.Resolve(path); resolved != path {
		l.Sealed = reason.Refuse(reason.Unsupported, "a symbolic link leads to %s, which other images may share: copy the image with skopeo first", name)
	}
	l.files[name] = replace.Original{File: file, Info: info}
	l.Size += info.Size()
	l.mayUnpack += int64(budget.UnpackedBytes.For(info.Size()) - budget.UnpackedBytes.For(0))
	return io.NewSectionReader(file, 0, info.Size()), name, nil
}

// Commit changes the layout in place, and returns its new size.
func (l *Layout) Commit(dryRun, noSync bool) (size int64, err error) {
	err = l.image.rewrite()
	if err != nil {
		return 0, err
	}
	changed, rename := l.image.changedBlobs()
	blobs := slices.DeleteFunc(slices.Clone(changed), func(b *blob) bool { return slices.Contains(l.image.roots, b) })
	size = l.Size
	for _, b := range changed {
		size += b.changed.Size() - b.content.Size()
	}
	var added []string
	for i := 0; i < len(blobs) && err == nil && !dryRun; i++ {
		added, err = l.addBlob(added, blobs[i], filepath.Join(l.dir, rename.Replace(blobs[i].name)), !noSync)
	}
	for _, root := range l.image.roots {
		if err != nil || root.changed == nil {
			continue
		}
		_, err = l.files[root.name].Rewrite(&replace.Target{DryRun: dryRun, NoSync: noSync}, func(dst replace.Content, _ bool) (int64, bool, error) {
			return root.changed.Size(), true, splice.CopyAll(dst, root.changed, root.changed.Size())
		})
		if err == nil {
			added = nil // they are in use now
		}
	}
	if err != nil {
		return 0, errors.Join(err, removeAll(added))
	}
	if dryRun {
		return size, nil
	}
	return size, l.removeReplaced(blobs, rename.Replace)
}

// addBlob appends the path to added, unless a file was there before.
func (l *Layout) addBlob(added []string, b *blob, path string, isDurable bool) ([]string, error) {
	old := l.files[b.name]
	_, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		added = append(added, path)
	}
	next := replace.NewLike(old.File, path)
	defer next.Discard()
	err = splice.CopyAll(next, b.changed, b.changed.Size())
	if err != nil {
		return added, err
	}
	return added, next.PublishLike(old.Info, path, isDurable)
}

// removeReplaced keeps an old blob that is also the new content of another, as when an image is there with and without tables.
func (l *Layout) removeReplaced(blobs []*blob, rename func(string) string) error {
	var paths []string
	for _, b := range blobs {
		if !slices.ContainsFunc(blobs, func(other *blob) bool { return rename(other.name) == b.name }) {
			paths = append(paths, filepath.Join(l.dir, b.name))
		}
	}
	return removeAll(paths)
}

func removeAll(paths []string) (err error) {
	for _, path := range paths {
		failure := os.Remove(path)
		if !errors.Is(failure, fs.ErrNotExist) {
			err = cmp.Or(err, failure)
		}
	}
	return err
}
