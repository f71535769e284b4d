package check

import (
	"fmt"
	"slices"

	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/wire"
	"github.com/sframegen/sframegen/sframe"
)

// maxFaults bounds the faults listed of one kind.
const maxFaults = 10

// auditor checks the rules that do not depend on the CFI: those of the format,
// of its place in the file, and of the Linux unwinder, the strictest reader.
type auditor struct {
	*program.Program
	faults, warnings []string
	counts           map[string]int
	rows             []sframe.Row
}

func (a *auditor) fault(kind string, args ...any) {
	if a.counts[kind]++; a.counts[kind] <= maxFaults {
		a.faults = append(a.faults, fmt.Sprintf(kind, args...))
	}
}

func audit(p *program.Program, t *program.Table, inFile bool) (faults, warnings []string) {
	a := auditor{Program: p, counts: map[string]int{}}
	if inFile && p.Kind == program.Linked {
		a.faults = p.PlacementFaults(t.Parts[0].Size())
	}
	if len(t.Parts) > 1 {
		a.fault("the section is %d tables concatenated by a linker that does not merge them; readers see only the first", len(t.Parts))
	}
	// Without a section the bytes are the segment's, which some linkers make longer than the table.
	if t.Trailing && (!inFile || p.ELF.TableSection() != nil) {
		a.fault("the table is followed by bytes that belong to none")
	}
	for i := range t.Parts {
		a.header(&t.Parts[i])
		a.funcs(&t.Parts[i])
	}
	more := 0
	for _, count := range a.counts {
		more += max(count-maxFaults, 0)
	}
	if more != 0 {
		a.faults = append(a.faults, fmt.Sprintf("%d more faults of these kinds", more))
	}
	return slices.Compact(a.faults), slices.Compact(a.warnings)
}

func (a *auditor) header(part *program.Part) {
	h, layout := &part.Header, wire.ForVersion(part.Header.Version)
	if h.ABI != a.Arch.ABI {
		a.fault("the table is for %s, the file for %s", part.ABI(), a.Arch.Name)
	}
	if h.Version < a.Arch.Since {
		a.fault("%s does not know %s", part.Version(), a.Arch.Name)
	}
	if unknown := h.Flags &^ layout.Flags; unknown != 0 {
		a.fault("header flags %#x are not defined in %s", unknown, part.Version())
	}
	if missing := layout.NeededFlags &^ h.Flags; missing != 0 && a.Kind == program.Linked {
		a.fault("header flags %#x are missing (1 is sorted, 4 is PC-relative)", missing)
	} else if layout.Flags&^h.Flags&wire.FlagPCRelative != 0 {
		a.warnings = append(a.warnings, "start addresses are not PC-relative (before errata 1); libsframe 2.45 and later look up wrong rows in such a table")
	}
	if h.FixedRA != a.Arch.FixedRA || h.FixedFP != 0 {
		a.fault("the fixed FP and RA offsets are %d and %d, not 0 and %d", h.FixedFP, h.FixedRA, a.Arch.FixedRA)
	}
	if h.AuxLen != 0 || h.FDEsOff != 0 {
		a.fault("the FDEs do not follow the header directly, which readers assume")
	}
	if h.RowsAt() < h.FDEsAt()+uint64(h.NumFDEs)*uint64(layout.FDESize) {
		a.fault("the rows do not lie behind the FDEs")
	}
	if (h.NumFDEs == 0 || h.NumRows == 0) && a.Kind == program.Linked {
		a.fault("the table is empty")
	}
}

func (a *auditor) funcs(part *program.Part) {
	var previous sframe.Func
	var firstSegment *program.Range
	total, spread := uint64(0), false
	for i := range part.NumFuncs() {
		raw, _ := part.FDE(i)
		total += uint64(raw.NumRows)
		f, err := part.Func(i)
		if err == nil {
			a.rows, err = part.Rows(a.rows[:0], i)
		}
		if err != nil {
			a.fault("%v", err)
			continue
		}
		if i > 0 && part.Sorted() && (f.Start <= previous.Start || f.Start < previous.End()) {
			a.fault("FDE %d at %s does not come after the one before it", i, a.Place(f.Start))
		}
		previous = f
		if segment := a.Segments.Find(f.Start); segment == nil || f.End() > segment.End {
			a.fault("FDE %d at %s does not lie within executable code", i, a.Place(f.Start))
		} else if firstSegment == nil {
			firstSegment = segment
		} else {
			spread = spread || segment != firstSegment
		}
		a.function(i, f, wire.ForVersion(part.Header.Version))
	}
	if total != uint64(part.Header.NumRows) {
		a.fault("the header counts %d rows, the FDEs %d", part.Header.NumRows, total)
	}
	if spread && a.Kind == program.Linked {
		a.warnings = append(a.warnings, "the FDEs lie in several executable segments, for which the proposed Linux unwinder may drop the table")
	}
}

func (a *auditor) function(i int, f sframe.Func, layout *wire.Layout) {
	limit := f.Size
	if f.Repeat != 0 {
		limit = uint32(f.Repeat)
	}
	switch {
	case len(a.rows) == 0 && layout.Outermost:
		a.fault("FDE %d at %s has no rows; the format allows that, but the proposed Linux kernel unwinder rejects the whole table for it", i, a.Place(f.Start))
	case len(a.rows) == 0:
		a.fault("FDE %d at %s has no rows", i, a.Place(f.Start))
	case uint64(len(a.rows)) > uint64(f.Size):
		a.fault("FDE %d at %s has more rows (%d) than bytes (%d)", i, a.Place(f.Start), len(a.rows), f.Size)
	case a.rows[0].Offset != 0:
		a.fault("FDE %d at %s has no row at offset 0", i, a.Place(f.Start))
	}
	for n := range a.rows {
		row := &a.rows[n]
		switch {
		case n > 0 && row.Offset <= a.rows[n-1].Offset:
			a.fault("FDE %d at %s: row %d does not come after the one before it", i, a.Place(f.Start), n)
		case row.Offset >= limit:
			a.fault("FDE %d at %s: row %d lies at or past the end", i, a.Place(f.Start), n)
		case max(row.CFA.Reg, row.FP.Reg, row.RA.Reg) >= arch.MaxRegisters:
			a.fault("FDE %d at %s: row %d names a register above 31", i, a.Place(f.Start), n)
		}
	}
}
