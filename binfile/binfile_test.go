package binfile_test

import (
	"bytes"
	"debug/elf"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sframegen/sframegen/binfile"
	"github.com/sframegen/sframegen/convert"
	"github.com/sframegen/sframegen/internal/testing/fixture"
	"github.com/sframegen/sframegen/sframe"
)

func open(t *testing.T, path string) *binfile.File {
	t.Helper()
	f := fixture.Must(binfile.Open(path, nil))
	t.Cleanup(func() { _ = f.Close() })
	return f
}

// lld maps code one page further from its offset than the headers, and a header page shifts all offsets.
func TestModuleBias(t *testing.T) {
	const bias = 0x7f00_0000_0000
	for _, name := range []string{"fixtures/plt/lld-x86_64.so", "released/2-v2-header-page", "released/1-v3-front-page"} {
		file := fixture.Must(elf.Open(fixture.Path(name)))
		defer file.Close()
		code := file.Progs[slices.IndexFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_LOAD && p.Flags&elf.PF_X != 0 })]
		symbols := fixture.Must(file.Symbols())
		leaf := symbols[slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == "leaf" })]
		mapping := &binfile.Mapping{Start: bias + code.Vaddr&^0xfff, End: bias + (code.Vaddr + code.Filesz) | 0xfff + 1, Offset: code.Off &^ 0xfff}
		f := open(t, fixture.Path(name))
		m := fixture.Must(f.Module(t.Context(), mapping))
		fn, _, found := m.Table.Lookup(bias + leaf.Value)
		if m.Bias != bias || !found || fn.Start != bias+leaf.Value || m.Generated != (file.Section(sframe.SectionName) == nil) {
			t.Errorf("%s: %+v, %+v", name, m, fn)
		}
		mapping.Offset += 1 << 30
		if _, err := f.Module(t.Context(), mapping); err == nil {
			t.Errorf("%s: a mapping without code is accepted", name)
		}
	}
}

func TestInPlaceThroughLinks(t *testing.T) {
	dir := t.TempDir()
	a, b, c, symlink := filepath.Join(dir, "a"), filepath.Join(dir, "b"), filepath.Join(dir, "c"), filepath.Join(dir, "symlink")
	original := fixture.Read(t, "hello-s390x")
	fixture.Must(0, errors.Join(os.WriteFile(a, original, 0o755), os.Link(a, b), os.Link(a, c), os.Symlink("a", symlink)))
	f, converter := open(t, symlink), convert.New(convert.Options{})
	_, written, err := f.Convert(t.Context(), converter, &binfile.Target{Links: []string{a, b, b}})
	if err != nil || written.StaleLinks != 1 || !bytes.Equal(fixture.Must(os.ReadFile(c)), original) {
		t.Fatalf("%+v, %v", written, err)
	}
	if !os.SameFile(fixture.Must(os.Stat(symlink)), fixture.Must(os.Stat(b))) || !fixture.Must(open(t, b).Verify(t.Context(), nil)).Passed() {
		t.Error("the links do not lead to one converted file")
	}
	if _, _, err := f.Convert(t.Context(), converter, nil); !errors.Is(err, binfile.ErrChanged) {
		t.Errorf("converting what is no longer there: %v", err)
	}

	var without bytes.Buffer
	removed := fixture.Must(open(t, a).Remove(&binfile.Target{Writer: &without}))
	if removed.Size != int64(without.Len()) || fixture.Must(elf.NewFile(bytes.NewReader(without.Bytes()))).Section(sframe.SectionName) != nil {
		t.Error("the table is still there")
	}
	if fixture.Must(open(t, c).Verify(t.Context(), nil)).Passed() {
		t.Error("a file without a table passes")
	}
}
