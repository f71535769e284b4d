package program

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/sframegen/sframegen/cfi"
	"github.com/sframegen/sframegen/internal/budget"
	"github.com/sframegen/sframegen/internal/elffile"
	"github.com/sframegen/sframegen/internal/large"
	"github.com/sframegen/sframegen/internal/reason"
)

// CFI is what a file says about its stack frames.
type CFI struct {
	Funcs     []Func // sorted, without overlaps
	Unencoded Ranges // Mach-O functions for which the table says "no information"
	Source    string // the sections that it came from
	Size      uint64 // of those sections in the file, with their index
	Warnings  []string
	Raw       []RawSection // for a second opinion
	// Dismissed are the ranges of FDEs in .debug_frame that were read and not used.
	Dismissed map[Span]bool

	fdes     int // that were read, used or not
	unproved int // FDEs in .debug_frame that may be those of discarded functions
}

// RawSection is a CFI section, relocated and decompressed.
type RawSection struct {
	Data       []byte
	Addr       uint64
	DebugFrame bool
}

// Func is code that one FDE alone describes: all of the FDE's range, unless others overlap it.
type Func struct {
	Start, End uint64
	FDE        *cfi.FDE // nil where FDEs contradict each other
}

// CallSitesOnly is what every output says about rows from compact unwind.
const CallSitesOnly = "rows from compact unwind are exact at call sites, not in prologues and epilogues"

func (p *Program) readCFI() (*CFI, error) {
	if p.macho != nil {
		return p.readCompactUnwind()
	}
	c := &CFI{Source: ".eh_frame"}
	sections, err := p.readSections(c, p.ELF, ".eh_frame")
	if err != nil {
		return nil, err
	}
	for _, section := range sections {
		c.Funcs = appendFuncs(c.Funcs, section, p.Segments)
	}
	if err := p.addIndexedFrames(c); err != nil {
		return nil, err
	}
	if index := p.ELF.Section(".eh_frame_hdr"); index != nil {
		c.Size += index.FileSize()
	}
	c.Funcs = separate(c.Funcs)
	if !p.isGo() {
		if err := p.addDebugFrame(c); err != nil {
			return nil, err
		}
	}
	if len(c.Funcs) == 0 {
		return c, p.whyNoCFI(c)
	}
	return c, nil
}

func (p *Program) readCompactUnwind() (*CFI, error) {
	table, err := p.macho.Read()
	if err != nil {
		return nil, err
	}
	c := &CFI{Source: table.Source, Size: table.Size, Warnings: table.Warnings}
	for _, e := range table.Entries {
		if e.FDE == nil {
			c.Unencoded = append(c.Unencoded, Range{Start: e.Start, End: e.End})
		} else {
			c.Funcs = append(c.Funcs, Func(e))
		}
	}
	if table.MayOverlap {
		c.Funcs = separate(c.Funcs)
	}
	if len(c.Funcs) == 0 {
		return nil, reason.Refuse(reason.NoCFI, "no function is described in %s", table.Source)
	}
	return c, nil
}

// Search returns the index of the first function that ends after addr.
func (c *CFI) Search(addr uint64) int {
	i, _ := slices.BinarySearchFunc(c.Funcs, addr, func(f Func, addr uint64) int {
		if f.End <= addr {
			return -1
		}
		return 1
	})
	return i
}

// Gaps yields the parts of [start, end) that have no CFI.
func (c *CFI) Gaps(start, end uint64) iter.Seq2[uint64, uint64] {
	return func(yield func(start, end uint64) bool) {
		at := start
		for _, f := range c.Funcs[c.Search(start):] {
			if f.Start >= end {
				break
			}
			if f.Start > at && !yield(at, f.Start) {
				return
			}
			at = f.End
		}
		if at < end {
			yield(at, end)
		}
	}
}

// readSections parses all sections with one of the names.
func (p *Program) readSections(c *CFI, f *elffile.File, names ...string) (sections []*cfi.Section, err error) {
	total := uint64(0)
	for i := range f.Sections {
		s := &f.Sections[i]
		if !slices.Contains(names, s.Name) {
			continue
		}
		data, addr, err := p.unwindData(f, s)
		if err != nil {
			return nil, err
		}
		total += uint64(len(data))
		if err := cmp.Or(elffile.CheckUnwindSize(s.Name, total), budget.CFIBytes.Check(total, f.Size)); err != nil {
			return nil, err
		}
		config := p.cfiConfig(addr)
		config.DebugFrame = s.Name != ".eh_frame"
		section, err := cfi.Parse(data, config)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", s.Name, err)
		}
		c.Size, c.Raw = c.Size+s.FileSize(), append(c.Raw, RawSection{data, addr, config.DebugFrame})
		c.warn(s.Name, section.Faults)
		c.fdes += len(section.FDEs)
		sections = append(sections, section)
	}
	return sections, nil
}

func (c *CFI) warn(section string, faults []*cfi.Error) {
	const maxWarnings = 100
	for _, fault := range faults {
		if len(c.Warnings) < maxWarnings {
			c.Warnings = append(c.Warnings, fmt.Sprintf("%s: a record is left out: %v", section, fault))
		}
	}
}

func appendFuncs(funcs []Func, section *cfi.Section, code Ranges) []Func {
	if funcs == nil {
		funcs = large.Make[Func](len(section.FDEs))
	}
	home := &Range{}
	for i := range section.FDEs {
		f := &section.FDEs[i]
		if f.Start < home.Start || f.Start >= home.End {
			if r := code.Find(f.Start); r != nil {
				home = r
			}
		}
		if f.Size != 0 && f.Start >= home.Start && f.Start+f.Size <= home.End {
			funcs = append(funcs, Func{Start: f.Start, End: f.Start + f.Size, FDE: f})
		}
	}
	return funcs
}

func (p *Program) cfiConfig(addr uint64) cfi.Config {
	a := p.Arch
	// Unwinders on these machines give textrel and datarel pointers a base of 0.
	return cfi.Config{
		Addr: addr, BigEndian: a.Order.Big, SP: a.SP, FP: a.FP, PC: a.PC, SignsRA: a.SignsRA,
		ReadPointer: func(addr uint64) (uint64, bool) {
			b, err := p.ELF.ReadMapped(addr, 8)
			if err != nil {
				return 0, false
			}
			return a.Order.U64(b), true
		},
	}
}

// isGo reports whether Go's compiler made some of the code. Its .debug_frame
// omits the saved frame pointer and has another CFA on s390x.
func (p *Program) isGo() bool {
	return slices.ContainsFunc(p.ELF.Sections, func(s elffile.Section) bool {
		return s.Name == ".go.buildinfo" || s.Name == ".note.go.buildid" || strings.HasSuffix(s.Name, ".gopclntab")
	})
}

func (p *Program) whyNoCFI(c *CFI) error {
	isBytecode := func(s elffile.Section) bool { return strings.HasPrefix(s.Name, ".gnu.lto_") }
	switch {
	case len(c.Warnings) != 0 && c.unproved == 0:
		return fmt.Errorf("no function's CFI can be read: %s", c.Warnings[0])
	case p.isGo():
		return reason.Refuse(reason.GoProgram, "a pure Go program has no .eh_frame, and Go's .debug_frame would give wrong rows "+
			"(it omits the saved frame pointer); Go keeps frame pointers on x86-64 and AArch64, so tracers need no table there")
	case p.Kind == Object && slices.ContainsFunc(p.ELF.Sections, isBytecode):
		return errLTO
	case c.unproved != 0:
		return reason.Refuse(reason.NoCFI, "no CFI: %s", c.Warnings[len(c.Warnings)-1])
	case len(p.ELF.Sections) == 0:
		return reason.Refuse(reason.NoCFI, "no CFI: there are no section headers, and PT_GNU_EH_FRAME leads to no function")
	}
	return reason.Refuse(reason.NoCFI, "no CFI: neither .eh_frame nor .debug_frame describes a function")
}

// CFIOrNone treats a file without CFI as one with no functions, and warns of that.
func (p *Program) CFIOrNone() (*CFI, error) {
	source, err := p.CFI()
	if why := reason.Of(err); why != reason.NoCFI && why != reason.GoProgram {
		return source, err
	}
	none := &CFI{Warnings: []string{err.Error()}}
	if source != nil {
		none.Raw, none.Dismissed = source.Raw, source.Dismissed
	}
	return none, nil
}
