// Package dwarf makes rows from DWARF call frame information: .eh_frame, and
// .debug_frame for the functions that it lacks. It finds the sections, decides
// which FDEs describe live code, and translates their rules into SFrame's terms.
package dwarf

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/sframegen/sframegen/cfi"
	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/budget"
	"github.com/sframegen/sframegen/internal/format/elffile"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/rows"
	"github.com/sframegen/sframegen/internal/sys/large"
)

// CFI is the call frame information of a file. It is a rows.Source.
type CFI struct {
	Sections string // the names of those that gave functions
	Size     uint64 // of those sections in the file, with their index
	Warnings []string
	Damaged  bool // some record could not be read

	// Raw and Dismissed are for a second opinion. Dismissed holds the ranges of
	// the FDEs in .debug_frame that were read and not used.
	Raw       []RawSection
	Dismissed map[program.Span]bool

	program *program.Program
	fdes    []cfi.FDE   // all that were read; a function's Index counts in these
	funcs   []rows.Func // sorted, without overlaps
}

// RawSection is a CFI section, relocated and decompressed.
type RawSection struct {
	Data       []byte
	Addr       uint64
	DebugFrame bool
}

// contested is the Index of code for which several FDEs contradict each other.
const contested = -1

// Read finds the CFI of a file. A file without any gives a CFI without functions.
// skipDebugFrame is for files whose .debug_frame is known to mislead.
func Read(p *program.Program, skipDebugFrame bool) (*CFI, error) {
	c := &CFI{program: p, Sections: ".eh_frame"}
	if p.MachO != nil {
		return c, c.readMachO()
	}
	size, err := c.readSections(p.ELF, ".eh_frame")
	if err != nil {
		return nil, err
	}
	c.Size = size
	c.addFuncs(0, p.Segments)
	if index := p.ELF.Section(".eh_frame_hdr"); index != nil {
		c.Size += index.FileSize()
	}
	if err := c.addIndexedFrames(); err != nil {
		return nil, err
	}
	c.funcs = c.separate(c.funcs)
	if skipDebugFrame {
		return c, nil
	}
	return c, c.addDebugFrame()
}

// Funcs implements rows.Source.
func (c *CFI) Funcs(*rows.List) ([]rows.Func, error) { return c.funcs, nil }

// FDE returns the FDE of one of c's functions, or nil where FDEs contradict each other.
func (c *CFI) FDE(f rows.Func) *cfi.FDE {
	if f.Index == contested {
		return nil
	}
	return &c.fdes[f.Index]
}

func (c *CFI) readMachO() error {
	c.Sections = "__eh_frame"
	data, addr, err := c.program.MachO.SectionData("__eh_frame")
	if err != nil {
		return err
	}
	c.Size = uint64(len(data))
	if err := c.parse("__eh_frame", RawSection{Data: data, Addr: addr}); err != nil {
		return err
	}
	c.addFuncs(0, c.program.Segments)
	c.funcs = c.separate(c.funcs)
	return nil
}

// readSections parses all sections with one of the names, and returns their size in the file.
func (c *CFI) readSections(f *elffile.File, names ...string) (size uint64, err error) {
	decompressed := uint64(0)
	for i := range f.Sections {
		s := &f.Sections[i]
		if !slices.Contains(names, s.Name) {
			continue
		}
		data, addr, err := c.program.UnwindData(f, s)
		if err != nil {
			return 0, err
		}
		size += s.FileSize()
		decompressed += uint64(len(data))
		if err := cmp.Or(elffile.CheckUnwindSize(s.Name, decompressed), budget.CFIBytes.Check(decompressed, f.Size)); err != nil {
			return 0, err
		}
		if err := c.parse(s.Name, RawSection{Data: data, Addr: addr, DebugFrame: s.Name != ".eh_frame"}); err != nil {
			return 0, err
		}
	}
	return size, nil
}

// parse appends the FDEs of a section to c.fdes.
func (c *CFI) parse(name string, raw RawSection) error {
	section, err := cfi.Parse(raw.Data, c.configOf(&raw))
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	c.Raw = append(c.Raw, raw)
	if c.fdes == nil {
		c.fdes = section.FDEs
	} else {
		c.fdes = append(c.fdes, section.FDEs...)
	}
	const maxWarnings = 100
	for _, fault := range section.Faults {
		c.Damaged = true
		if len(c.Warnings) < maxWarnings {
			c.Warnings = append(c.Warnings, fmt.Sprintf("%s: a record is left out: %v", name, fault))
		}
	}
	return nil
}

func (c *CFI) configOf(raw *RawSection) cfi.Config {
	config := configFor(c.program.Arch)
	config.Addr = raw.Addr
	config.DebugFrame = raw.DebugFrame
	config.ReadPointer = c.program.ReadPointer
	return config
}

// configFor leaves the bases of textrel and datarel pointers at 0, as the unwinders of these machines do.
func configFor(a *arch.Arch) cfi.Config {
	return cfi.Config{BigEndian: a.Order.Big, SP: a.SP, FP: a.FP, PC: a.PC, SignsRA: a.SignsRA}
}

// addFuncs makes a function of each FDE from the first on that lies within one range of code.
func (c *CFI) addFuncs(first int, code program.Ranges) {
	if c.funcs == nil {
		c.funcs = large.Make[rows.Func](len(c.fdes))
	}
	home := &program.Range{}
	for i := first; i < len(c.fdes); i++ {
		f := &c.fdes[i]
		if f.Start < home.Start || f.Start >= home.End {
			home = cmp.Or(code.Find(f.Start), home)
		}
		if f.Size != 0 && f.Start >= home.Start && f.Start+f.Size <= home.End {
			c.funcs = append(c.funcs, c.wholeFunc(i))
		}
	}
}

func (c *CFI) wholeFunc(index int) rows.Func {
	f := &c.fdes[index]
	return rows.Func{Start: f.Start, End: f.Start + f.Size, Index: int32(index), Origin: rows.CFI}
}
