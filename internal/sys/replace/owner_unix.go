//go:build unix

package replace

import (
	"io/fs"
	"os"
	"syscall"
)

func copyOwner(f *os.File, info fs.FileInfo) error {
	now, err := f.Stat()
	if err != nil {
		return err
	}
	want := info.Sys().(*syscall.Stat_t)
	have := now.Sys().(*syscall.Stat_t)
	if want.Uid == have.Uid && want.Gid == have.Gid {
		return nil
	}
	return f.Chown(int(want.Uid), int(want.Gid))
}
