package trace_test

import (
	"bytes"
	"context"
	"debug/elf"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/format/corefile"
	"github.com/sframegen/sframegen/internal/format/elffile"
	"github.com/sframegen/sframegen/internal/process"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/testing/fixture"
	"github.com/sframegen/sframegen/internal/testing/synth"
	"github.com/sframegen/sframegen/internal/trace"
)

// core returns a core of hello-x86_64 at the first instruction of add, called from _start.
func core(tb testing.TB) []byte {
	const base, sp, rip, rsp = 0x550000000000, 0x7ffc0000, 112 + 8*16, 112 + 8*19
	a, exe := arch.ForABI(3), fixture.Read(tb, "hello-x86_64")
	p, err := program.Open(bytes.NewReader(exe), int64(len(exe)), program.Options{})
	if err != nil {
		tb.Fatal(err)
	}
	words := func(values ...uint64) (b []byte) {
		for _, v := range values {
			b = a.Order.Append(b, 8, v)
		}
		return b
	}
	note := func(kind uint64, desc []byte) []byte {
		desc = append(desc, make([]byte, -len(desc)&3)...)
		return slices.Concat(words(5|uint64(len(desc))<<32), a.Order.Append(nil, 4, kind), []byte("CORE\x00\x00\x00\x00"), desc)
	}
	status := make([]byte, 336)
	a.Order.Put(status[rip:], 8, base+p.Symbols().Find("add")[0])
	a.Order.Put(status[rsp:], 8, sp)
	notes := slices.Concat(note(1, status), note(6, words(9, base+p.ELF.Header.Entry)),
		note(0x46494c45, append(words(1, 4096, base, base+4096, 0), "/hello-x86_64\x00"...)))
	const notesAt, page = 64 + 3*56, 1024
	at, h := uint64(notesAt+len(notes)), synth.Header(a, elf.ET_CORE, 3)
	return slices.Concat(elffile.EncodeHeader(&h, a.Order), elffile.EncodeProgs([]elffile.Prog{
		{Type: elf.PT_NOTE, Off: notesAt, Filesz: uint64(len(notes))},
		{Type: elf.PT_LOAD, Flags: elf.PF_X, Off: at, Vaddr: base, Filesz: page},
		{Type: elf.PT_LOAD, Off: at + page, Vaddr: sp, Filesz: 8},
	}, a.Order), notes, exe[:page], words(base+p.ELF.Header.Entry+9))
}

func stacks(file []byte, o process.Options) string {
	c, err := corefile.Open(bytes.NewReader(file), int64(len(file)))
	if err != nil {
		return err.Error()
	}
	var words []string
	report, err := trace.Core(context.Background(), c, o, func(s *trace.Sample) error {
		for i := range s.Frames {
			name, offset := s.Process.NameOf(&s.Frames[i])
			words = append(words, fmt.Sprintf("%s+%d/%s", name, offset, s.Frames[i].Method))
		}
		words = append(words, s.End.String(), string(s.Obstacle))
		return nil
	})
	if err != nil {
		return err.Error()
	}
	return strings.Join(slices.Concat(words, report.Damage, report.Warnings), " ")
}

func TestStacks(t *testing.T) {
	whole, root := core(t), fixture.Path("fixtures")
	for _, c := range []struct {
		file    []byte
		options process.Options
		want    string
	}{
		{whole, process.Options{Sysroot: root}, "add+0/generated _start+9/generated outermost"},
		{whole, process.Options{Exe: fixture.Path("released/1-v1-slide"), Strict: true}, "add+0/table _start+9/table outermost"},
		{whole, process.Options{Sysroot: root, Strict: true}, "add+0/ no-table not-converted " + root + "/hello-x86_64: no SFrame table"},
		{whole, process.Options{Exe: root + "/debug-frame"}, "the build ID does not match"},
		{whole, process.Options{Sysroot: t.TempDir()}, "+0/ no-table missing-file /hello-x86_64: no such file"},
		{whole[:len(whole)-8], process.Options{Sysroot: root}, "add+0/ unreadable-memory unreadable-memory the core is cut short"},
		{whole[:300], process.Options{}, "no thread's registers"},
	} {
		if got := stacks(c.file, c.options); !strings.Contains(got, c.want) {
			t.Errorf("%+v:\ngot  %s\nwant %s", c.options, got, c.want)
		}
	}
}

func FuzzCore(f *testing.F) {
	f.Add(core(f))
	f.Fuzz(func(t *testing.T, file []byte) {
		c, err := corefile.Open(bytes.NewReader(file), int64(len(file)))
		if err != nil {
			return
		}
		for i := range c.Mappings { // so that no file but the fixture is opened
			c.Mappings[i].Path = fixture.Path("fixtures/hello-x86_64")
		}
		_, _ = trace.Core(context.Background(), c, process.Options{MaxDepth: 8}, func(s *trace.Sample) error {
			if s.End == 0 || len(s.Frames) > 8 {
				t.Fatalf("%+v", s)
			}
			return nil
		})
	})
}
