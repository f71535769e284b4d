package elfwrite

import (
	"debug/elf"
	"slices"

	"github.com/sframegen/sframegen/internal/elffile"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/splice"
	"github.com/sframegen/sframegen/internal/wire"
)

// wanted returns how many program headers the output has.
func (l *linked) wanted() int {
	if l.segment.Type == elf.PT_LOAD {
		return len(l.progs) + 1
	}
	return len(l.progs) + 2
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

// makeRoom finds slots for the new program headers by the least invasive way
// that works. The table must stay behind the ELF header: strip destroys any
// file that has it elsewhere.
func (l *linked) makeRoom() error {
	for dropped := true; dropped && !l.hasRoom(); {
		dropped = l.drop(func(p elffile.Prog) bool { return p.Type == elf.PT_NULL })
	}
	if l.hasRoom() {
		return nil
	}
	if err := l.checkProgCount(); err != nil {
		return err
	}
	ways := []func() (bool, error){l.growInPlace, l.addFrontPage, l.dropRedundantHeaders}
	if !l.hasSections() {
		ways = []func() (bool, error){l.useFirstPadding}
	}
	for _, way := range ways {
		if done, err := way(); done || err != nil {
			return err
		}
	}
	if first := l.loads()[0]; (first.Vaddr-first.Off)%l.page != 0 || first.Vaddr < first.Off || l.segment.Type == elf.PT_LOAD {
		return reason.Refuse(reason.NoRoom, "no room for two more program headers, and they cannot be moved")
	}
	if !l.options.MoveHeaders {
		return reason.Refuse(reason.NoRoom, "no room for two more program headers; relink with spare ones, "+
			"or use --move-headers and do not strip the file afterwards")
	}
	l.moveProgs = true
	l.warn("the program headers were moved to the end: do not strip this file")
	return nil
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

// dropRedundantHeaders gives up headers, the least useful first, until the rest fits.
func (l *linked) dropRedundantHeaders() (bool, error) {
	all := slices.Clone(l.progs)
	property := l.in.Prog(elf.PT_GNU_PROPERTY)
	for _, spare := range []struct {
		match   func(elffile.Prog) bool
		warning string
	}{
		{match: func(p elffile.Prog) bool { return p.Type == elf.PT_PHDR && !l.isProgram() }},
		{match: func(p elffile.Prog) bool {
			return p.Type == elf.PT_NOTE && property != nil && p.Off == property.Off && p.Filesz == property.Filesz
		}},
		{l.holdsOnlyLabels, "a PT_NOTE with only ABI-tag or package notes was dropped for room; the notes stay as sections"},
	} {
		if !l.drop(spare.match) {
			continue
		}
		if spare.warning != "" {
			l.warn(spare.warning)
		}
		if l.hasRoom() {
			return true, nil
		}
		if done, err := l.growInPlace(); done || err != nil {
			return done, err
		}
	}
	l.progs, l.result.Warnings = all, nil
	return false, nil
}

// Owners and types of the notes that we know.
const (
	noteABITag   = 1
	noteGoldVer  = 4
	noteProperty = 5
	noteGoID     = 4
	notePackage  = 0xcafe1a7e
	noteDlopen   = 0x407c0c0a
)

func isLabel(n elffile.Note) bool {
	return n.Owner == "GNU" && n.Type == noteABITag || n.Owner == "FDO" && n.Type == notePackage
}

// isPlainData reports whether a note is known to hold no self-relative pointer.
func isPlainData(n elffile.Note) bool {
	return isLabel(n) || n.IsBuildID() || n.Owner == "GNU" && (n.Type == noteGoldVer || n.Type == noteProperty) ||
		n.Owner == "Go" && n.Type == noteGoID || n.Owner == "FDO" && n.Type == noteDlopen
}

// notesAre reports whether a range is filled with notes that all pass test.
func (l *linked) notesAre(off, size, align uint64, test func(elffile.Note) bool) bool {
	if size > maxPage {
		return false
	}
	b, err := l.in.Read(off, size)
	notes, whole := elffile.DecodeNotes(b, align, l.in.Order)
	return err == nil && whole && !slices.ContainsFunc(notes, func(n elffile.Note) bool { return !test(n) })
}

func (l *linked) holdsOnlyLabels(p elffile.Prog) bool {
	// Other systems' kernels choose the ABI by that note.
	abi := elf.OSABI(l.in.Header.Ident[elf.EI_OSABI])
	return (abi == elf.ELFOSABI_NONE || abi == elf.ELFOSABI_LINUX) && p.Type == elf.PT_NOTE && l.notesAre(p.Off, p.Filesz, p.Align, isLabel)
}

// useFirstPadding moves the program headers into the padding behind the first
// segment. It is for files without section headers, in which nothing is known
// to be movable, and which strip leaves alone.
func (l *linked) useFirstPadding() (bool, error) {
	loads := l.loads()
	first := loads[0]
	off := elffile.AlignUp(first.Filesz, wire.Align)
	end := off + uint64(l.wanted())*elffile.ProgSize
	if first.Off != 0 || first.Filesz != first.Memsz || len(loads) > 1 && first.Vaddr+end > loads[1].Vaddr/l.page*l.page {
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
