package program

import (
	"fmt"
	"iter"
	"math"
	"slices"
	"strings"

	"github.com/sframegen/sframegen/cfi"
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
	var err error
	if len(p.ELF.Sections) == 0 {
		c.Funcs, err = p.readUnnamedEHFrame(c)
	} else {
		c.Funcs, err = p.readSections(c, p.ELF, p.Segments, ".eh_frame")
	}
	if err != nil {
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
		return nil, p.whyNoCFI(c)
	}
	return c, nil
}

func (p *Program) readCompactUnwind() (*CFI, error) {
	table, err := p.macho.Read()
	if err != nil {
		return nil, err
	}
	c := &CFI{Source: "__unwind_info + __eh_frame", Size: table.Size, Warnings: table.Warnings}
	for _, e := range table.Entries {
		if e.FDE == nil {
			c.Unencoded = append(c.Unencoded, Range{Start: e.Start, End: e.End})
		} else {
			c.Funcs = append(c.Funcs, Func(e))
		}
	}
	if len(c.Funcs) == 0 {
		return nil, reason.Refuse(reason.NoCFI, "__unwind_info describes no function")
	}
	return c, nil
}

// addDebugFrame adds the functions that .eh_frame lacks.
func (p *Program) addDebugFrame(c *CFI) error {
	file, extra := p.ELF, CFI{}
	if p.debug != nil {
		file = p.debug
	}
	// Linkers leave the FDEs of discarded code here, near address 0, which may be
	// in an executable segment. It is never in a code section.
	funcs, err := p.readSections(&extra, file, p.Text, ".debug_frame", ".zdebug_frame")
	funcs = slices.DeleteFunc(funcs, func(f Func) bool {
		next := c.Search(f.Start)
		return f.Start == 0 || !p.Segments.Holds(f.Start, f.End) || next < len(c.Funcs) && c.Funcs[next].Start < f.End
	})
	c.Warnings = append(c.Warnings, extra.Warnings...)
	if err != nil || len(funcs) == 0 {
		return err
	}
	if c.Source = ".debug_frame"; len(c.Funcs) != 0 {
		c.Source = ".eh_frame + .debug_frame"
	}
	c.Funcs, c.Size, c.Raw = append(c.Funcs, separate(funcs)...), c.Size+extra.Size, append(c.Raw, extra.Raw...)
	sortFuncs(c.Funcs)
	return nil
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

// readSections returns the FDEs within code from all sections with one of the names.
func (p *Program) readSections(c *CFI, f *elffile.File, code Ranges, names ...string) (funcs []Func, err error) {
	total := uint64(0)
	for i := range f.Sections {
		s := &f.Sections[i]
		if !slices.Contains(names, s.Name) {
			continue
		}
		data, addr, err := p.unwindData(f, s)
		if total += uint64(len(data)); err == nil {
			err = elffile.CheckUnwindSize(s.Name, total)
		}
		if err != nil {
			return nil, err
		}
		config := p.cfiConfig(addr)
		config.DebugFrame = s.Name != ".eh_frame"
		section, err := cfi.Parse(data, config)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", s.Name, err)
		}
		c.Size, c.Raw = c.Size+s.FileSize(), append(c.Raw, RawSection{data, addr, config.DebugFrame})
		c.warn(s.Name, section.Faults, math.MaxInt)
		funcs = appendFuncs(funcs, section, code)
	}
	return funcs, nil
}

func (c *CFI) warn(section string, faults []*cfi.Error, end int) {
	for _, fault := range faults {
		if fault.Offset < end {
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
	case len(c.Warnings) != 0:
		return fmt.Errorf("no function's CFI can be read: %s", c.Warnings[0])
	case p.isGo():
		return reason.Refuse(reason.GoProgram, "a pure Go program has no .eh_frame, and Go's .debug_frame would give wrong rows "+
			"(it omits the saved frame pointer); Go keeps frame pointers on x86-64 and AArch64, so tracers need no table there")
	case p.Kind == Object && slices.ContainsFunc(p.ELF.Sections, isBytecode):
		return errLTO
	case len(p.ELF.Sections) == 0:
		return reason.Refuse(reason.NoCFI, "no CFI: there are no section headers, and PT_GNU_EH_FRAME leads to no function")
	}
	return reason.Refuse(reason.NoCFI, "no CFI: neither .eh_frame nor .debug_frame describes a function")
}
