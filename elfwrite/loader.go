package elfwrite

import (
	"debug/elf"
	"fmt"

	"github.com/sframegen/sframegen/internal/format/elffile"
	"github.com/sframegen/sframegen/internal/reason"
)

// Linux before 6.7 maps a program's interpreter, its loader, more crudely than
// the program. It takes the .bss to lie behind the last segment, and clears the
// rest of that segment's last page. With our read-only segment at the end, the
// real .bss would stay unmapped and the clearing would fail. So a loader's .bss
// is written into the file, and our segment fills whole pages.
//
// Nothing marks a file as a loader. Any that can start without libraries can
// serve as one, and klibc's looks like any other static program.

const (
	// No real loader's .bss comes near these.
	maxLoaderBSS        = 16 << 20
	maxStaticProgramBSS = 1 << 20
)

// canBeLoader reports whether another program could name this file as its interpreter.
func (l *linked) canBeLoader() bool {
	_, needsLibraries := l.dynamic[elf.DT_NEEDED]
	return l.in.Header.Entry != 0 && !needsLibraries && !l.in.HasGoCode()
}

// isSurelyLoader reports whether the file is not also a program in its own right.
func (l *linked) isSurelyLoader() bool { return l.canBeLoader() && !l.in.IsDeclaredProgram(l.dynamic) }

// getsLoaderLayout reports whether the file will still serve as a loader afterwards.
func (l *linked) getsLoaderLayout() bool {
	if !l.canBeLoader() {
		return false
	}
	loads := l.loads()
	last := loads[len(loads)-1]
	if l.segment.Type == elf.PT_LOAD && !l.segmentIsNew {
		// An earlier run has decided, and its segment now comes last.
		data := loads[len(loads)-2]
		return data.Memsz == data.Filesz
	}
	bss := last.Memsz - last.Filesz
	limit := uint64(maxStaticProgramBSS)
	if l.isSurelyLoader() {
		limit = maxLoaderBSS
	}
	// A segment that is all .bss has no place in the file yet.
	isLastInFile := last.Filesz == 0 || last.Off+last.Filesz == l.kept+l.shift
	return bss == 0 || bss <= limit && isLastInFile
}

// prepareLoader writes out the .bss of a file that may be a loader. It refuses a
// loader for which that cannot be done, and warns of a program.
func (l *linked) prepareLoader() error {
	last := l.lastLoad()
	problem := fmt.Sprintf("its .bss of %d bytes is too large to write out, or not last in the file", last.Memsz-last.Filesz)
	switch {
	case l.getsLoaderLayout():
		l.writeOutBSS(last)
	case l.isSurelyLoader():
		return reason.Refuse(reason.NoRoom, "Linux before 6.7 could not start this dynamic loader: %s", problem)
	case l.canBeLoader() && l.in.Prog(elf.PT_TLS) == nil:
		// With thread-local data it is no loader: start-up code finds that data
		// through AT_PHDR, which in a loader describes the other program.
		l.warn("it still runs as a program, but before Linux 6.7 not as another program's loader: " + problem)
	}
	return nil
}

// writeOutBSS backs all of the last segment with the file.
func (l *linked) writeOutBSS(last *elffile.Prog) {
	size := last.Memsz - last.Filesz
	if size == 0 {
		return
	}
	if last.Filesz == 0 {
		end := l.kept + l.shift
		last.Off = end + (last.Vaddr-end)%l.page
	}
	l.patches = append(l.patches, patch{last.Off + last.Filesz, make([]byte, size)})
	last.Filesz = last.Memsz
	for _, s := range l.sections {
		if s.Type == elf.SHT_NOBITS && s.Allocated() && s.Flags&elf.SHF_TLS == 0 && s.Addr >= last.Vaddr {
			s.Type = elf.SHT_PROGBITS
			s.Off = last.Off + s.Addr - last.Vaddr
		}
	}
}

// padSegment makes our segment end with a page.
func (l *linked) padSegment() {
	rest := -(l.segment.Vaddr + l.segment.Memsz) % l.page
	if rest != 0 {
		l.store(l.reserve(elf.PT_NULL, rest, 1), paddingName, elf.SHT_PROGBITS, make([]byte, rest))
	}
}
