package elfwrite

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"

	"github.com/sframegen/sframegen/internal/format/elffile"
	"github.com/sframegen/sframegen/internal/format/wire"
	"github.com/sframegen/sframegen/internal/sys/splice"
)

// check reads the output as a stranger would. It is the last guard against a
// layout that nobody foresaw.
func (e *editor) check() error {
	out, err := elffile.Open(e.dst, e.result.Size)
	if err == nil {
		err = errors.Join(e.checkSegments(out), e.checkSections(out))
	}
	for _, p := range e.patches {
		// With section headers, a patch may lie under a moved section, and those are checked.
		if err == nil && !e.hasSections() {
			if got, _ := out.Read(p.off, uint64(len(p.bytes))); !bytes.Equal(got, p.bytes) {
				err = fmt.Errorf("offset %#x does not hold what it should", p.off)
			}
		}
	}
	if err == nil && !bytes.Equal(out.BuildID(), e.in.BuildID()) {
		err = errors.New("the build ID differs")
	}
	if err != nil {
		return fmt.Errorf("the new file fails its check: %s", err.Error())
	}
	return nil
}

func (e *editor) checkSegments(out *elffile.File) error {
	var previous *elffile.Prog
	for i := range out.Progs {
		p := &out.Progs[i]
		if p.Type != elf.PT_LOAD {
			continue
		}
		if p.Align > 1 && (p.Vaddr-p.Off)%min(p.Align, maxPage) != 0 {
			return fmt.Errorf("the PT_LOAD at %#x is not aligned with its offset", p.Vaddr)
		}
		if previous != nil && p.Vaddr < previous.Vaddr {
			return fmt.Errorf("the PT_LOAD at %#x is out of order", p.Vaddr)
		}
		_, _, existed := e.in.Mapped(p.Vaddr)
		if previous != nil && p.Filesz != 0 && !existed && p.Vaddr/minPage*minPage < previous.Vaddr+previous.Memsz {
			return fmt.Errorf("the PT_LOAD at %#x shares a page with the one before it", p.Vaddr)
		}
		previous = p
	}
	if e.result.Addr == 0 {
		return nil
	}
	table := out.Prog(wire.SegmentType)
	if off, size, ok := out.Mapped(e.result.Addr); !ok || table == nil || table.Vaddr != e.result.Addr || off != table.Off || size < table.Memsz {
		return errors.New("the table is not mapped where its program header says")
	}
	return nil
}

// checkSections compares all that was moved or made with what is in its place,
// and makes sure that what was loaded is loaded still.
func (e *editor) checkSections(out *elffile.File) error {
	was, is := splice.Window{R: e.in.R}, splice.Window{R: out.R}
	for i, s := range e.sections {
		got := &out.Sections[i]
		if got.Name != s.Name {
			return fmt.Errorf("section %d is named %q, not %q", i, got.Name, s.Name)
		}
		if got.IsTableSection() && (s.content == nil || !got.Allocated()) {
			return fmt.Errorf("section %d is left looking like a table", i)
		}
		oldOff, _, wasLoaded := e.in.Mapped(s.old.Addr)
		if s.Allocated() && s.old.FileSize() != 0 && wasLoaded && oldOff == s.old.Off {
			if off, _, ok := out.Mapped(got.Addr); !ok || off != got.Off {
				return fmt.Errorf("section %s is not loaded at its address", s.Name)
			}
		}
		if s.content == nil && (!s.Allocated() || e.staysInKept(s)) {
			continue
		}
		same := true
		err := is.Scan(got.Off, got.FileSize(), splice.WindowSize, 0, func(piece []byte, at uint64) {
			want := s.content[min(at, uint64(len(s.content))):]
			n := uint64(len(piece))
			if s.content == nil {
				want, _ = was.At(s.old.Off+at, n, s.old.Off+at+n)
			}
			same = same && bytes.HasPrefix(want, piece)
		})
		if err != nil || !same {
			return errors.Join(fmt.Errorf("section %s does not hold what it should", s.Name), err)
		}
	}
	return nil
}
