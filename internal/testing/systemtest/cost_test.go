//go:build tools

package systemtest

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sframegen/sframegen/internal/testing/fixture"
)

// Each input has about 2 MB, and would cost gigabytes or minutes if some reader
// took it at its word. Every command must end, well or with a refusal, within
// limits that the kernel enforces and that are far above what is needed.
func TestSmallFilesStayCheap(t *testing.T) {
	const limits = "ulimit -d 700000 -t 20 -f 200000"
	for name, build := range costlyInputs {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			file := filepath.Join(t.TempDir(), "file")
			fixture.Must(0, os.WriteFile(file, build(), 0o644))
			for _, command := range []string{
				"convert --json --move-headers -o $0.out", "convert --compact --format v3 -o $0.out", "verify --json --cross-check",
				"diff --json", "stats", "dump", "remove -n", "trace --json",
			} {
				files := []string{file}
				if _, err := os.Stat(file + ".out"); err == nil && strings.HasPrefix(command, "verify") {
					files = append(files, file+".out")
				}
				for _, file := range files {
					cmd := exec.Command("bash", "-c", limits+`; exec "$1" `+command+` "$0" >"$0.stdout"`, file, sframegen)
					stderr, err := cmd.CombinedOutput()
					exit, failed := errors.AsType[*exec.ExitError](err)
					if failed && !exit.Exited() || strings.Contains(string(stderr), "goroutine ") || strings.Contains(string(stderr), "too large") {
						t.Errorf("%s: %v: %.300s", command, err, stderr)
					}
					t.Logf("%s: %v of CPU; %.100s", command, cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime(), stderr)
				}
			}
		})
	}
}
