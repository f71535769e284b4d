//go:build !linux

package replace

import (
	"io/fs"
	"os"
)

func openTmpfile(string, fs.FileMode) *os.File { return nil }

func descriptorPath(f *os.File) string { return f.Name() }

func link(from, to string) error { return os.Link(from, to) }
