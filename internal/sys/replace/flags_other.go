//go:build !linux

package replace

import "os"

func copyFlags(_, _ *os.File) error { return nil }

func hasVerity(*os.File) bool { return false }

func checkDirectory(dir string) error {
	if _, err := os.Stat(dir); err != nil {
		return failure("creating a file in "+dir, err)
	}
	return nil
}

func checkReplaceable(string) error { return nil }
