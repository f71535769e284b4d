package replace

import (
	"io/fs"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// openTmpfile returns a file without a name, or nil if it could not be given one later.
func openTmpfile(dir string, perm fs.FileMode) *os.File {
	f, err := os.OpenFile(dir, os.O_RDWR|unix.O_TMPFILE, perm)
	if err != nil {
		return nil
	}
	if _, err := os.Stat(descriptorPath(f)); err != nil { // a chroot without /proc
		_ = f.Close()
		return nil
	}
	return f
}

func descriptorPath(f *os.File) string { return "/proc/self/fd/" + strconv.Itoa(int(f.Fd())) }

func link(from, to string) error {
	return unix.Linkat(unix.AT_FDCWD, from, unix.AT_FDCWD, to, unix.AT_SYMLINK_FOLLOW)
}
