//go:build tools

package systemtest

import (
	"bytes"
	"debug/elf"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sframegen/sframegen/internal/testing/fixture"
)

// Every other input must convert.
var refused = map[string]string{
	"codefirst-so": "no-room", "tiny-so": "no-room", "tiny-nosep-so": "no-room",
	"low-static": "no-room", "omagic-static": "no-room", "aarch64-idsym": "no-room", "s390x-idsym": "no-room",
	"vendor-note-so": "no-room", "shared-note-so": "no-room", "tiny-no-id-so": "no-room", "vendor-note-2m-so": "no-room",
	"aarch64-vendor-note-so": "no-room", "s390x-vendor-note-so": "no-room", "lld-idptr-so": "no-room",
	"noshdr-static":       "no-cfi",
	"overlay-after-shdrs": "appended-data", "overlay-from-end": "appended-data", "overlay-absolute": "appended-data",
}

type layout struct {
	*testing.T
	root, name, machine, kind, original, command string
}

// runs exercises file. With mapped set, the program also checks the table in its own memory.
func (l layout) runs(file string, mapped bool) error {
	args := []string{"env"}
	if mapped && l.kind != "ldso" {
		f := fixture.Must(elf.Open(file))
		defer f.Close()
		i := slices.IndexFunc(f.Progs, func(p *elf.Prog) bool { return p.Type == 0x6474e554 })
		if i < 0 {
			return fmt.Errorf("%s has no PT_GNU_SFRAME", file)
		}
		sum := fnv.New32a()
		fixture.Must(io.Copy(sum, f.Progs[i].Open()))
		args = append(args, fmt.Sprint("SFSUM=", sum.Sum32()), "SFCHECK="+map[string]string{"exe": "main", "lib": filepath.Base(file)}[l.kind])
	}
	_, err := try(append(args, strings.Fields(strings.NewReplacer("@", file, "%", filepath.Dir(file), "^", l.root).Replace(l.command))...)...)
	return err
}

func (l layout) wantRuns(when, file string, mapped bool) {
	l.Helper()
	if err := l.runs(file, mapped); err != nil {
		l.Fatalf("%s: %v", when, err)
	}
	if mapped {
		run(l.T, sframegen, "verify", file)
	}
}

func (l layout) copyOf(file string) string {
	to := filepath.Join(l.TempDir(), filepath.Base(file))
	writeProgram(to, fixture.Must(os.ReadFile(file)))
	return to
}

func TestLayouts(t *testing.T) {
	root := t.TempDir()
	run(t, fixture.Path("layouts/build"), root)
	for line := range strings.Lines(string(fixture.Must(os.ReadFile(root + "/MANIFEST")))) {
		f := strings.Split(strings.TrimSpace(line), "\t")
		t.Run(f[0], func(t *testing.T) {
			t.Parallel()
			layout{t, root, f[0], f[1], f[2], filepath.Join(root, f[3]), f[4]}.test()
		})
	}
}

func (l layout) test() {
	file := l.copyOf(l.original)
	out, _ := try(sframegen, "convert", "--no-sync", "--json", file)
	var result struct{ Outcome, Reason string }
	if err := json.Unmarshal([]byte(out), &result); err != nil || result.Reason != refused[l.name] || result.Reason == "" && result.Outcome != "converted" {
		l.Fatalf("%v: %.500s", err, out)
	}
	if result.Reason != "" && !bytes.Equal(fixture.Must(os.ReadFile(file)), fixture.Must(os.ReadFile(l.original))) {
		l.Fatal("a refused file was changed")
	}
	defer l.wantSameNotes(file)
	switch result.Reason {
	case "no-room":
		run(l.T, sframegen, "convert", "--no-sync", "--move-headers", file)
		l.roundTrip("with moved headers", l.copyOf(file), true)
		if l.kind == "lib" {
			l.postProcess(file)
		}
	case "":
		l.roundTrip("converted", l.copyOf(file), true)
		l.postProcess(file)
	}
}

// notesOf lists the notes that a loader finds, through the program headers alone.
func notesOf(file string) (notes []string) {
	f := fixture.Must(elf.Open(file))
	defer f.Close()
	for _, p := range f.Progs {
		if p.Type != elf.PT_NOTE {
			continue
		}
		align := max(int(p.Align), 4)
		aligned := func(n int) int { return (n + align - 1) / align * align }
		for b := fixture.Must(io.ReadAll(p.Open())); len(b) >= 12; {
			start := aligned(12 + int(f.ByteOrder.Uint32(b)))
			end := min(start+int(f.ByteOrder.Uint32(b[4:])), len(b))
			notes = append(notes, string(b[:end]))
			b = b[min(aligned(end), len(b)):]
		}
	}
	slices.Sort(notes)
	return notes
}

func (l layout) wantSameNotes(file string) {
	if got, want := notesOf(file), notesOf(l.original); !slices.Equal(got, want) {
		l.Errorf("the notes are %q, not %q", got, want)
	}
}

// roundTrip changes the format and back, and then removes the table.
func (l layout) roundTrip(when, file string, mustNotGrow bool) {
	l.wantRuns(when, file, true)
	size := fixture.Must(os.Stat(file)).Size()
	for _, format := range []string{"v3", "v2"} {
		run(l.T, sframegen, "convert", "--no-sync", "--format", format, file)
		l.wantRuns(when+", then "+format, file, true)
	}
	if now := fixture.Must(os.Stat(file)).Size(); now > size && mustNotGrow {
		l.Errorf("%s: v3 and back grew it from %d to %d", when, size, now)
	}
	run(l.T, sframegen, "remove", "--no-sync", file)
	l.wantRuns(when+", then removed", file, false)
}

func (l layout) postProcess(converted string) {
	prefix := l.machine + "-linux-gnu-"
	scripts := []string{
		prefix + `strip "$0"`, `eu-strip "$0"`, `llvm-strip-22 "$0"`, `patchelf --set-rpath /` + strings.Repeat("x", 300) + ` "$0"`,
		prefix + `objcopy --only-keep-debug "$0" "$0.debug" && ` + prefix + `objcopy --strip-debug --add-gnu-debuglink="$0.debug" "$0"`,
	}
	if newer := filepath.Join(tools, "v3-"+l.machine, "strip"); haveNewBinutils {
		scripts = append(scripts, newer+` "$0"`)
	}
	for _, script := range scripts {
		// Where the tool breaks the untouched input, nothing can be learnt.
		untouched := l.copyOf(l.original)
		if _, err := try("sh", "-c", script, untouched); err != nil || l.runs(untouched, false) != nil {
			continue
		}
		file := l.copyOf(converted)
		run(l.T, "sh", "-c", script, file)
		if !strings.HasPrefix(script, "patchelf") && !slices.Equal(notesOf(file), notesOf(untouched)) {
			l.Errorf("after %.60s the notes are %q, not %q", script, notesOf(file), notesOf(untouched))
		}
		// patchelf puts a segment behind ours, so the first replacement leaves the old table behind.
		l.roundTrip(fmt.Sprintf("after %.60s", script), file, !strings.HasPrefix(script, "patchelf"))
		_ = os.RemoveAll(filepath.Dir(file))
		_ = os.RemoveAll(filepath.Dir(untouched))
	}
}
