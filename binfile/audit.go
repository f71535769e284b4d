package binfile

import (
	"github.com/sframegen/sframegen/internal/check"
	"github.com/sframegen/sframegen/internal/flow"
	"github.com/sframegen/sframegen/internal/input"
)

// Mistake is a range of code where the instructions prove the CFI wrong.
type Mistake struct {
	Function   string // the symbol at the start, or else the section
	Start, End uint64
	// Part is what is wrong: "cfa", "ra", or "fp" if it is only the frame pointer.
	// That is often harmless, as in a subroutine whose caller has saved it.
	Part        string
	CFI, Proved *Rule
	// Instruction is the encoding of the one at InstructionAddr, which runs before
	// Start. If Start is reached by a jump, it is the one at Start.
	InstructionAddr uint64
	Instruction     []byte
	Waived          bool
}

// Fails reports whether the mistake breaks stack traces, and is not waived.
func (m Mistake) Fails() bool { return m.Part != string(flow.FramePointer) && !m.Waived }

func (v *verifier) audit(u input.Unit) error {
	if err := u.CheckProvable(); err != nil {
		return err
	}
	audit, err := u.Audit()
	if err != nil {
		return err
	}
	waived, err := check.Waived(u.Program, v.options.Waive)
	if err != nil {
		return err
	}
	for _, m := range audit.Mistakes {
		v.Mistakes = append(v.Mistakes, Mistake{
			Function: u.PlaceOf(m.Start, m.End).Function, Start: m.Start, End: m.End, Part: string(m.Part),
			CFI: &Rule{Frame: m.Claimed}, Proved: &Rule{Frame: m.Frame, KeyB: m.KeyB, Beyond: m.Reason},
			InstructionAddr: m.Cause, Instruction: m.CauseBytes, Waived: waived.Holds(m.Start, m.End),
		})
	}
	return nil
}
