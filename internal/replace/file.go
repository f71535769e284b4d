// Package replace puts a new file in the place of an old one, wholly or not at all.
//
// Where the system allows, the new file has no name until it is complete, so
// that not even a kill leaves anything behind.
package replace

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"
)

// names holds the temporary names that exist. Its lock is held from naming a
// file to renaming it, so that Abort never splits a set of hard links.
var names = struct {
	sync.Mutex
	live map[string]bool
}{live: map[string]bool{}}

// Tests replace these, to fail at each step and to do without unnamed files.
var (
	beforeStep  = func(string) error { return nil }
	openUnnamed = openTmpfile
)

// Abort removes all temporary files, and blocks any further change to a
// directory. It is for a process that is about to exit.
func Abort() {
	names.Lock()
	for name := range names.live {
		_ = os.Remove(name) // nothing more can be done
	}
}

// File is the new content. It is created at the first write.
type File struct {
	dir  string
	perm fs.FileMode
	file *os.File
	name string // "" if it has none
	err  error
}

// New returns a file that can take the place of path. The umask applies to perm.
func New(path string, perm fs.FileMode) *File { return &File{dir: filepath.Dir(path), perm: perm} }

func temporaryName(dir string) string { return filepath.Join(dir, ".sframegen-"+rand.Text()) }

func (f *File) open() error {
	if f.file != nil || f.err != nil {
		return f.err
	}
	if f.file = openUnnamed(f.dir, f.perm); f.file != nil {
		return nil
	}
	names.Lock()
	defer names.Unlock()
	name := temporaryName(f.dir)
	if f.file, f.err = os.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL, f.perm); f.err != nil {
		f.err = failure("creating a file in "+f.dir, f.err)
		return f.err
	}
	f.name, names.live[name] = name, true
	return nil
}

// failure leaves out the temporary name, which means nothing to the user.
func failure(doing string, err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = errno
	}
	return fmt.Errorf("%s: %w", doing, err)
}

func step(doing string, do func() error) error {
	err := beforeStep(doing)
	if err == nil {
		err = do()
	}
	if err != nil {
		return failure(doing, err)
	}
	return nil
}

// WriteAt implements io.WriterAt.
func (f *File) WriteAt(b []byte, off int64) (n int, err error) {
	if err := f.open(); err != nil {
		return 0, err
	}
	err = step("writing the new file", func() (err error) {
		n, err = f.file.WriteAt(b, off)
		return err
	})
	return n, err
}

// ReadAt implements io.ReaderAt.
func (f *File) ReadAt(b []byte, off int64) (int, error) {
	if err := f.open(); err != nil {
		return 0, err
	}
	return f.file.ReadAt(b, off)
}

// SyscallConn lets the kernel copy into the file.
func (f *File) SyscallConn() (syscall.RawConn, error) {
	if err := f.open(); err != nil {
		return nil, err
	}
	return f.file.SyscallConn()
}

// Discard removes whatever is left of the file. It is safe after Publish or Replace.
func (f *File) Discard() {
	if f.file != nil {
		_ = f.file.Close() // its content is either synced or unwanted
	}
	if f.name != "" {
		names.Lock()
		defer names.Unlock()
		_ = os.Remove(f.name)
		delete(names.live, f.name)
	}
}

// Publish gives the file the name path, in place of any file there.
func (f *File) Publish(path string) error {
	if err := f.open(); err != nil {
		return err
	}
	return f.rename([]string{path})
}

// Replace puts the file in the place of paths, the hard links of old, whose
// state before it was read is info. It keeps the owner, mode, modification time
// and extended attributes. With durable set the change survives a power cut.
func (f *File) Replace(old *os.File, info fs.FileInfo, paths []string, durable bool) error {
	// Changing the owner clears capabilities and setuid bits, so it goes first.
	steps := []struct {
		doing string
		do    func() error
	}{
		{"keeping the owner", func() error { return copyOwner(f.file, info) }},
		{"keeping the extended attributes", func() error { return copyAttributes(f.file, old) }},
		{"keeping the mode", func() error { return copyMode(f.file, info) }},
		{"keeping the modification time", func() error { return os.Chtimes(f.path(), time.Time{}, info.ModTime()) }},
		{"syncing the new file", func() error { return syncIf(durable, f.file) }},
		{"checking the old file", func() error { return checkUnchanged(info, paths) }},
	}
	if err := f.open(); err != nil {
		return err
	}
	for _, s := range steps {
		if err := step(s.doing, s.do); err != nil {
			return err
		}
	}
	if err := f.rename(paths); err != nil || !durable {
		return err
	}
	for _, path := range paths {
		// Either file is whole by now, and some file systems cannot sync a directory.
		if dir, err := os.Open(filepath.Dir(path)); err == nil {
			_, _ = dir.Sync(), dir.Close()
		}
	}
	return nil
}

func (f *File) path() string { return cmp.Or(f.name, descriptorPath(f.file)) }

func syncIf(durable bool, f *os.File) error {
	if durable {
		return f.Sync()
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

func checkUnchanged(info fs.FileInfo, paths []string) error {
	for _, path := range paths {
		now, err := os.Lstat(path)
		if err != nil {
			return err
		}
		if !os.SameFile(now, info) || now.Size() != info.Size() || !now.ModTime().Equal(info.ModTime()) {
			return errors.New("something else changed it meanwhile")
		}
	}
	return nil
}

// rename makes all links before it renames any, so that what can fail comes first.
func (f *File) rename(paths []string) error {
	names.Lock()
	defer names.Unlock()
	links := make([]string, len(paths))
	defer func() {
		for _, name := range links {
			if name != "" {
				_ = os.Remove(name)
			}
		}
	}()
	for i, path := range paths {
		if links[i] = f.name; i > 0 || f.name == "" {
			links[i] = temporaryName(filepath.Dir(path))
			if err := step("linking the new file", func() error { return link(f.path(), links[i]) }); err != nil {
				return err
			}
		}
	}
	// A network file system may report a failed write only now.
	if err := step("closing the new file", f.file.Close); err != nil {
		return err
	}
	for i, path := range paths {
		if err := step("renaming the new file", func() error { return os.Rename(links[i], path) }); err != nil {
			return err
		}
		links[i] = ""
	}
	return nil
}
