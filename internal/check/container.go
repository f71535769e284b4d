package check

import (
	"fmt"
	"slices"

	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/format/wire"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/sframe"
)

// A table can have every row right and still be of no use, if a reader cannot find it
// or rejects it. This file checks all that does not depend on the CFI.

// maxFaults bounds the faults listed of one kind.
const maxFaults = 10

// containerChecker checks the rules that do not depend on the CFI: those of the format,
// of its place in the file, and of the Linux unwinder, the strictest reader.
type containerChecker struct {
	*program.Program
	faults, warnings []string
	counts           map[string]int
	rows             []sframe.Row
}

func (c *containerChecker) fault(kind string, args ...any) {
	c.counts[kind]++
	if c.counts[kind] <= maxFaults {
		c.faults = append(c.faults, fmt.Sprintf(kind, args...))
	}
}

func checkContainer(p *program.Program, t *program.Table, inFile bool) (faults, warnings []string) {
	c := containerChecker{Program: p, counts: map[string]int{}}
	if inFile && p.Kind == program.Linked {
		c.faults = p.PlacementFaults(t.Parts[0].Size())
	}
	if len(t.Parts) > 1 {
		c.fault("the section is %d tables concatenated by a linker that does not merge them; readers see only the first", len(t.Parts))
	}
	// Without a section the bytes are the segment's, which some linkers make longer than the table.
	if t.Trailing && (!inFile || p.ELF.TableSection() != nil) {
		c.fault("the table is followed by bytes that belong to none")
	}
	for i := range t.Parts {
		c.header(&t.Parts[i])
		c.funcs(&t.Parts[i])
	}
	more := 0
	for _, count := range c.counts {
		more += max(count-maxFaults, 0)
	}
	if more != 0 {
		c.faults = append(c.faults, fmt.Sprintf("%d more faults of these kinds", more))
	}
	return slices.Compact(c.faults), slices.Compact(c.warnings)
}

func (c *containerChecker) header(part *program.Part) {
	h := &part.Header
	layout := wire.ForVersion(part.Header.Version)
	if h.ABI != c.Arch.ABI {
		c.fault("the table is for %s, the file for %s", part.ABI(), c.Arch.Name)
	}
	if h.Version < c.Arch.Since {
		c.fault("%s does not know %s", part.Version(), c.Arch.Name)
	}
	if unknown := h.Flags &^ layout.Flags; unknown != 0 {
		c.fault("header flags %#x are not defined in %s", unknown, part.Version())
	}
	if missing := layout.NeededFlags &^ h.Flags; missing != 0 && c.Kind == program.Linked {
		c.fault("header flags %#x are missing (1 is sorted, 4 is PC-relative)", missing)
	} else if layout.Flags&^h.Flags&wire.FlagPCRelative != 0 {
		c.warnings = append(c.warnings, "start addresses are not PC-relative (before errata 1); libsframe 2.45 and later look up wrong rows in such a table")
	}
	if h.FixedRA != c.Arch.FixedRA || h.FixedFP != 0 {
		c.fault("the fixed FP and RA offsets are %d and %d, not 0 and %d", h.FixedFP, h.FixedRA, c.Arch.FixedRA)
	}
	if h.AuxLen != 0 || h.FDEsOff != 0 {
		c.fault("the FDEs do not follow the header directly, which readers assume")
	}
	if h.RowsAt() < h.FDEsAt()+uint64(h.NumFDEs)*uint64(layout.FDESize) {
		c.fault("the rows do not lie behind the FDEs")
	}
	if (h.NumFDEs == 0 || h.NumRows == 0) && c.Kind == program.Linked {
		c.fault("the table is empty")
	}
}

func (c *containerChecker) funcs(part *program.Part) {
	var previous sframe.Func
	var firstSegment *program.Range
	total := uint64(0)
	spread := false
	for i := range part.NumFuncs() {
		raw, _ := part.FDE(i)
		total += uint64(raw.NumRows)
		f, err := part.Func(i)
		if err == nil {
			c.rows, err = part.Rows(c.rows[:0], i)
		}
		if err != nil {
			c.fault("%v", err)
			continue
		}
		if i > 0 && part.Sorted() && (f.Start <= previous.Start || f.Start < previous.End()) {
			c.fault("FDE %d at %s does not come after the one before it", i, c.Place(f.Start))
		}
		previous = f
		if segment := c.Segments.Find(f.Start); segment == nil || f.End() > segment.End {
			c.fault("FDE %d at %s does not lie within executable code", i, c.Place(f.Start))
		} else if firstSegment == nil {
			firstSegment = segment
		} else {
			spread = spread || segment != firstSegment
		}
		c.function(i, f, wire.ForVersion(part.Header.Version))
	}
	if total != uint64(part.Header.NumRows) {
		c.fault("the header counts %d rows, the FDEs %d", part.Header.NumRows, total)
	}
	if spread && c.Kind == program.Linked {
		c.warnings = append(c.warnings, "the FDEs lie in several executable segments, for which the proposed Linux unwinder may drop the table")
	}
}

func (c *containerChecker) function(i int, f sframe.Func, layout *wire.Layout) {
	limit := f.Size
	if f.Repeat != 0 {
		limit = uint32(f.Repeat)
	}
	switch {
	case len(c.rows) == 0 && layout.Outermost:
		c.fault("FDE %d at %s has no rows; the format allows that, but the proposed Linux kernel unwinder rejects the whole table for it", i, c.Place(f.Start))
	case len(c.rows) == 0:
		c.fault("FDE %d at %s has no rows", i, c.Place(f.Start))
	case uint64(len(c.rows)) > uint64(f.Size):
		c.fault("FDE %d at %s has more rows (%d) than bytes (%d)", i, c.Place(f.Start), len(c.rows), f.Size)
	case c.rows[0].Offset != 0:
		c.fault("FDE %d at %s has no row at offset 0", i, c.Place(f.Start))
	}
	for n := range c.rows {
		row := &c.rows[n]
		switch {
		case n > 0 && row.Offset <= c.rows[n-1].Offset:
			c.fault("FDE %d at %s: row %d does not come after the one before it", i, c.Place(f.Start), n)
		case row.Offset >= limit:
			c.fault("FDE %d at %s: row %d lies at or past the end", i, c.Place(f.Start), n)
		case max(row.CFA.Reg, row.FP.Reg, row.RA.Reg) >= arch.MaxRegisters:
			c.fault("FDE %d at %s: row %d names a register above 31", i, c.Place(f.Start), n)
		}
	}
}
