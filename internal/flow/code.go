// Package flow proves stack-trace rows from a program's instructions.
//
// A sweep finds where instructions start and what refers to them. A walk then
// follows every path from a function's entry, and keeps what holds on all of them
// about the registers and the stack. A row has up to two witnesses: a path from a
// certain entry, and a path to a return that finds the stack as it was. Where the
// first is in doubt, the second is required. docs/inference.md lists what is assumed.
package flow

import (
	"slices"
	"sort"

	"github.com/sframegen/sframegen/internal/arch/decode"
	"github.com/sframegen/sframegen/internal/budget"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/sframe"
)

// Known returns the row that other tables give an address, or nil, and how much work it was to find.
type Known func(pc uint64) (frame *sframe.Frame, work int)

// Code is the instructions in some parts of a linked ELF file. It belongs to one goroutine.
type Code struct {
	program    *program.Program
	machine    *decode.Machine
	sp, fp, ra decode.Reg
	described  Known

	frameSymbols uint64 // a bit for each symbol below firstBase that is part of a frame
	entry        entry
	// blank is where a probe starts that is to find a state.
	blank state

	listing    decode.Listing // of the instructions that the sweep has found, in their order
	regions    []region
	recent     *region
	inst       decode.Inst               // room for a look at one instruction
	imports    addrMap[importedFunction] // by the address of its GOT slot
	callees    addrMap[callee]
	idle       []*walk
	idleProbes []*probe
	sites      callSites
	shared     addrSet // the addresses behind a clone, which run on two stacks
	depth      int     // of the walks that wait for a callee's
	steps      int64   // that are left; when they run out, nothing more is proved

	proved      provedRows
	isForTracer bool
	// commit is given each function that has been walked without contradiction.
	commit func(w *walk)
}

// CanRead reports whether there is a decoder for the file's machine.
func CanRead(p *program.Program) bool { return decode.For(p.Arch) != nil }

func newCode(p *program.Program, scope program.Ranges, known Known) (*Code, error) {
	m := decode.For(p.Arch)
	c := &Code{
		program: p, machine: m, described: known, recent: &region{},
		sp: decode.Reg(m.SP), fp: decode.Reg(m.FP), ra: decode.Reg(m.RA),
		proved: provedRows{list: []Row{noRow: {Reason: reason.Unproved}, contested: {Reason: reason.Unproved}}, ids: map[Row]rowID{}},
		steps:  budget.Steps(min(scope.Size(), uint64(p.FileSize))),
	}
	c.frameSymbols = 1<<cfa | 1<<returnAddress | 1<<entryValue(c.fp).symbol
	c.entry = c.newEntry()
	c.blank = c.withEntryValues()
	room := uint64(p.FileSize) // segments can map the same bytes many times over
	for _, r := range scope {
		size := r.End - r.Start
		if size > room || !p.Segments.Holds(r.Start, r.End) {
			continue
		}
		room -= size
		part := region{start: r.Start, end: r.End, bytes: make([]byte, size), marks: make([]marks, size, size+marksInWord)}
		if err := p.ReadCode(part.bytes, r.Start); err != nil {
			return nil, err
		}
		c.regions = append(c.regions, part)
	}
	return c, nil
}

// WithoutStubs returns the ranges that are in no PLT. A lazy stub has no frame of the usual kind.
func WithoutStubs(p *program.Program, code program.Ranges) program.Ranges {
	return slices.DeleteFunc(slices.Clone(code), func(r program.Range) bool { return isStub(p, r.Start) })
}

func isStub(p *program.Program, addr uint64) bool {
	section := p.Text.Find(addr)
	return section != nil && section.IsPLT()
}

func (c *Code) regionAt(addr uint64) *region {
	if addr-c.recent.start < uint64(len(c.recent.bytes)) {
		return c.recent
	}
	return c.searchRegion(addr)
}

func (c *Code) searchRegion(addr uint64) *region {
	if len(c.regions) == 0 || addr < c.regions[0].start || addr >= c.regions[len(c.regions)-1].end {
		return nil
	}
	i := sort.Search(len(c.regions), func(i int) bool { return c.regions[i].end > addr })
	if c.regions[i].start > addr {
		return nil
	}
	c.recent = &c.regions[i]
	return c.recent
}

func (c *Code) marksAt(addr uint64) marks {
	if at := addr - c.recent.start; at < uint64(len(c.recent.marks)) {
		return c.recent.marks[at]
	}
	return c.searchMarks(addr)
}

func (c *Code) searchMarks(addr uint64) marks {
	if r := c.searchRegion(addr); r != nil {
		return r.marks[addr-r.start]
	}
	return 0
}

func (c *Code) mark(addr uint64, m marks) {
	if r := c.regionAt(addr); r != nil {
		r.marks[addr-r.start] |= m
	}
}

// fetch decodes the instruction at addr, and reports whether it is one that a program would run.
// It is fastest if in holds the instruction before.
func (c *Code) fetch(in *decode.Inst, addr uint64) bool {
	c.steps--
	number, isBehind := in.Behind(addr)
	if !isBehind {
		r := c.regionAt(addr)
		if r == nil {
			return false
		}
		at := addr - r.start
		number = r.numberAt(at)
		if r.marks[at]&isStart == 0 || number >= c.listing.Len() {
			c.machine.Decode(in, r.bytes[at:], addr)
			return in.Flow != decode.Invalid && !in.IsOdd && c.steps >= 0
		}
	}
	c.listing.Read(in, number, addr)
	return in.Flow != decode.Invalid && c.steps >= 0
}

// skipPadding returns the first address from addr on that holds no filler, or that is jumped to.
func (c *Code) skipPadding(addr uint64) uint64 {
	r := c.regionAt(addr)
	for ; r != nil && addr < r.end; addr++ {
		c.steps--
		m := r.marks[addr-r.start]
		if m&isStart != 0 && m&isPadding == 0 || m&(isEntry|isTarget) != 0 {
			break
		}
	}
	return addr
}
