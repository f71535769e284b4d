package tree

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
)

// Output is where a path that is to be written leads.
type Output struct {
	Path string // without symlinks; it need not exist
	// IsDescriptor is set for a path such as /dev/stdout, which stands for an open
	// file and not for the name that this file may have.
	IsDescriptor bool
	Descriptor   int // its number, or -1 if it is another process's
}

var descriptorPath = regexp.MustCompile(`^/(?:dev|proc/(\d+)(?:/task/\d+)?)/fd/(\d+)$`)

// ResolveOutput follows symlinks as the shell's > does, so also a dangling one.
func ResolveOutput(name string) (Output, error) {
	const maxLinks = 40
	for range maxLinks {
		// Split, unlike Dir, does not clean, which would misread ".." behind a symlink.
		dir, base := filepath.Split(name)
		dir, err := Resolve(dir + ".")
		if err != nil {
			return Output{}, WithoutPath(err)
		}
		name = filepath.Join(dir, base)
		if match := descriptorPath.FindStringSubmatch(name); match != nil {
			return descriptorOutput(name, match[1], match[2]), nil
		}
		info, err := os.Lstat(name)
		if errors.Is(err, fs.ErrNotExist) || err == nil && info.Mode()&fs.ModeSymlink == 0 {
			return Output{Path: name}, nil
		}
		name, err = os.Readlink(name)
		if err != nil {
			return Output{}, WithoutPath(err)
		}
		if !filepath.IsAbs(name) {
			name = dir + string(filepath.Separator) + name
		}
	}
	return Output{}, errors.New("too many levels of symbolic links")
}

func descriptorOutput(path, process, number string) Output {
	descriptor, err := strconv.Atoi(number)
	self, _ := os.Readlink("/proc/self")
	if err != nil || process != "" && process != self {
		descriptor = -1
	}
	return Output{Path: path, IsDescriptor: true, Descriptor: descriptor}
}
