package systemtest

import (
	"go/build"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sframegen/sframegen/internal/testing/fixture"
)

const module = "github.com/sframegen/sframegen/"

// A package imports only from the lines above its own. Names are under internal/, or start with a slash.
var layers = []string{
	"reason budget format/wire sys/bytepair sys/large sys/parallel sys/splice sys/filelock sys/attach format/compression format/tarfile testing/fixture",
	"arch /cfi sys/tree format/ar format/undo",
	"/sframe format/elffile arch/operand arch/decode sys/replace",
	"/emit /elfwrite format/machofile format/corefile format/perfdata testing/synth rows pack",
	"program",
	"flow",
	"rows/gaps source/dwarf source/compact source/plt source/gopcln source/inferred",
	"source check/crosscheck",
	"generate check input",
	"/convert process",
	"/binfile trace",
	"profile",
	"/cmd/sframegen testing/systemtest",
}

func shortName(path string) string { return strings.TrimPrefix("/"+path, "/internal/") }

func level(name string) int {
	return slices.IndexFunc(layers, func(layer string) bool { return slices.Contains(strings.Fields(layer), name) })
}

func TestImportsGoOneWay(t *testing.T) {
	packages := map[string]*build.Package{}
	fixture.Must(0, fs.WalkDir(os.DirFS(fixture.Root()), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return err
		}
		if path == "testdata" || path == "scripts" || path == ".git" {
			return fs.SkipDir
		}
		if pkg, err := build.ImportDir(filepath.Join(fixture.Root(), path), 0); err == nil {
			packages[shortName(path)] = pkg
		}
		return nil
	}))
	manual := string(fixture.Must(os.ReadFile(filepath.Join(fixture.Root(), "docs/architecture.md"))))
	for name, pkg := range packages {
		if level(name) < 0 || !strings.Contains(manual, "`"+strings.TrimPrefix(name, "/")+"`") {
			t.Errorf("%s is not in the layers, or not in docs/architecture.md", name)
		}
		// What judges a table must not share code with what writes one.
		judges := level(name) <= level("check") && name != "generate"
		for _, path := range pkg.Imports {
			imported, ours := strings.CutPrefix(path, module)
			switch {
			case ours && level(shortName(imported)) >= level(name), judges && imported == "emit":
				t.Errorf("%s imports %s", name, imported)
			case !ours && strings.Contains(path, ".") && (name == "/sframe" || name == "arch" || name == "budget" || name == "format/wire"):
				t.Errorf("%s imports %s, but the reader needs only the standard library", name, path)
			}
		}
	}
	if want := len(strings.Fields(strings.Join(layers, " "))); len(packages) != want {
		t.Errorf("%d packages, but %d in the layers", len(packages), want)
	}
}
