// Package tree turns command-line paths into the files to work on.
package tree

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sframegen/sframegen/internal/sys/filelock"
)

// File is one inode.
type File struct {
	Path    string   // the first name met, as the user would write it
	Real    []string // its distinct directory entries among the paths, without symlinks
	Named   bool     // on the command line, not only found in a directory
	IsPipe  bool     // it can be read once, and has no Real
	IsImage bool     // it is a directory that holds an OCI layout, and is not walked
	Size    int64
	Err     error // it could not be looked at; all else but Path is unset

	info fs.FileInfo     // of the first name
	all  map[string]bool // the names of all files that were collected with it
}

// Options adjust Collect.
type Options struct {
	Recursive bool
	// Exclude holds globs for names in directories. One with a slash is matched
	// against the path, from the directory given or in full; others against the name.
	Exclude []string
}

// TemporaryPrefix starts the name of a file that a converter is still writing, or was killed over.
const TemporaryPrefix = ".sframegen-"

// ErrNotRegular is the error for a device, a socket or a pipe.
var ErrNotRegular = errors.New("not a regular file")

var errDirectory = errors.New("is a directory (use -r to go into it)")

type collector struct {
	Options
	files   []*File
	byInode map[inode]*File
	seen    map[string]bool
}

// Collect returns each inode once, in the order of the paths and by name within
// a directory. It follows a symlink that is named, and none that it finds.
func Collect(paths []string, o Options) ([]*File, error) {
	for _, glob := range o.Exclude {
		if _, err := path.Match(glob, ""); err != nil {
			return nil, errors.New("invalid glob " + glob)
		}
	}
	const maxAttempts = 20
	files := collect(paths, o)
	for attempt := 1; attempt < maxAttempts && slices.ContainsFunc(files, (*File).wasMoving); attempt++ {
		files = collect(paths, o)
	}
	return files, nil
}

// wasMoving reports whether another converter was replacing the file while its
// names were collected. They would then have been taken for two files.
func (f *File) wasMoving() bool {
	if f.Err != nil || f.IsPipe || f.IsImage || Links(f.info) == len(f.Real) {
		return false
	}
	defer filelock.HoldPath(f.Real[0])()
	now, err := os.Lstat(f.Real[0])
	return err != nil || !os.SameFile(now, f.info) || Links(now) != Links(f.info)
}

// Open opens the file, and returns its names as they are now. Those differ from
// Real only if something has replaced or linked it since it was collected.
func (f *File) Open() (file *os.File, info fs.FileInfo, names []string, err error) {
	if f.Err != nil {
		return nil, nil, nil, f.Err
	}
	if f.IsPipe {
		file, info, err = OpenInput(f.Path)
		return file, info, nil, err
	}
	file, info, err = OpenRegular(f.Real[0])
	if err != nil || os.SameFile(info, f.info) && Links(info) == Links(f.info) {
		return file, info, f.Real, err
	}
	defer filelock.Hold(file)()
	info, err = file.Stat()
	if err != nil {
		return nil, nil, nil, errors.Join(WithoutPath(err), file.Close())
	}
	isOtherFile := func(name string) bool {
		other, err := os.Lstat(name)
		return name != f.Real[0] && (err != nil || !os.SameFile(other, info))
	}
	names = slices.DeleteFunc(slices.Clone(f.Real), isOtherFile)
	if len(names) < Links(info) {
		names = slices.DeleteFunc(slices.Sorted(maps.Keys(f.all)), isOtherFile)
	}
	return file, info, names, nil
}

func collect(paths []string, o Options) []*File {
	c := collector{Options: o, byInode: map[inode]*File{}, seen: map[string]bool{}}
	for _, name := range paths {
		if IsPipe(name) {
			c.files = append(c.files, &File{Path: name, Named: true, IsPipe: true})
			continue
		}
		resolved, err := Resolve(name)
		var info fs.FileInfo
		if err == nil {
			info, err = os.Lstat(resolved)
		}
		switch {
		case err != nil:
			c.fail(name, err)
		case info.IsDir() && isImage(resolved):
			c.add(name, resolved, info).Named = true
		case info.IsDir() && o.Recursive:
			c.walk(name, resolved, "")
		case info.IsDir():
			c.fail(name, errDirectory)
		case !info.Mode().IsRegular():
			c.fail(name, ErrNotRegular)
		default:
			c.add(name, resolved, info).Named = true
		}
	}
	return c.files
}

// Resolve returns a path in the form of File.Real.
func Resolve(name string) (string, error) {
	resolved, err := filepath.EvalSymlinks(name)
	if err != nil {
		return "", err
	}
	return filepath.Abs(resolved)
}

func (c *collector) fail(name string, err error) {
	c.files = append(c.files, &File{Path: name, Err: WithoutPath(err)})
}

func (c *collector) add(name, resolved string, info fs.FileInfo) *File {
	id := inodeOf(resolved, info)
	f := c.byInode[id]
	if f == nil {
		f = &File{Path: name, IsImage: info.IsDir(), Size: info.Size(), info: info, all: c.seen}
		c.byInode[id] = f
		c.files = append(c.files, f)
	}
	if !c.seen[resolved] {
		c.seen[resolved] = true
		f.Real = append(f.Real, resolved)
	}
	return f
}

func isImage(dir string) bool {
	for _, name := range []string{"oci-layout", "index.json"} {
		_, err := os.Lstat(filepath.Join(dir, name))
		if err != nil {
			return false
		}
	}
	return true
}

func (c *collector) addEntry(name, dir string, entry fs.DirEntry) {
	info, err := entry.Info()
	if err != nil {
		c.fail(name, err)
		return
	}
	c.add(name, filepath.Join(dir, entry.Name()), info)
}

func (c *collector) walk(dir, resolved, relative string) {
	entries, err := os.ReadDir(resolved)
	if err != nil {
		c.fail(dir, err)
	}
	for _, entry := range entries {
		// Not filepath.Join: cleaning would misread ".." behind a symlink.
		name := strings.TrimSuffix(dir, string(filepath.Separator)) + string(filepath.Separator) + entry.Name()
		inner := path.Join(relative, entry.Name())
		switch {
		case c.excluded(filepath.ToSlash(name), inner), strings.HasPrefix(entry.Name(), TemporaryPrefix):
		case entry.IsDir() && isImage(filepath.Join(resolved, entry.Name())):
			c.addEntry(name, resolved, entry)
		case entry.IsDir():
			c.walk(name, filepath.Join(resolved, entry.Name()), inner)
		case entry.Type().IsRegular():
			c.addEntry(name, resolved, entry)
		}
	}
}

func (c *collector) excluded(full, relative string) bool {
	for _, glob := range c.Exclude {
		glob = strings.TrimSuffix(glob, "/")
		for _, candidate := range []string{path.Base(relative), relative, "/" + relative, "./" + relative, full} {
			if matched, _ := path.Match(glob, candidate); matched {
				return true
			}
		}
	}
	return false
}
