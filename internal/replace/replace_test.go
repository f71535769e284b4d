package replace

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/sframegen/sframegen/internal/fixture"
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
	info, next := fixture.Must(old.Stat()), New(paths[0], 0o600)
	meanwhile(paths[0])
	_, err := next.WriteAt([]byte("new"), 0)
	if err == nil {
		err = next.Replace(old, info, paths, true)
	}
	next.Discard()
	content := map[string]string{}
	for _, entry := range fixture.Must(os.ReadDir(dir)) {
		content[entry.Name()] = string(fixture.Must(os.ReadFile(filepath.Join(dir, entry.Name()))))
	}
	if err == nil && !os.SameFile(fixture.Must(os.Stat(paths[0])), fixture.Must(os.Stat(paths[1]))) {
		t.Error("the hard link is broken")
	}
	return content, fixture.Must(os.Stat(paths[0])), err
}

func TestFailureAtEveryStep(t *testing.T) {
	defer func() { beforeStep, openUnnamed = func(string) error { return nil }, openTmpfile }()
	for _, openUnnamed = range []func(string, fs.FileMode) *os.File{openTmpfile, func(string, fs.FileMode) *os.File { return nil }} {
		for failAt := 0; ; failAt++ {
			n, renamed := 0, 0
			beforeStep = func(doing string) error {
				if n++; n-1 == failAt {
					return syscall.ENOSPC
				}
				if doing == "renaming the new file" {
					renamed++
				}
				return nil
			}
			content, info, err := attempt(t, func(string) {})
			want := [][2]string{{"old", "old"}, {"new", "old"}, {"new", "new"}}[renamed]
			if len(content) != 2 || content["a"] != want[0] || content["b"] != want[1] || info.Mode() != 0o511|fs.ModeSetuid || info.ModTime().Unix() != 1e9 {
				t.Fatalf("step %d: %v, %v, %s", failAt, err, content, info.Mode())
			}
			if err == nil {
				if failAt < 10 || renamed != 2 {
					t.Errorf("success after %d steps and %d renames", failAt, renamed)
				}
				break
			} else if !errors.Is(err, syscall.ENOSPC) {
				t.Fatal(err)
			}
		}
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
