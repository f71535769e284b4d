package dwarf

import (
	"github.com/sframegen/sframegen/cfi"
	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/sframe"
)

// DWARF can say anything about any register. An SFrame row says three things, the
// CFA, the return address and the frame pointer, each as a register or the CFA, plus
// an offset, with at most one load. It takes the caller's SP to follow from the CFA.
// A rule that has no such form, or a rule for SP that says otherwise, is an obstacle.

// translator says DWARF rules in SFrame's terms, whatever the version.
type translator struct {
	arch      *arch.Arch
	evaluator cfi.Evaluator
	fde       *cfi.FDE
	pc        uint64
	period    int
}

func (t *translator) reset(fde *cfi.FDE) {
	t.fde = fde
	t.evaluator.Reset(fde)
}

// translate sets frame to what the rules mean at pc, or names what no version
// can say. If period is not 0, the answer depends on pc modulo it.
func (t *translator) translate(frame *sframe.Frame, rules *cfi.Rules, pc uint64) (obstacle string, period int) {
	t.pc = pc
	t.period = 0
	obstacle = t.frame(frame, rules)
	return obstacle, t.period
}

func (t *translator) frame(f *sframe.Frame, rules *cfi.Rules) (obstacle string) {
	if rules.RA.Kind == cfi.Undefined {
		*f = sframe.Frame{RA: sframe.Rule{Base: sframe.Undefined}}
		return ""
	}
	if rules.CFA.Kind == cfi.Unspecified {
		return reason.CFAUndefined
	}
	obstacle = t.value(&f.CFA, rules.CFA, reason.CFAExpression)
	if obstacle != "" {
		return obstacle
	}
	if f.CFA.Base != sframe.Register {
		return reason.CFAExpression
	}
	if !isUntouched(rules.SP) && !t.isUsualSP(rules.SP, f.CFA) {
		return reason.SPRule
	}
	obstacle = t.saved(&f.RA, rules.RA, t.fde.ReturnColumn(), t.arch.RA, reason.RARule)
	if obstacle != "" {
		return obstacle
	}
	obstacle = t.saved(&f.FP, rules.FP, t.arch.FP, t.arch.FP, reason.FPRule)
	if obstacle != "" {
		return obstacle
	}
	// A reader would authenticate such an address without the PC, and fail.
	if rules.Signing != cfi.Unsigned && rules.Signing != cfi.Signed {
		return reason.SignedWithPC
	}
	f.SignedRA = rules.Signing == cfi.Signed
	return ""
}

// isUntouched reports whether a register still holds the caller's value.
func isUntouched(rule cfi.Rule) bool { return rule.Kind == cfi.Unspecified || rule.Kind == cfi.Same }

// value reduces a rule to base, offset and load. If it has no such form it returns otherwise.
func (t *translator) value(out *sframe.Rule, rule cfi.Rule, otherwise string) (obstacle string) {
	offset := rule.Offset
	switch rule.Kind {
	case cfi.RegisterPlus:
		*out = sframe.Rule{Base: sframe.Register, Reg: rule.Reg}
	case cfi.AtCFA:
		*out = sframe.Rule{Base: sframe.CFA, Deref: true}
	default:
		v, period, ok := t.evaluator.Reduce(rule, t.pc)
		t.period = max(t.period, period)
		if !ok {
			return otherwise
		}
		*out = sframe.Rule{Base: sframe.Register, Deref: v.Deref, Reg: v.Reg}
		offset = v.Offset
		if v.FromCFA {
			out.Base = sframe.CFA
		}
	}
	out.Offset = int32(offset)
	if int64(out.Offset) != offset {
		return reason.OffsetRange
	}
	return ""
}

// saved translates the rule of a column. usual is the register in which a reader
// looks if the row says nothing.
func (t *translator) saved(out *sframe.Rule, rule cfi.Rule, column, usual uint16, otherwise string) (obstacle string) {
	if isUntouched(rule) {
		*out = sframe.Rule{Base: sframe.Register, Reg: column}
	} else {
		obstacle = t.value(out, rule, otherwise)
	}
	if *out == (sframe.Rule{Base: sframe.Register, Reg: usual}) {
		*out = sframe.Rule{}
	}
	return obstacle
}

// isUsualSP reports whether a rule gives the caller's SP the value that readers assume.
func (t *translator) isUsualSP(rule cfi.Rule, cfa sframe.Rule) bool {
	var sp sframe.Rule
	if t.value(&sp, rule, reason.SPRule) != "" {
		return false
	}
	bias := t.arch.CFABias
	switch {
	case sp.Base == sframe.CFA && !sp.Deref:
		return sp.Offset == -bias
	case sp.Base == sframe.Register && sp.Reg == cfa.Reg && sp.Deref == cfa.Deref && (!cfa.Deref || bias == 0):
		return int64(sp.Offset) == int64(cfa.Offset)-int64(bias) || t.isSaved(rule)
	}
	return t.isSaved(rule)
}

// isSaved reports whether the rule is a prologue's routine copy of the incoming
// SP. In a signal frame the copy is of another stack.
func (t *translator) isSaved(rule cfi.Rule) bool {
	return t.arch.SavesSP && !t.fde.Signal() && (rule.Kind == cfi.AtCFA || rule.Kind == cfi.RegisterPlus || rule.Kind == cfi.AtExpression)
}
