package replace

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pkg/xattr"

	"github.com/sframegen/sframegen/internal/testing/fixture"
)

// attempt replaces a file with two names, and returns the directory's content.
func attempt(t *testing.T, meanwhile func(path string)) (map[string]string, fs.FileInfo, error) {
	t.Helper()
	dir := t.TempDir()
	paths := []string{filepath.Join(dir, "a"), filepath.Join(dir, "b")}
	fixture.Must(0, errors.Join(os.WriteFile(paths[0], []byte("old"), 0o600), os.Link(paths[0], paths[1]),
		os.Chmod(paths[0], 0o511|fs.ModeSetuid), os.Chtimes(paths[0], time.Time{}, time.Unix(1e9, 0))))
	old := fixture.Must(os.Open(paths[0]))
	defer old.Close()
	info, next := fixture.Must(old.Stat()), NewLike(old, paths[0])
	meanwhile(paths[0])
	_, err := next.WriteAt([]byte("new"), 0)
	if err == nil {
		err = next.Replace(info, paths, true)
	}
	next.Discard()
	content := map[string]string{}
	for _, entry := range fixture.Must(os.ReadDir(dir)) {
		content[entry.Name()] = string(fixture.Must(os.ReadFile(filepath.Join(dir, entry.Name()))))
	}
	if !os.SameFile(fixture.Must(os.Stat(paths[0])), fixture.Must(os.Stat(paths[1]))) {
		t.Error("the hard link is broken")
	}
	return content, fixture.Must(os.Stat(paths[0])), err
}

func TestFailureAtEveryStep(t *testing.T) {
	defer func() { beforeStep, openUnnamed = func(string) error { return nil }, openTmpfile }()
	for _, openUnnamed = range []func(string, fs.FileMode) *os.File{openTmpfile, func(string, fs.FileMode) *os.File { return nil }} {
		for failAt := 0; ; failAt++ {
			n := 0
			beforeStep = func(string) error {
				n++
				if n-1 == failAt {
					return syscall.ENOSPC
				}
				return nil
			}
			content, info, err := attempt(t, func(string) {})
			want := "old"
			if err == nil || strings.Contains(err.Error(), "the file is replaced") {
				want = "new"
			}
			if len(content) != 2 || content["a"] != want || content["b"] != want || info.Mode() != 0o511|fs.ModeSetuid || info.ModTime().Unix() != 1e9 {
				t.Fatalf("step %d: %v, %v, %s", failAt, err, content, info.Mode())
			}
			if err == nil {
				if failAt < 12 || n != failAt {
					t.Errorf("success although step %d of %d failed", failAt, n)
				}
				break
			} else if !errors.Is(err, syscall.ENOSPC) {
				t.Fatal(err)
			}
		}
	}
}

func TestFileThenDirectoryIsSynced(t *testing.T) {
	defer func() { syncFile = (*os.File).Sync }()
	for failure, wantsError := range map[error]bool{nil: false, syscall.EINVAL: false, syscall.EIO: true} {
		var synced []bool // whether each was a directory
		syncFile = func(f *os.File) error {
			isDirectory := fixture.Must(f.Stat()).IsDir()
			synced = append(synced, isDirectory)
			if isDirectory {
				return failure
			}
			return nil
		}
		_, _, err := attempt(t, func(string) {})
		if !slices.Equal(synced, []bool{false, true}) || (err != nil) != wantsError {
			t.Errorf("with %v: synced %v, error %v", failure, synced, err)
		}
	}
}

// A kill may come at any step.
func TestAtMostOneTemporaryName(t *testing.T) {
	defer func() { beforeStep = func(string) error { return nil } }()
	most := 0
	_, _, err := attempt(t, func(path string) {
		beforeStep = func(string) error {
			most = max(most, len(fixture.Must(filepath.Glob(filepath.Join(filepath.Dir(path), ".*")))))
			return nil
		}
	})
	if err != nil || most != 1 {
		t.Errorf("%d at once; error %v", most, err)
	}
}

func TestExtendedAttributesAreKept(t *testing.T) {
	var path string
	_, _, err := attempt(t, func(old string) {
		path = old
		fixture.Must(0, os.Chmod(old, 0o600))
		if err := xattr.Set(old, "user.note", []byte("kept")); err != nil && os.Getenv("CI") == "" {
			t.Skip("this file system has no attributes: ", err)
		}
	})
	if value, _ := xattr.Get(path, "user.note"); err != nil || string(value) != "kept" {
		t.Errorf("%q, %v", value, err)
	}
}

func TestAnotherWriterWins(t *testing.T) {
	content, _, err := attempt(t, func(path string) {
		fixture.Must(0, errors.Join(os.Chmod(path, 0o600), os.WriteFile(path, []byte("theirs"), 0)))
	})
	if err == nil || content["a"] != "theirs" {
		t.Errorf("%v, %v", err, content)
	}
}

func TestAbortRemovesNamedFiles(t *testing.T) {
	defer func() { openUnnamed = openTmpfile }()
	openUnnamed = func(string, fs.FileMode) *os.File { return nil }
	dir := t.TempDir()
	f := New(filepath.Join(dir, "a"), 0o600)
	defer f.Discard()
	fixture.Must(f.WriteAt([]byte("half"), 0))
	before := len(fixture.Must(os.ReadDir(dir)))
	Abort()
	names.Unlock()
	if after := len(fixture.Must(os.ReadDir(dir))); before != 1 || after != 0 {
		t.Errorf("%d files before, %d after", before, after)
	}
}
