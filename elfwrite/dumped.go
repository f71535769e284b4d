package elfwrite

import (
	"debug/elf"
	"fmt"
	"slices"
	"strings"

	"github.com/sframegen/sframegen/internal/format/elffile"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/sys/splice"
)

// Some Lisp systems, such as GCL and Emacs before 27, save a running process as
// a new program. Its heap becomes the end of its last segment, and when it runs
// again the heap goes on from there, over the place where our segment would be.
// No header says so, but dumping leaves traces that no linker does.

// refuseDumpedImage returns a refusal if the program owns the memory behind its last segment.
func (l *linked) refuseDumpedImage() error {
	// A heap with pointers in it can be saved only at a fixed address.
	heap := l.lastLoad()
	if l.in.Type() != elf.ET_EXEC || heap.Flags&elf.PF_W == 0 {
		return nil
	}
	for _, findTrace := range []func(*elffile.Prog) (string, error){l.repeatedData, l.savedBSS, l.savedBreak} {
		trace, err := findTrace(heap)
		if err != nil {
			return err
		}
		if trace != "" {
			return reason.Refuse(reason.DumpedImage, "a dumped memory image (%s): its heap goes on behind its last segment, "+
				"where the table would lie", trace)
		}
	}
	return nil
}

// repeatedData finds the copies of .data that unexec adds for the heap, one for each dump.
func (l *linked) repeatedData(heap *elffile.Prog) (string, error) {
	count := 0
	for _, s := range l.sections {
		if s.Name == ".data" && s.Allocated() && s.Addr >= heap.Vaddr {
			count++
		}
	}
	if count < 2 {
		return "", nil
	}
	return fmt.Sprintf("it has %d sections named .data", count), nil
}

// savedBSS finds a .bss with values in it. Where a linker puts one into the
// file, or we do, it holds only zeros.
func (l *linked) savedBSS(*elffile.Prog) (string, error) {
	bss := l.in.Section(".bss")
	if bss == nil {
		return "", nil
	}
	off, inFile, _ := l.in.Mapped(bss.Addr)
	used, err := lastNonZero(&splice.Window{R: l.in.R}, off, min(inFile, bss.Size))
	if used == 0 {
		return "", err
	}
	return "its .bss holds saved values", err
}

// savedBreak is for images whose section headers do not tell. Such an image
// has no .bss at its end, and remembers where its heap ended.
func (l *linked) savedBreak(heap *elffile.Prog) (string, error) {
	end := heap.Vaddr + heap.Memsz
	wasBSS := func(s *section) bool { return strings.Contains(s.Name, "bss") && s.Size != 0 && s.Addr >= heap.Vaddr }
	if heap.Memsz != heap.Filesz || slices.ContainsFunc(l.sections, wasBSS) {
		return "", nil
	}
	const wordSize = 8
	skip := min(-heap.Vaddr%wordSize, heap.Filesz)
	trace := ""
	window := splice.Window{R: l.in.R}
	err := window.Scan(heap.Off+skip, heap.Filesz-skip, splice.WindowSize, 0, func(piece []byte, _ uint64) {
		for ; len(piece) >= wordSize; piece = piece[wordSize:] {
			if l.in.Order.U64(piece) == end {
				trace = fmt.Sprintf("it has no .bss, and its data points to its own end at %#x", end)
			}
		}
	})
	return trace, err
}
