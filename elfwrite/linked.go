package elfwrite

import (
	"debug/elf"
	"errors"
	"fmt"

	"github.com/sframegen/sframegen/internal/format/elffile"
	"github.com/sframegen/sframegen/internal/reason"
)

// Editing a linked file goes in four steps: take out any old table, make room for two
// program headers, copy the loaded bytes, and fill a new last segment. All of it is
// first worked out on copies of the headers, so a refusal comes before any writing.

const (
	minPage = 4 << 10
	maxPage = 64 << 10
)

// linked edits a program or library.
type linked struct {
	*editor
	page    uint64 // from the file, never from the host
	dynamic map[elf.DynTag]elffile.Dyn

	// segment is the PT_LOAD at the end. It has a size already if an earlier
	// run moved sections there; then it is also in progs.
	segment      elffile.Prog
	segmentIsNew bool
	evicted      []*section     // on their way into it
	joined       []*section     // notes on their way into it, to share a PT_NOTE
	moveProgs    bool           // the program headers go there too
	addedProgs   []elffile.Prog // the headers of what is in it

	oldHeader         *oldHeader
	lastTableMayLeave bool
}

func (e *editor) editLinked(content func(addr uint64) ([]byte, error)) (*Result, error) {
	l := &linked{editor: e}
	if err := l.inspect(); err != nil {
		return nil, err
	}
	l.detach()
	tail, err := l.findTail()
	if err != nil {
		return nil, err
	}
	if content != nil {
		if err := l.refuseDumpedImage(); err != nil {
			return nil, err
		}
		if err := l.makeRoom(); err != nil {
			return nil, err
		}
		if err := l.startSegment(); err != nil {
			return nil, err
		}
	}
	l.warnOfMovedProgs()
	l.out.Copy(l.shift, l.in.R, 0, l.kept)
	end, err := l.fillSegment(content)
	if err != nil {
		return nil, err
	}
	l.fitProgs()
	return l.finish(end, tail, content != nil)
}

func (l *linked) loads() []*elffile.Prog {
	var loads []*elffile.Prog
	for i := range l.progs {
		if l.progs[i].Type == elf.PT_LOAD {
			loads = append(loads, &l.progs[i])
		}
	}
	return loads
}

func (l *linked) lastLoad() *elffile.Prog {
	loads := l.loads()
	return loads[len(loads)-1]
}

func (l *linked) inspect() (err error) {
	loads := l.loads()
	if len(loads) == 0 {
		return errors.New("there is no PT_LOAD among the program headers")
	}
	l.page = minPage
	const userSpace = 1 << 56
	for i, p := range loads {
		switch {
		case p.Vaddr+p.Memsz >= userSpace || p.Paddr != p.Vaddr && p.Paddr != 0:
			return reason.Refuse(reason.NotAProgram, "a kernel or firmware image: its segment at %#x is not for user space", p.Vaddr)
		case p.Align&(p.Align-1) != 0:
			return fmt.Errorf("the PT_LOAD at %#x has an alignment of %#x, which is no power of two", p.Vaddr, p.Align)
		case i > 0 && p.Vaddr < loads[i-1].Vaddr+loads[i-1].Memsz:
			return reason.Refuse(reason.Unsupported, "the PT_LOAD at %#x overlaps the one before it or is out of order", p.Vaddr)
		}
		l.page = max(l.page, min(p.Align, maxPage))
	}
	if err := l.checkOldTables(); err != nil {
		return err
	}
	l.dynamic, err = l.in.Dynamic()
	if err != nil {
		return err
	}
	l.oldHeader, err = l.findOldHeader()
	return err
}

// isProgram reports whether the kernel may load the file. Some linkers give
// libraries an entry point, but with needs and no interpreter they cannot run.
func (l *linked) isProgram() bool { return l.in.IsDeclaredProgram(l.dynamic) || l.canBeLoader() }

func (l *linked) progsEnd() uint64 {
	return l.in.Header.Phoff + uint64(len(l.in.Progs))*elffile.ProgSize
}

// placeProgs says where the program headers will be.
func (l *linked) placeProgs(place elffile.Prog) {
	l.header.Phoff = place.Off
	for i := range l.progs {
		if p := &l.progs[i]; p.Type == elf.PT_PHDR {
			p.Off = place.Off
			p.Vaddr = place.Vaddr
			p.Paddr = place.Vaddr
		}
	}
}

// fitProgs settles the size of the table of program headers. Slots that a
// removal frees stay as PT_NULL where they could not be found again.
func (l *linked) fitProgs() {
	if spare := len(l.in.Progs) - len(l.progs); spare > 0 && l.header.Phoff == l.in.Header.Phoff {
		if l.headersAreInFront() && l.hasSections() {
			size := uint64(spare) * elffile.ProgSize
			l.patches = append(l.patches, patch{l.progsEnd() - size, make([]byte, size)})
		} else {
			l.progs = append(l.progs, make([]elffile.Prog, spare)...)
		}
	}
	for i := range l.progs {
		if p := &l.progs[i]; p.Type == elf.PT_PHDR {
			p.Filesz = uint64(len(l.progs)) * elffile.ProgSize
			p.Memsz = p.Filesz
		}
	}
}
