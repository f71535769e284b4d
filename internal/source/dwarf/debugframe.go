package dwarf

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/sframegen/sframegen/cfi"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/rows"
)

// Linkers remove the FDEs of discarded functions from .eh_frame, but not from
// .debug_frame. Most set their address to 0. gold sets it to the function's offset
// in its discarded section, which in a PIE or a library can be the address of live
// code. Where there is any sign of that, an FDE counts only if a symbol has
// exactly its range, and it does not continue a run of dead ones.

// addDebugFrame adds the functions that .eh_frame lacks.
func (c *CFI) addDebugFrame() error {
	first := len(c.fdes)
	size, err := c.readSections(cmp.Or(c.program.Debug, c.program.ELF), ".debug_frame", ".zdebug_frame")
	if err != nil {
		return err
	}
	funcs := c.liveFuncs(first)
	if len(funcs) == 0 {
		return nil
	}
	c.Sections = ".debug_frame"
	if len(c.funcs) != 0 {
		c.Sections = ".eh_frame + .debug_frame"
	}
	c.Size += size
	c.funcs = append(c.funcs, c.separate(funcs)...)
	sortFuncs(c.funcs)
	return nil
}

// liveFuncs returns the FDEs from the first on that describe live code which has
// no function yet. It dismisses the others.
func (c *CFI) liveFuncs(first int) (funcs []rows.Func) {
	p := c.program
	needsProof := p.Kind == program.Linked && mayHoldDeadFDEs(p, c.fdes[first:])
	c.Dismissed = map[program.Span]bool{}
	var dead deadRun
	unproved := 0
	for i := first; i < len(c.fdes); i++ {
		f := c.wholeFunc(i)
		isKnown := rows.Overlaps(c.funcs, f.Start, f.End)
		switch {
		case f.Start == f.End:
		case !isInCode(p, &c.fdes[i]):
			dead.end = f.End
		case needsProof && dead.continuesAt(f.Start):
			dead.end = f.End
			if !isKnown && p.Symbols().HasFunction(f.Start, f.End) {
				unproved++
			}
		case isKnown:
		case needsProof && !p.Symbols().HasFunction(f.Start, f.End):
			unproved++
		default:
			funcs = append(funcs, f)
			continue
		}
		c.Dismissed[program.Span{Start: f.Start, End: f.End}] = true
	}
	if unproved != 0 {
		c.Warnings = append(c.Warnings, fmt.Sprintf(".debug_frame: %d FDEs are left out: the linker has kept those of discarded functions, "+
			"and nothing shows these to be live", unproved))
	}
	return funcs
}

// deadRun is where the last dead FDE ended.
type deadRun struct{ end uint64 }

// continuesAt reports whether a function at start would have followed it in its section.
func (r deadRun) continuesAt(start uint64) bool {
	const functionAlign = 16
	return r.end != 0 && start-r.end < functionAlign
}

// isInCode reports whether the FDE lies in a code section. Address 0 may be in an
// executable segment, but never holds a function.
func isInCode(p *program.Program, f *cfi.FDE) bool {
	end := f.Start + f.Size
	return f.Start != 0 && p.Text.Holds(f.Start, end) && p.Segments.Holds(f.Start, end)
}

// mayHoldDeadFDEs looks for signs of a linker that leaves dead FDEs at their offsets.
func mayHoldDeadFDEs(p *program.Program, fdes []cfi.FDE) bool {
	if p.ELF.Section(".note.gnu.gold-version") != nil {
		return true
	}
	return slices.ContainsFunc(fdes, func(f cfi.FDE) bool {
		isMarkedDead := f.Start == 0 || f.Start >= math.MaxUint64-1
		if isMarkedDead || f.Size == 0 {
			return false
		}
		return !isInCode(p, &f) || p.Symbols().CutsAFunction(f.Start, f.Start+f.Size)
	})
}
