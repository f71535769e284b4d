package main

import (
	"bytes"
	"io"
	"strings"

	"github.com/sframegen/sframegen/internal/sys/tree"
)

// readFileList returns the names in a file, or on standard input for "-". They end in NULs
// if there is any, and else in line ends. Empty ones are left out.
func readFileList(a *app, path string) (names []string, err error) {
	from, err := a.openOrStdin(path)
	if err != nil {
		return nil, err
	}
	defer from.Close()
	list, err := io.ReadAll(from)
	if err != nil {
		return nil, tree.WithoutPath(err)
	}
	if bytes.IndexByte(list, 0) >= 0 {
		return strings.FieldsFunc(string(list), func(r rune) bool { return r == 0 }), nil
	}
	const byteOrderMark = "\ufeff"
	for line := range strings.Lines(strings.TrimPrefix(string(list), byteOrderMark)) {
		name := strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r")
		if name != "" {
			names = append(names, name)
		}
	}
	return names, nil
}
