package program

import (
	"fmt"
	"math"
	"slices"

	"github.com/sframegen/sframegen/cfi"
)

// Linkers remove the FDEs of discarded functions from .eh_frame, but not from
// .debug_frame. Most set their address to 0. gold sets it to the function's offset
// in its discarded section, which in a PIE or a library can be the address of live
// code. Where there is any sign of that, an FDE counts only if a symbol has
// exactly its range, and it does not continue a run of dead ones.

// addDebugFrame adds the functions that .eh_frame lacks.
func (p *Program) addDebugFrame(c *CFI) error {
	file, extra := p.ELF, CFI{}
	if p.debug != nil {
		file = p.debug
	}
	sections, err := p.readSections(&extra, file, ".debug_frame", ".zdebug_frame")
	if err != nil {
		return err
	}
	c.Warnings = append(c.Warnings, extra.Warnings...)
	c.Raw = append(c.Raw, extra.Raw...)
	c.Dismissed = map[Span]bool{}
	var funcs []Func
	for _, section := range sections {
		funcs = append(funcs, p.liveFuncs(c, section.FDEs)...)
	}
	if c.unproved != 0 {
		c.Warnings = append(c.Warnings, fmt.Sprintf(".debug_frame: %d FDEs are left out: the linker has kept those of discarded functions, "+
			"and nothing shows these to be live", c.unproved))
	}
	if len(funcs) == 0 {
		return nil
	}
	c.Source = ".debug_frame"
	if len(c.Funcs) != 0 {
		c.Source = ".eh_frame + .debug_frame"
	}
	c.Size += extra.Size
	c.Funcs = append(c.Funcs, separate(funcs)...)
	sortFuncs(c.Funcs)
	return nil
}

// liveFuncs returns the FDEs of live code that c has no function for, and dismisses the others.
func (p *Program) liveFuncs(c *CFI, fdes []cfi.FDE) (funcs []Func) {
	needsProof := p.Kind == Linked && p.mayHoldDeadFDEs(fdes)
	var dead deadRun
	for i := range fdes {
		f := Func{Start: fdes[i].Start, End: fdes[i].Start + fdes[i].Size, FDE: &fdes[i]}
		next := c.Search(f.Start)
		isKnown := next < len(c.Funcs) && c.Funcs[next].Start < f.End
		switch {
		case f.Start == f.End:
		case !p.isInCode(f.FDE):
			dead.end = f.End
		case needsProof && dead.continuesAt(f.Start):
			dead.end = f.End
			if !isKnown && p.Symbols().HasFunction(f.Start, f.End) {
				c.unproved++
			}
		case isKnown:
		case needsProof && !p.Symbols().HasFunction(f.Start, f.End):
			c.unproved++
		default:
			funcs = append(funcs, f)
			continue
		}
		c.Dismissed[Span{f.Start, f.End}] = true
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
func (p *Program) isInCode(f *cfi.FDE) bool {
	end := f.Start + f.Size
	return f.Start != 0 && f.Size != 0 && p.Text.Holds(f.Start, end) && p.Segments.Holds(f.Start, end)
}

// mayHoldDeadFDEs looks for signs of a linker that leaves dead FDEs at their offsets.
func (p *Program) mayHoldDeadFDEs(fdes []cfi.FDE) bool {
	if p.ELF.Section(".note.gnu.gold-version") != nil {
		return true
	}
	return slices.ContainsFunc(fdes, func(f cfi.FDE) bool {
		isMarkedDead := f.Start == 0 || f.Start >= math.MaxUint64-1
		if isMarkedDead || f.Size == 0 {
			return false
		}
		return !p.isInCode(&f) || p.Symbols().CutsAFunction(f.Start, f.Start+f.Size)
	})
}
