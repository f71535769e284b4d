//go:build !unix || aix || solaris

package filelock

import "os"

const nonBlocking = 0

func isHeldElsewhere(*os.File) bool { return false }

func unlock(*os.File) {}
