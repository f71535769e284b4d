//go:build tools

package systemtest

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/sframegen/sframegen/internal/testing/fixture"
)

var (
	sframegen string // the command, built for this run
	tools     = os.Getenv("SFRAMEGEN_TOOLS")
)

func TestMain(m *testing.M) {
	dir := fixture.Must(os.MkdirTemp("", "systemtest"))
	sframegen = filepath.Join(dir, "sframegen")
	out, err := exec.Command("go", "build", "-o", sframegen, filepath.Join(fixture.Root(), "cmd/sframegen")).CombinedOutput()
	if err != nil || tools == "" {
		fmt.Printf("cannot build the command, or SFRAMEGEN_TOOLS is not set (use scripts/test): %v\n%s", err, out)
		os.Exit(1)
	}
	code := m.Run()
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

// try returns a command's standard output, and its standard error within the error.
func try(args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%.300q: %w\n%s%.2000s", args, err, stderr.Bytes(), out)
	}
	return string(out), err
}

func run(t *testing.T, args ...string) string {
	t.Helper()
	out, err := try(args...)
	if err != nil {
		t.Fatal(err)
	}
	return out
}

// writeProgram keeps other tests from forking meanwhile. A child that inherited
// the open file would make it "text file busy".
func writeProgram(path string, content []byte) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fixture.Must(0, os.MkdirAll(filepath.Dir(path), 0o755))
	fixture.Must(0, os.WriteFile(path, content, 0o755))
}
