package elfwrite

import (
	"debug/elf"
	"slices"

	"github.com/sframegen/sframegen/internal/format/elffile"
	"github.com/sframegen/sframegen/internal/format/wire"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/sys/splice"
)

// A table needs two more program headers, a PT_LOAD and a PT_GNU_SFRAME, and
// linkers leave no room for them. The program headers cannot simply go
// elsewhere, because strip destroys a file in which they do not follow the ELF
// header. This file tries the ways to make room, the least invasive first.

// wanted returns how many program headers the output has.
func (l *linked) wanted() int {
	n := len(l.progs) + 1
	if l.segment.Type != elf.PT_LOAD {
		n++
	}
	if len(l.joined) != 0 {
		n++
	}
	return n
}

// drop removes the first program header that matches.
func (l *linked) drop(match func(elffile.Prog) bool) bool {
	i := slices.IndexFunc(l.progs, match)
	if i >= 0 {
		l.progs = slices.Delete(l.progs, i, i+1)
	}
	return i >= 0
}

func (l *linked) hasRoom() bool { return l.wanted() <= len(l.in.Progs) }

func isSpare(p elffile.Prog) bool { return p.Type == elf.PT_NULL }

// makeRoom finds slots for the new program headers.
func (l *linked) makeRoom() error {
	for !l.hasRoom() && slices.ContainsFunc(l.progs, isSpare) {
		l.drop(isSpare)
	}
	if l.hasRoom() {
		return nil
	}
	if err := l.checkProgCount(); err != nil {
		return err
	}
	ways := []func() (bool, error){l.growInPlace, l.addFrontPage, l.makeConcessions}
	if !l.hasSections() {
		ways = []func() (bool, error){l.useFirstPadding}
	}
	for _, way := range ways {
		done, err := way()
		if done || err != nil {
			return err
		}
	}
	return l.moveHeaders()
}

// checkProgCount keeps the table within what kernels load: one page in older
// ones, 64 KiB in all.
func (l *linked) checkProgCount() error {
	for _, limit := range []int{minPage / elffile.ProgSize, maxPage / elffile.ProgSize} {
		if l.isProgram() && len(l.in.Progs) <= limit && l.wanted() > limit {
			return reason.Refuse(reason.NoRoom, "some kernels do not run a program with over %d program headers", limit)
		}
	}
	if len(l.in.Progs) < elffile.ManyProgs && l.wanted() >= elffile.ManyProgs {
		return reason.Refuse(reason.NoRoom, "loaders do not read over %d program headers", elffile.ManyProgs-1)
	}
	return nil
}

// makeConcessions gives up one thing after another, none of which a reader
// needs, until the headers fit. If they never do, it takes all of them back.
func (l *linked) makeConcessions() (bool, error) {
	before := slices.Clone(l.progs)
	for _, concede := range []func() (bool, error){
		l.dropLibraryProgsHeader, l.allowLastTableToLeave, l.dropPropertyHeader, l.joinNotes, l.dropPropertyNoteHeader,
	} {
		conceded, err := concede()
		if err != nil {
			return false, err
		}
		if !conceded {
			continue
		}
		if l.hasRoom() {
			return true, nil
		}
		done, err := l.growInPlace()
		if done || err != nil {
			return done, err
		}
	}
	l.progs = before
	l.joined = nil
	l.lastTableMayLeave = false
	return false, nil
}

// dropLibraryProgsHeader gives up PT_PHDR, which only programs need.
func (l *linked) dropLibraryProgsHeader() (bool, error) {
	return !l.isProgram() && l.drop(func(p elffile.Prog) bool { return p.Type == elf.PT_PHDR }), nil
}

// allowLastTableToLeave is for static PIEs, whose one sizeable table ends the
// first segment. Moving it costs its size once more.
func (l *linked) allowLastTableToLeave() (bool, error) {
	l.lastTableMayLeave = true
	return true, nil
}

const noRoom = "no room for two more program headers: relink with mold's -Wl,--spare-program-headers=2, " +
	"or with GNU ld's -Wl,--no-rosegment if code follows the notes"

// moveHeaders is the last resort, which the caller must allow.
func (l *linked) moveHeaders() error {
	var cost string
	var move func()
	switch {
	case l.canAddHeaderPage():
		cost, move = headerPageCost, l.addHeaderPage
	case l.canMoveProgsToEnd():
		cost, move = "the program headers go to the end: do not strip this file", func() { l.moveProgs = true }
	default:
		return reason.Refuse(reason.NoRoom, "%s; they cannot be moved either", noRoom)
	}
	if !l.options.MoveHeaders {
		return reason.Refuse(reason.NoRoom, "%s; or use Options.MoveHeaders, with which %s", noRoom, cost)
	}
	move()
	l.warn(cost)
	return nil
}

func (l *linked) canMoveProgsToEnd() bool {
	first := l.loads()[0]
	return first.Vaddr >= first.Off && (first.Vaddr-first.Off)%l.page == 0 && l.segment.Type != elf.PT_LOAD
}

// warnOfMovedProgs tells the user if the program headers were not at the front to
// begin with. Such a file may survive strip only by luck, which a new segment ends.
func (l *linked) warnOfMovedProgs() {
	if l.hasSections() && !l.moveProgs && l.in.Header.Phoff != elffile.HeaderSize {
		l.warn("its program headers had been moved away from the ELF header before: do not strip this file, or strip it before converting")
	}
}

// useFirstPadding moves the program headers into the padding behind the first
// segment. It is for files without section headers, in which nothing is known
// to be movable, and which strip leaves alone.
func (l *linked) useFirstPadding() (bool, error) {
	loads := l.loads()
	first := loads[0]
	off := elffile.AlignUp(first.Filesz, wire.Align)
	end := off + uint64(l.wanted())*elffile.ProgSize
	reachesNextSegment := len(loads) > 1 && first.Vaddr+end > loads[1].Vaddr/l.page*l.page
	if first.Off != 0 || first.Filesz != first.Memsz || reachesNextSegment {
		return false, nil
	}
	for _, p := range l.progs {
		if p.Filesz != 0 && p.Off < end && p.Off+p.Filesz > first.Filesz {
			return false, nil
		}
	}
	used, err := lastNonZero(&splice.Window{R: l.in.R}, first.Filesz, min(end, uint64(l.in.Size))-first.Filesz)
	if err != nil || used != 0 || end > l.kept {
		return false, err
	}
	first.Filesz, first.Memsz = end, end
	l.placeProgs(elffile.Prog{Off: off, Vaddr: first.Vaddr + off})
	return true, nil
}
