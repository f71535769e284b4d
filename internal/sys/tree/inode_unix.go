//go:build unix

package tree

import (
	"io/fs"
	"syscall"
)

const nonBlocking = syscall.O_NONBLOCK

type inode struct{ device, number uint64 }

func inodeOf(_ string, info fs.FileInfo) inode {
	s := info.Sys().(*syscall.Stat_t)
	return inode{uint64(s.Dev), s.Ino} //nolint:unconvert // Dev differs by host
}

// Links returns how many names a file has.
func Links(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Nlink) }
