package replace

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/sframegen/sframegen/internal/sys/filelock"
	"github.com/sframegen/sframegen/internal/sys/tree"
)

// A file with several hard links cannot be replaced in one step: each name is
// renamed over in turn. Both the old and the new file are locked meanwhile, so
// that a second converter never acts on half of the names. If a rename fails,
// the names that were done go back to the old file.

// ErrChanged is the error for a file that is no longer what was read.
var ErrChanged = errors.New("something else changed it meanwhile")

// Replace puts the file in the place of paths, the hard links of the old file,
// whose state before it was read is info. It keeps the owner, mode, modification
// time, flags and extended attributes. With durable set the change survives a power cut.
func (f *File) Replace(info fs.FileInfo, paths []string, durable bool) error {
	if err := cmp.Or(checkTargets(paths), f.open()); err != nil {
		return err
	}
	if err := f.takeAttributes(info); err != nil {
		return err
	}
	if durable {
		if err := step("syncing the new file", func() error { return syncFile(f.file) }); err != nil {
			return err
		}
	}
	if err := f.swap(info, paths); err != nil {
		return err
	}
	if durable {
		return syncDirectories(paths)
	}
	return nil
}

// PublishLike gives the file the attributes of the old one, whose state is info, and the name path. The old one stays.
func (f *File) PublishLike(info fs.FileInfo, path string, durable bool) error {
	err := cmp.Or(f.open(), f.takeAttributes(info))
	if err == nil && durable {
		err = step("syncing the new file", func() error { return syncFile(f.file) })
	}
	if err == nil {
		err = f.Publish(path)
	}
	if err == nil && durable {
		err = syncDirectories([]string{path})
	}
	return err
}

// Rehearse returns the error that Replace would meet, as far as that can be
// known without changing anything. It tries the attributes on an empty file
// without a name, where the system has those.
func (f *File) Rehearse(info fs.FileInfo, paths []string) error {
	if err := checkTargets(paths); err != nil {
		return err
	}
	f.file = openUnnamed(f.dir, f.perm)
	if f.file == nil {
		return nil
	}
	if err := step("keeping the file's flags", func() error { return copyFlags(f.file, f.old) }); err != nil {
		return err
	}
	return f.takeAttributes(info)
}

// checkTargets returns an error if no file could be renamed to one of the paths.
func checkTargets(paths []string) error {
	for _, dir := range directoriesOf(paths) {
		if err := checkDirectory(dir); err != nil {
			return err
		}
	}
	for _, path := range paths {
		if err := checkReplaceable(path); err != nil {
			return err
		}
	}
	return nil
}

func directoriesOf(paths []string) []string {
	dirs := make([]string, len(paths))
	for i, path := range paths {
		dirs[i] = filepath.Dir(path)
	}
	slices.Sort(dirs)
	return slices.Compact(dirs)
}

func (f *File) takeAttributes(info fs.FileInfo) error {
	// Changing the owner clears capabilities and setuid bits, so it goes first.
	for _, s := range []struct {
		doing string
		do    func() error
	}{
		{"keeping the owner", func() error { return copyOwner(f.file, info) }},
		{"keeping the extended attributes", func() error { return copyAttributes(f.file, f.old) }},
		{"keeping the mode", func() error { return copyMode(f.file, info) }},
		{"keeping the modification time", func() error { return os.Chtimes(f.path(), time.Time{}, info.ModTime()) }},
	} {
		if err := step(s.doing, s.do); err != nil {
			return err
		}
	}
	return nil
}

func copyMode(f *os.File, info fs.FileInfo) error {
	if err := f.Chmod(info.Mode()); err != nil {
		return err
	}
	now, err := f.Stat()
	if err == nil && now.Mode() != info.Mode() { // chmod drops setgid silently
		err = fmt.Errorf("it became %s, not %s", now.Mode(), info.Mode())
	}
	return err
}

// swap moves all the names from the old file to the new one.
func (f *File) swap(info fs.FileInfo, paths []string) error {
	defer filelock.Hold(f.old)()
	if err := step("checking the old file", func() error { return checkUnchanged(info, paths) }); err != nil {
		return err
	}
	names.Lock()
	defer names.Unlock()
	if err := f.giveName(); err != nil {
		return err
	}
	if len(paths) > 1 {
		defer filelock.HoldPath(f.name)()
	}
	if err := f.closeWriter(); err != nil {
		return err
	}
	if err := f.takePlace(paths[0]); err != nil {
		return err
	}
	for i := 1; i < len(paths); i++ {
		err := relink(paths[0], paths[i])
		if err == nil {
			continue
		}
		for _, done := range paths[:i] {
			if undoErr := relink(paths[i], done); undoErr != nil {
				return fmt.Errorf("%w; %s has the new content and is no longer linked to %s", err, done, paths[i])
			}
		}
		return err
	}
	return nil
}

// relink makes path another name of the file at from. One temporary name exists
// at a time, so a kill leaves no more than that.
func relink(from, path string) error {
	name := temporaryName(filepath.Dir(path))
	if err := step("linking the new file", func() error { return link(from, name) }); err != nil {
		return err
	}
	err := step("renaming the new file", func() error { return os.Rename(name, path) })
	if err != nil {
		_ = os.Remove(name) // the rename's error is the one to report
	}
	return err
}

func checkUnchanged(info fs.FileInfo, paths []string) error {
	for _, path := range paths {
		now, err := os.Lstat(path)
		if err != nil {
			return err
		}
		if !os.SameFile(now, info) || now.Size() != info.Size() || !now.ModTime().Equal(info.ModTime()) || tree.Links(now) != tree.Links(info) {
			return ErrChanged
		}
	}
	return nil
}

func syncDirectories(paths []string) error {
	for _, path := range directoriesOf(paths) {
		err := step("the file is replaced, but a crash may undo that: syncing "+path, func() error { return syncDirectory(path) })
		if err != nil {
			return err
		}
	}
	return nil
}

func syncDirectory(path string) error {
	dir, err := os.Open(path)
	if err == nil {
		defer dir.Close()
		err = syncFile(dir)
	}
	// Some systems cannot sync a directory at all, or one that may not be read.
	if errors.Is(err, syscall.EINVAL) || errors.Is(err, errors.ErrUnsupported) || errors.Is(err, fs.ErrPermission) {
		return nil
	}
	return err
}
