package systemtest

import (
	"go/build"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sframegen/sframegen/internal/fixture"
)

const module = "github.com/sframegen/sframegen/"

// A package imports only from the lines above its own.
var layers = []string{
	"internal/bytepair internal/large internal/reason internal/wire internal/parallel internal/splice internal/fixture internal/budget internal/filelock",
	"internal/arch cfi internal/tree internal/ar",
	"sframe internal/elffile internal/arch/operand internal/replace",
	"emit elfwrite internal/compactunwind internal/corefile internal/synth",
	"internal/program",
	"internal/crosscheck internal/gaps",
	"convert internal/check",
	"internal/trace",
	"cmd/sframegen internal/systemtest",
}

func level(name string) int {
	return slices.IndexFunc(layers, func(layer string) bool { return slices.Contains(strings.Fields(layer), name) })
}

func TestImportsGoOneWay(t *testing.T) {
	root, seen := fixture.Root(), 0
	dirs, _ := filepath.Glob(root + "/*")
	for _, parent := range []string{"internal", "internal/arch", "cmd"} {
		more, _ := filepath.Glob(filepath.Join(root, parent, "*"))
		dirs = append(dirs, more...)
	}
	for _, dir := range dirs {
		pkg, err := build.ImportDir(dir, 0)
		if err != nil {
			continue
		}
		seen++
		name := filepath.ToSlash(strings.TrimPrefix(dir, root+string(os.PathSeparator)))
		judges := name == "internal/check" || name == "internal/crosscheck" || name == "internal/program"
		for _, path := range pkg.Imports {
			imported, ours := strings.CutPrefix(path, module)
			switch {
			case ours && level(imported) >= level(name), judges && imported == "emit":
				t.Errorf("%s imports %s", name, imported)
			case !ours && strings.Contains(path, ".") && (name == "sframe" || name == "internal/arch" || name == "internal/wire"):
				t.Errorf("%s imports %s, but the reader needs only the standard library", name, path)
			}
		}
	}
	if want := len(strings.Fields(strings.Join(layers, " "))); seen != want {
		t.Errorf("%d packages, but %d in the layers", seen, want)
	}
}
