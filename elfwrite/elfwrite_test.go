package elfwrite_test

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sframegen/sframegen/elfwrite"
	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/format/elffile"
	"github.com/sframegen/sframegen/internal/sys/splice"
	"github.com/sframegen/sframegen/internal/testing/fixture"
	"github.com/sframegen/sframegen/internal/testing/synth"
)

const ptSFrame = 0x6474e554

func add(in []byte, size int, o *elfwrite.Options) ([]byte, error) {
	var out splice.Buffer
	_, err := elfwrite.Add(&out, bytes.NewReader(in), int64(len(in)), func(uint64) ([]byte, error) { return bytes.Repeat([]byte{0xa5}, size), nil }, o)
	return out.Bytes, err
}

func remove(in []byte) []byte {
	var out splice.Buffer
	fixture.Must(elfwrite.Remove(&out, bytes.NewReader(in), int64(len(in))))
	return out.Bytes
}

// The standard library is the judge here, not our own reader.
func parse(b []byte) *elf.File { return fixture.Must(elf.NewFile(bytes.NewReader(b))) }

// essence is what must never change: code and data at their addresses, and what symbols and tags mean.
func essence(f *elf.File) (facts []string) {
	for _, s := range f.Sections {
		if s.Type == elf.SHT_PROGBITS && s.Name != ".bss" && !slices.Contains([]string{".interp", ".sframe.oldhdr", ".sframe.phdr", ".sframe.pad", ".sframe.vacated", ".unwind_undo"}, s.Name) {
			facts = append(facts, fmt.Sprintf("%s at %#x: %x", s.Name, s.Addr, fixture.Must(s.Data())))
		}
	}
	static, _ := f.Symbols()
	dynamic, _ := f.DynamicSymbols()
	for _, s := range append(static, dynamic...) {
		if int(s.Section) < len(f.Sections) && s.Name != "__abi_tag" && s.Name != "$d" && s.Name != "" {
			facts = append(facts, fmt.Sprintf("%s@%s = %#x in %s", s.Name, s.Version, s.Value, f.Sections[s.Section].Name))
		}
	}
	for _, tag := range []elf.DynTag{elf.DT_SYMTAB, elf.DT_STRTAB, elf.DT_GNU_HASH, elf.DT_VERSYM, elf.DT_VERNEED, elf.DT_RELA, elf.DT_JMPREL} {
		for _, addr := range fixture.Must(f.DynValue(tag)) {
			i := slices.IndexFunc(f.Sections, func(s *elf.Section) bool { return s.Addr == addr })
			facts = append(facts, fmt.Sprint(tag, " is ", f.Sections[max(i, 0)].Name))
		}
	}
	return facts
}

// withStaleRecord edits the ELF header's padding, as another tool might edit anything.
func withStaleRecord(converted []byte) []byte {
	edited := bytes.Clone(converted)
	edited[elf.EI_PAD]++
	return edited
}

// Whichever byte of a converted file is changed, remove must not lose that change or take it for the original.
func TestAnEditIsNeverUndone(t *testing.T) {
	for _, name := range []string{"hello-x86_64", "static", "no-sections"} {
		in := fixture.Read(t, name)
		out := fixture.Must(add(in, 8, nil))
		f := parse(out)
		for _, p := range f.Progs {
			// These hold what the file had before, also where it has been moved or patched.
			if p.Type != elf.PT_DYNAMIC && p.Type != elf.PT_INTERP && p.Type != elf.PT_NOTE && p.Type != elf.PT_PHDR {
				continue
			}
			for at := p.Off; at < p.Off+p.Filesz; at++ {
				edited := bytes.Clone(out)
				edited[at] ^= 0x10
				var removed splice.Buffer
				_, err := elfwrite.Remove(&removed, bytes.NewReader(edited), int64(len(edited)))
				if err == nil && bytes.Equal(removed.Bytes, in) {
					t.Fatalf("%s: the edit at %#x, in %s, is lost", name, at, p.Type)
				}
			}
		}
	}
}

func TestAddReplaceRemove(t *testing.T) {
	for _, name := range []string{"hello-x86_64", "hello-aarch64", "hello-s390x", "frames-aarch64_be.so", "static", "debug-frame", "no-sections", "cramped.so"} {
		t.Run(name, func(t *testing.T) {
			in, o := fixture.Read(t, name), &elfwrite.Options{MoveHeaders: name == "cramped.so"}
			out := fixture.Must(add(in, 1000, o))
			before, after := parse(in), parse(out)
			table := after.Progs[slices.IndexFunc(after.Progs, func(p *elf.Prog) bool { return p.Type == ptSFrame })]
			load := after.Progs[slices.IndexFunc(after.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_LOAD && table.Vaddr-p.Vaddr < p.Filesz })]
			if got := out[load.Off+table.Vaddr-load.Vaddr:][:table.Memsz]; !bytes.Equal(got, bytes.Repeat([]byte{0xa5}, 1000)) || load.Flags != elf.PF_R {
				t.Errorf("the table is not loaded read-only: %+v in %+v", table.ProgHeader, load.ProgHeader)
			}
			if inFront := after.ByteOrder.Uint64(out[32:]) == 64; inFront != (name != "no-sections") {
				t.Errorf("program headers in front: %v", inFront)
			}
			if !bytes.Equal(remove(out), in) || !bytes.Equal(remove(fixture.Must(add(out, 70000, nil))), in) {
				t.Error("removing has not given back the input")
			}
			removed := remove(withStaleRecord(out))
			if f := parse(removed); f.Section(".sframe") != nil || slices.ContainsFunc(f.Progs, func(p *elf.Prog) bool { return p.Type == ptSFrame }) {
				t.Error("the table is still there")
			}
			if diff := cmp.Diff(essence(before), essence(after)) + cmp.Diff(essence(before), essence(parse(removed))); diff != "" {
				t.Error(diff)
			}
			if back := fixture.Must(add(fixture.Must(add(out, 70000, nil)), 1000, nil)); !bytes.Equal(back, out) {
				t.Errorf("a larger table left traces: %d bytes, not %d", len(back), len(out))
			}
			const forRecord = 256 // which then describes another input
			if again := fixture.Must(add(removed, 1000, nil)); len(again) > len(out)+forRecord {
				t.Errorf("removing and adding grew the file from %d to %d", len(out), len(again))
			}
		})
	}
}

func TestLoaderGetsWholePages(t *testing.T) {
	f := parse(fixture.Must(add(fixture.Read(t, "plt/mold-x86_64.so"), 100, &elfwrite.Options{MoveHeaders: true})))
	loads := slices.DeleteFunc(f.Progs, func(p *elf.Prog) bool { return p.Type != elf.PT_LOAD })
	data, last := loads[len(loads)-2], loads[len(loads)-1]
	if data.Filesz != data.Memsz || last.Vaddr%4096 != 0 || last.Filesz%4096 != 0 {
		t.Errorf("%+v, %+v", data.ProgHeader, last.ProgHeader)
	}
}

func TestRefusals(t *testing.T) {
	for want, in := range map[string][]byte{
		"no-room":       fixture.Read(t, "cramped.so"),
		"appended-data": append(fixture.Read(t, "hello-s390x"), "~Module signature appended~\n"...),
		"debug-file":    fixture.Read(t, "debug-frame.debug"),
		"32-bit":        fixture.Read(t, "frames-i386.o"),
		"other-machine": fixture.Read(t, "frames-riscv64.o"),
		"not-elf":       nil,
	} {
		out, err := add(in, 100, nil)
		if refusal, ok := errors.AsType[*elfwrite.Refusal](err); !ok || refusal.Reason != want || len(out) != 0 {
			t.Errorf("got %v and %d bytes, want %s", err, len(out), want)
		}
	}
}

func TestBytesBetweenSectionsSurvive(t *testing.T) {
	in := fixture.Read(t, "hello-x86_64")
	order := parse(in).ByteOrder
	at := order.Uint64(in[40:])
	in = slices.Insert(in, int(at), []byte("stowaway")...)
	order.PutUint64(in[40:], at+8)
	if !bytes.Contains(fixture.Must(add(in, 100, nil)), []byte("stowaway")) {
		t.Error("they are gone")
	}
}

func TestBytesBeforeOurSegmentAreNotOverwritten(t *testing.T) {
	in := fixture.Read(t, "../released/1-v2-no-sections")
	f := fixture.Must(elffile.Open(bytes.NewReader(in), int64(len(in))))
	ours := slices.IndexFunc(f.Progs, func(p elffile.Prog) bool { return p.Vaddr == f.Prog(ptSFrame).Vaddr })
	f.Progs[ours-1].Filesz = 0 // its bytes now belong to nothing
	copy(in[f.Header.Phoff:], elffile.EncodeProgs(f.Progs, f.Order))
	if _, err := add(in, 100, nil); err == nil || !strings.Contains(err.Error(), "would not survive") {
		t.Error(err)
	}
}

func TestExtendedSegmentNumbering(t *testing.T) {
	out := fixture.Must(add(synth.Library(arch.ForABI(4), []byte{7, 7}, make([]byte, 4), 70000), 100, nil))
	f := fixture.Must(elffile.Open(bytes.NewReader(out), int64(len(out))))
	if f.Header.Phnum != 0xffff || f.Sections[0].Info != 70002 || f.Prog(ptSFrame).Filesz != 100 {
		t.Errorf("%+v, %+v", f.Header, f.Sections[0])
	}
}

func TestObjectRoundTrip(t *testing.T) {
	in := fixture.Read(t, "frames-aarch64.o")
	var out splice.Buffer
	text := slices.IndexFunc(parse(in).Sections, func(s *elf.Section) bool { return s.Name == ".text.leaf" })
	fixture.Must(elfwrite.AddToObject(&out, bytes.NewReader(in), int64(len(in)), make([]byte, 16), []elfwrite.Reloc{{Offset: 8, Size: 8, Section: text, Addend: 4}}, nil))
	f := parse(out.Bytes)
	rela := elffile.DecodeRela(fixture.Must(f.Section(".rela.sframe").Data()), arch.ForABI(2).Order)
	if target := fixture.Must(f.Symbols())[rela.Symbol-1]; int(target.Section) != text || rela.Type != uint32(elf.R_AARCH64_PREL64) || rela.Off != 8 || rela.Addend != 4 {
		t.Errorf("%+v against %+v", rela, target)
	}
	if diff := cmp.Diff(essence(parse(in)), essence(parse(remove(out.Bytes)))); diff != "" {
		t.Error(diff)
	}
}

// faultyDisk loses one write.
type faultyDisk struct {
	splice.Buffer
	lose byte
}

func (d *faultyDisk) WriteAt(b []byte, off int64) (int, error) {
	if b[0] == d.lose && b[len(b)-1] == d.lose {
		b = make([]byte, len(b))
	}
	return d.Buffer.WriteAt(b, off)
}

func TestOutputIsReadBack(t *testing.T) {
	for _, name := range []string{"hello-x86_64", "no-sections"} {
		in := fixture.Read(t, name)
		table := func(uint64) ([]byte, error) { return bytes.Repeat([]byte{0xa5}, 100), nil }
		_, err := elfwrite.Add(&faultyDisk{lose: 0xa5}, bytes.NewReader(in), int64(len(in)), table, nil)
		if err == nil || !strings.Contains(err.Error(), "fails its check") {
			t.Errorf("%s: %v", name, err)
		}
	}
}

// A pointer in data pins the note that it points to.
func TestNoteWithAPointerStays(t *testing.T) {
	in := fixture.Read(t, "hello-x86_64")
	f := parse(in)
	note := f.Section(".note.gnu.build-id").Addr
	if moved := parse(fixture.Must(add(in, 100, nil))).Section(".note.gnu.build-id").Addr; moved == note {
		t.Fatal("the note stays even without a pointer")
	}
	const addendAt = 16
	f.ByteOrder.PutUint64(in[f.Section(".rela.dyn").Offset+addendAt:], note+16)
	out, err := add(in, 100, &elfwrite.Options{MoveHeaders: true})
	if err != nil || parse(out).Section(".note.gnu.build-id").Addr != note {
		t.Errorf("the note has moved, or: %v", err)
	}
}

// __ehdr_start names the old ELF header, which must lead to the table too.
func TestOldHeaderLeadsToTheTable(t *testing.T) {
	for _, name := range []string{"static", "cramped.so"} {
		in := fixture.Read(t, name)
		base := fixture.Must(elffile.Open(bytes.NewReader(in), int64(len(in)))).Prog(elf.PT_LOAD).Vaddr
		listsTable := func(file []byte) bool {
			f := fixture.Must(elffile.Open(bytes.NewReader(file), int64(len(file))))
			h := elffile.DecodeHeader(fixture.Must(f.ReadMapped(base, elffile.HeaderSize)), f.Order)
			progs := elffile.DecodeProgs(fixture.Must(f.ReadMapped(base+h.Phoff, uint64(h.Phnum)*elffile.ProgSize)), f.Order)
			table := f.Prog(ptSFrame)
			return slices.ContainsFunc(progs, func(p elffile.Prog) bool { return p.Type == ptSFrame && (table == nil || p.Vaddr == table.Vaddr) })
		}
		out := fixture.Must(add(in, 100, &elfwrite.Options{MoveHeaders: true}))
		if parse(out).Section(".sframe.oldhdr") == nil || !listsTable(out) || listsTable(remove(out)) {
			t.Errorf("%s: with the table %v, after removing it %v", name, listsTable(out), listsTable(remove(out)))
		}
	}
}

// relocationTargets names the symbol of every relocation of code, and of every group.
func relocationTargets(f *elf.File) (names []string) {
	symbols := fixture.Must(f.Symbols())
	for _, s := range f.Sections {
		if s.Type == elf.SHT_GROUP {
			names = append(names, "group "+symbols[s.Info-1].Name)
		}
		for b := fixture.Must(s.Data()); strings.HasPrefix(s.Name, ".rela.text") && len(b) != 0; b = b[elffile.RelaSize:] {
			names = append(names, symbols[elf.R_SYM64(f.ByteOrder.Uint64(b[8:]))-1].Name)
		}
	}
	return names
}

func TestGlobalSymbolsAreRenumbered(t *testing.T) {
	in := fixture.Read(t, "frames-x86_64.o")
	// No symbol names this section yet, so one is added in front of all global ones.
	unnamed := slices.IndexFunc(parse(in).Sections, func(s *elf.Section) bool { return s.Name == ".data" })
	var out splice.Buffer
	fixture.Must(elfwrite.AddToObject(&out, bytes.NewReader(in), int64(len(in)), make([]byte, 4), []elfwrite.Reloc{{Size: 4, Section: unnamed}}, nil))
	before, after := parse(in), parse(out.Bytes)
	if len(fixture.Must(after.Symbols())) != len(fixture.Must(before.Symbols()))+1 || len(relocationTargets(before)) == 0 {
		t.Fatal("no symbol was added, or no relocation names one")
	}
	if diff := cmp.Diff(relocationTargets(before), relocationTargets(after)); diff != "" {
		t.Error(diff)
	}
}

func FuzzAddAndRemove(f *testing.F) {
	for _, name := range []string{"hello-x86_64", "hello-s390x", "static", "no-sections", "gnu/plt-got", "gnu/v3-aarch64.o", "../released/1-v3-front-page"} {
		f.Add(fixture.Read(f, name))
	}
	f.Fuzz(func(t *testing.T, in []byte) {
		_, _ = elfwrite.Remove(&splice.Buffer{}, bytes.NewReader(in), int64(len(in)))
		if out, err := add(in, 100, nil); err == nil {
			if _, err := elfwrite.Remove(&splice.Buffer{}, bytes.NewReader(out), int64(len(out))); err != nil {
				t.Fatalf("what was added cannot be removed: %v", err)
			}
		}
	})
}

func ExampleAdd() {
	src, _ := os.Open("../testdata/fixtures/hello-s390x")
	info, _ := src.Stat()
	dst, _ := os.CreateTemp("", "example")
	defer os.Remove(dst.Name())

	content := func(uint64) ([]byte, error) { return []byte("the encoded table"), nil }
	result, err := elfwrite.Add(dst, src, info.Size(), content, nil)
	if err != nil {
		fmt.Println(err)
		return
	}
	written, _ := elf.NewFile(dst)
	section := written.Section(".sframe")
	fmt.Println(section.Size, section.Addr == result.Addr)
	// Output: 17 true
}
