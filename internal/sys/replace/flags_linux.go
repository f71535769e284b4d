package replace

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// The flags that chattr shows.
const (
	flagImmutable  = 0x10
	flagAppendOnly = 0x20
	flagVerity     = 0x100000
	// keptFlags are those that a user sets on a file: s, u, c, S, d, A, m, j, t, C and x.
	keptFlags = 0x1 | 0x2 | 0x4 | 0x8 | 0x40 | 0x80 | 0x400 | 0x4000 | 0x8000 | 0x800000 | 0x2000000
)

// flagsOf returns 0 on a file system without flags.
func flagsOf(f *os.File) uint32 {
	flags, err := unix.IoctlGetUint32(int(f.Fd()), unix.FS_IOC_GETFLAGS)
	if err != nil {
		return 0
	}
	return flags
}

// copyFlags also clears the flags that the new file has inherited from its directory.
func copyFlags(to, from *os.File) error {
	have := flagsOf(to)
	want := have&^keptFlags | flagsOf(from)&keptFlags
	if want == have {
		return nil
	}
	return unix.IoctlSetPointerInt(int(to.Fd()), unix.FS_IOC_SETFLAGS, int(want))
}

func hasVerity(f *os.File) bool { return flagsOf(f)&flagVerity != 0 }

func status(path string) (s unix.Statx_t, err error) {
	err = unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_UID|unix.STATX_MODE, &s)
	return s, err
}

// protection names the flag that forbids renaming over a file or within a directory.
func protection(s *unix.Statx_t) string {
	switch {
	case s.Attributes&flagImmutable != 0:
		return "immutable (chattr +i)"
	case s.Attributes&flagAppendOnly != 0:
		return "append-only (chattr +a)"
	}
	return ""
}

// checkDirectory returns an error if files cannot be made and renamed in dir.
func checkDirectory(dir string) error {
	s, _ := status(dir) // access reports any lasting error
	if flag := protection(&s); flag != "" {
		return fmt.Errorf("the directory %s is %s", dir, flag)
	}
	if err := unix.Faccessat(unix.AT_FDCWD, dir, unix.W_OK|unix.X_OK, unix.AT_EACCESS); err != nil {
		return failure("creating a file in "+dir, err)
	}
	return nil
}

// checkReplaceable returns an error if a file at path cannot be renamed over.
func checkReplaceable(path string) error {
	file, err := status(path)
	if err != nil {
		return nil //nolint:nilerr // there is no such file, or the rename will tell
	}
	if flag := protection(&file); flag != "" {
		return errors.New("the file is " + flag)
	}
	if file.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 {
		return errors.New("the file is a mount point")
	}
	dir, _ := status(filepath.Dir(path))
	user := uint32(os.Geteuid())
	if dir.Mode&unix.S_ISVTX != 0 && user != 0 && user != file.Uid && user != dir.Uid {
		return errors.New("the file is another user's, in a sticky directory")
	}
	return nil
}
