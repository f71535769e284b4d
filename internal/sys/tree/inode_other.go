//go:build !unix

package tree

import "io/fs"

const nonBlocking = 0

type inode string

func inodeOf(resolved string, _ fs.FileInfo) inode { return inode(resolved) }

// Links returns how many names a file has.
func Links(fs.FileInfo) int { return 1 }
