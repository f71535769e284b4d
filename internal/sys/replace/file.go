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
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/sframegen/sframegen/internal/sys/tree"
)

// names holds the temporary names that exist. Its lock is held from naming a
// file to renaming it, so that Abort never splits a set of hard links.
var names = struct {
	sync.Mutex
	live map[string]bool
}{live: map[string]bool{}}

// Tests replace these, to fail at each step, to do without unnamed files and to see what is synced.
var (
	beforeStep  = func(string) error { return nil }
	openUnnamed = openTmpfile
	syncFile    = (*os.File).Sync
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
	old  *os.File // whose flags it takes; may be nil
	perm fs.FileMode
	file *os.File
	name string // "" if it has none
	err  error
}

// New returns a file that can take the place of path. The umask applies to perm.
func New(path string, perm fs.FileMode) *File { return &File{dir: filepath.Dir(path), perm: perm} }

// NewLike returns a file that can take the place of old, whose name is path.
func NewLike(old *os.File, path string) *File {
	return &File{dir: filepath.Dir(path), perm: 0o600, old: old}
}

func temporaryName(dir string) string { return filepath.Join(dir, tree.TemporaryPrefix+rand.Text()) }

func (f *File) open() error {
	if f.file != nil || f.err != nil {
		return f.err
	}
	f.err = f.create()
	// Some flags, such as "no copy on write", can be set only on an empty file.
	if f.err == nil && f.old != nil {
		f.err = step("keeping the file's flags", func() error { return copyFlags(f.file, f.old) })
	}
	return f.err
}

func (f *File) create() error {
	f.file = openUnnamed(f.dir, f.perm)
	if f.file != nil {
		return nil
	}
	// In an append-only directory, a name could never be taken back.
	if err := checkDirectory(f.dir); err != nil {
		return err
	}
	names.Lock()
	defer names.Unlock()
	name := temporaryName(f.dir)
	file, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL, f.perm)
	if err != nil {
		return failure("creating a file in "+f.dir, err)
	}
	f.file = file
	f.name = name
	names.live[name] = true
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
	if f.file == nil {
		return 0, cmp.Or(f.err, io.EOF)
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

func (f *File) path() string { return cmp.Or(f.name, descriptorPath(f.file)) }

// Publish gives the file the name path, in place of any file there.
func (f *File) Publish(path string) error {
	if err := cmp.Or(checkTargets([]string{path}), f.open()); err != nil {
		return err
	}
	names.Lock()
	defer names.Unlock()
	if err := f.giveName(); err != nil {
		return err
	}
	if err := f.closeWriter(); err != nil {
		return err
	}
	return f.takePlace(path)
}

// giveName gives an unnamed file a temporary name. The caller holds the names' lock.
func (f *File) giveName() error {
	if f.name != "" {
		return nil
	}
	name := temporaryName(f.dir)
	if err := step("linking the new file", func() error { return link(f.path(), name) }); err != nil {
		return err
	}
	f.name = name
	names.live[name] = true
	return nil
}

// closeWriter comes before any rename. A network file system may report a failed
// write only now, and a program cannot be started while it is open for writing.
func (f *File) closeWriter() error { return step("closing the new file", f.file.Close) }

// takePlace renames the file to path. The caller holds the names' lock.
func (f *File) takePlace(path string) error {
	if err := step("renaming the new file", func() error { return os.Rename(f.name, path) }); err != nil {
		return err
	}
	delete(names.live, f.name)
	f.name = ""
	return nil
}
