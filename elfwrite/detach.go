package elfwrite

import (
	"debug/elf"
	"fmt"
	"slices"

	"github.com/sframegen/sframegen/internal/format/elffile"
	"github.com/sframegen/sframegen/internal/format/wire"
)

// Before a table is added, any old one is taken out of the headers. If we put it
// there, it ends the last segment, and its room is used again. If a linker put it amid
// other loaded bytes, nothing can be moved, so its bytes stay under another name.

func (l *linked) isOurs(s *section) bool {
	return l.isOldTable(s) || (s.Name == oldProgsName || s.Name == paddingName) && s.Type == elf.SHT_PROGBITS && s.Allocated() && s.Index != 0
}

// checkOldTables bounds the work of detach. A linked file has one table.
func (l *linked) checkOldTables() error {
	const limit = 16
	count := 0
	for _, s := range l.sections {
		if l.isOurs(s) {
			count++
		}
	}
	if count > limit {
		return fmt.Errorf("%d sections of SFrame are over the limit of %d", count, limit)
	}
	return nil
}

// detach takes the old table out of the headers, and sets kept. A table at the
// end of the last segment, where we put ours, gives its room back.
func (l *linked) detach() {
	loads := l.loads()
	last := loads[len(loads)-1]
	used, reusable := l.reusable(last)
	l.hasOurTable = l.hasOurTable || reusable && l.in.HasTable()
	l.progs = slices.DeleteFunc(slices.Clone(l.progs), func(p elffile.Prog) bool {
		return p.Type == wire.SegmentType || reusable && used == 0 && p == *last
	})
	if reusable && used != 0 {
		last = l.loads()[len(loads)-1]
		last.Filesz, last.Memsz = used, used
		l.segment = *last
	}
	l.kept = max(elffile.HeaderSize, l.progsEnd())
	for _, p := range l.progs {
		if p.Filesz != 0 && p.Type != elf.PT_NULL {
			l.kept = max(l.kept, p.Off+p.Filesz)
		}
	}
	for _, s := range l.sections {
		switch {
		case !l.isOurs(s):
			if s.Allocated() && s.FileSize() != 0 {
				l.kept = max(l.kept, s.Off+s.Size)
			}
		case !s.Allocated() || reusable && s.Addr >= last.Vaddr:
			s.detached = true
		case l.isInTheWay(s):
			s.Name = staleName
			s.detached = true // renamed, so that the new table does not take its index
		default:
			l.kept = max(l.kept, s.Off+s.FileSize())
			s.Type = elf.SHT_PROGBITS
			s.Name = staleName
		}
	}
}

// isInTheWay reports whether an old table lies among the dynamic linker's own
// tables behind the headers, where lld puts it. Its place is then free room.
func (l *linked) isInTheWay(table *section) bool {
	first := l.loads()[0]
	followed := false
	for _, s := range l.sections {
		if s.Relocates() && int(s.Info) == table.Index {
			return false
		}
		followed = followed || s.Allocated() && (tableTags[s.Type] != nil || s.Type == elf.SHT_NOTE) && s.Off > table.Off && s.Off < first.Filesz
	}
	return followed && first.Off == 0
}

// reusable reports whether last is a segment like those that we add, and how
// many bytes at its start hold other things than our own sections.
func (l *linked) reusable(last *elffile.Prog) (used uint64, ok bool) {
	isHeaderPage := last.Off == 0
	if last == l.loads()[0] || isHeaderPage || last.Flags != elf.PF_R || last.Filesz != last.Memsz {
		return 0, false
	}
	end := last.Off + last.Filesz
	ours := end  // where the first of our own sections starts
	fits := true // all else in the segment is what we would have moved there
	// use notes that a range of the file, which may reach into the segment, holds something else.
	use := func(off, size uint64) {
		if size != 0 && off+size > last.Off {
			used = max(used, off+size-last.Off)
			fits = fits && off >= last.Off && off+size <= end
		}
	}
	use(l.in.Header.Phoff, l.progsEnd()-l.in.Header.Phoff)
	for i := range l.progs {
		if p := &l.progs[i]; p.Type == wire.SegmentType && !l.hasSections() && p.Off >= last.Off && p.Off+p.Filesz <= end {
			ours = min(ours, p.Off)
		} else if p != last && p.Type != wire.SegmentType && p.Type != elf.PT_NULL {
			use(p.Off, p.Filesz)
		}
	}
	for _, s := range l.sections {
		switch {
		case !s.Allocated() || s.Off+s.FileSize() <= last.Off && s.Addr < last.Vaddr || s.Flags&elf.SHF_TLS != 0:
		case l.isOurs(s):
			ours = min(ours, s.Off)
		case s.FileSize() != 0:
			use(s.Off, s.Size)
			fits = fits && (s.Name == interpName || s.Type == elf.SHT_NOTE || tableTags[s.Type] != nil)
		}
	}
	// All that lies between what is used and what is ours must be alignment.
	return used, fits && last.Off+used <= ours && ours-(last.Off+used) < 2*wire.Align
}
