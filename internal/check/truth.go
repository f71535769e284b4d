package check

import (
	"math"

	"github.com/sframegen/sframegen/cfi"
	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/rows"
	"github.com/sframegen/sframegen/internal/source"
	"github.com/sframegen/sframegen/sframe"
)

// Truth is what the CFI says at an address.
type Truth struct {
	Claim
	// Beyond names the part of it that no SFrame row can say; Claim is then incomplete.
	Beyond    string
	FuncStart uint64
}

// known reports whether the CFI can be read here at all.
func (t *Truth) known() bool {
	return t != nil && t.Beyond != reason.BadCFI && t.Beyond != reason.Overlap
}

// truthCursor answers for ascending addresses. It reads DWARF from the FDEs, in its
// own way, so that a mistake in translating them cannot agree with itself. Other
// tables are taken as their source reads them.
type truthCursor struct {
	arch      *arch.Arch
	described *source.Described
	funcs     []rows.Func
	started   bool // on funcs[0]
	truth     Truth

	evaluator cfi.Evaluator
	rowEnd    uint64
	pc        uint64
	varies    bool // with pc

	reader     *rows.BodyReader
	body       *rows.Body
	piece, row int
}

func newTruthCursor(a *arch.Arch, described *source.Described, funcs []rows.Func) *truthCursor {
	return &truthCursor{arch: a, described: described, funcs: funcs, reader: described.NewReader()}
}

// at returns the truth at pc, or nil, and where that stops being so.
func (c *truthCursor) at(pc uint64) (truth *Truth, until uint64) {
	for len(c.funcs) != 0 && c.funcs[0].End <= pc {
		c.funcs = c.funcs[1:]
		c.started = false
	}
	if len(c.funcs) == 0 {
		return nil, math.MaxUint64
	}
	f := c.funcs[0]
	if pc < f.Start {
		return nil, f.Start
	}
	c.truth = Truth{FuncStart: f.Start}
	if f.Origin == rows.CFI {
		until = c.readFDE(f, pc)
	} else {
		until = c.readBody(f, pc)
	}
	c.started = true
	return &c.truth, until
}

func (c *truthCursor) readBody(f rows.Func, pc uint64) (until uint64) {
	if !c.started {
		c.body = c.reader.Read(f)
		c.piece, c.row = 0, 0
	}
	for c.body.Pieces[c.piece].End <= pc {
		c.piece++
		c.row = 0
	}
	piece, list := &c.body.Pieces[c.piece], c.body.RowsOf(c.piece)
	if piece.Reason != "" {
		c.truth.Beyond = piece.Reason
		return piece.End
	}
	until = piece.End
	for ; c.row+1 < len(list); c.row++ {
		if next := piece.Start + uint64(list[c.row+1].Offset); next > pc {
			until = next
			break
		}
	}
	c.truth.Claim = Claim{Frame: list[c.row].Frame, Signal: c.body.Signal, KeyB: c.body.KeyB}
	return until
}

func (c *truthCursor) readFDE(f rows.Func, pc uint64) (until uint64) {
	fde := c.described.DWARF.FDE(f)
	if fde == nil {
		c.truth.Beyond = reason.Overlap
		return f.End
	}
	if !c.started {
		c.evaluator.Reset(fde)
		c.rowEnd = 0
	}
	for c.rowEnd <= pc {
		if !c.evaluator.Next() {
			c.truth.Beyond = reason.BadCFI
			return f.End
		}
		c.rowEnd = c.evaluator.Row().End
	}
	c.pc = pc
	c.varies = false
	c.read(fde, &c.evaluator.Row().Rules)
	if c.varies {
		return pc + 1
	}
	return min(c.rowEnd, f.End)
}

func (c *truthCursor) beyond(why string) {
	if c.truth.Beyond == "" {
		c.truth.Beyond = why
	}
}

func (c *truthCursor) reduce(rule cfi.Rule) (cfi.Value, bool) {
	v, period, ok := c.evaluator.Reduce(rule, c.pc)
	c.varies = c.varies || period != 0
	return v, ok
}

func (c *truthCursor) rule(rule cfi.Rule, otherwise string) sframe.Rule {
	v, ok := c.reduce(rule)
	switch {
	case !ok:
		c.beyond(otherwise)
	case v.Offset < math.MinInt32 || v.Offset > math.MaxInt32:
		c.beyond(reason.OffsetRange)
	case v.FromCFA:
		return sframe.Rule{Base: sframe.CFA, Deref: v.Deref, Offset: int32(v.Offset)}
	default:
		return sframe.Rule{Base: sframe.Register, Reg: v.Reg, Deref: v.Deref, Offset: int32(v.Offset)}
	}
	return sframe.Rule{Base: sframe.Undefined}
}

func isUntouched(r cfi.Rule) bool { return r.Kind == cfi.Unspecified || r.Kind == cfi.Same }

func (c *truthCursor) read(fde *cfi.FDE, rules *cfi.Rules) {
	t := &c.truth
	t.Signal, t.KeyB = fde.Signal(), fde.KeyB()
	if rules.RA.Kind == cfi.Undefined {
		t.RA.Base = sframe.Undefined
		return
	}
	if rules.CFA.Kind == cfi.Unspecified {
		c.beyond(reason.CFAUndefined)
	}
	t.CFA = c.rule(rules.CFA, reason.CFAExpression)
	if t.CFA.Base == sframe.CFA {
		c.beyond(reason.CFAExpression)
	}
	if !isUntouched(rules.SP) && !c.spIsImplied(rules, fde.Signal()) {
		c.beyond(reason.SPRule)
	}
	t.RA = (sframe.Rule{Base: sframe.Register, Reg: fde.ReturnColumn()})
	if !isUntouched(rules.RA) {
		t.RA = c.rule(rules.RA, reason.RARule)
	}
	if !isUntouched(rules.FP) {
		t.FP = c.rule(rules.FP, reason.FPRule)
	}
	t.RA, t.FP = unlessItself(t.RA, c.arch.RA), unlessItself(t.FP, c.arch.FP)
	t.SignedRA = rules.Signing != cfi.Unsigned
	if t.SignedRA && rules.Signing != cfi.Signed {
		c.beyond(reason.SignedWithPC)
	}
}

// unlessItself turns "the value is in its own register" into Same.
func unlessItself(r sframe.Rule, own uint16) sframe.Rule {
	if r.Base == sframe.Register && r.Reg == own && !r.Deref && r.Offset == 0 {
		return sframe.Rule{}
	}
	return r
}

// spIsImplied reports whether the rule for SP agrees with the ABI's, which SFrame assumes.
func (c *truthCursor) spIsImplied(rules *cfi.Rules, signal bool) bool {
	sp, ok := c.reduce(rules.SP)
	cfa, _ := c.reduce(rules.CFA)
	bias := int64(c.arch.CFABias)
	if !ok || sp.Offset != int64(int32(sp.Offset)) {
		return false
	}
	if sp.FromCFA && !sp.Deref {
		return sp.Offset+bias == 0
	}
	if stored := rules.SP.Kind != cfi.ValueExpression; stored && c.arch.SavesSP && !signal {
		return true
	}
	if !sp.Deref {
		sp.Offset += bias
	}
	return sp == cfa && (!sp.Deref || bias == 0)
}

// sameMeaning reports whether two claims lead to the same caller in every machine state.
func sameMeaning(a *arch.Arch, x, y *Claim, compareSignal bool) bool {
	if x.Outermost() || y.Outermost() {
		return x.Outermost() == y.Outermost()
	}
	if x.CFA != y.CFA || x.SignedRA != y.SignedRA || x.SignedRA && x.KeyB != y.KeyB || compareSignal && x.Signal != y.Signal {
		return false
	}
	return sameRule(x.CFA, x.RA, y.RA, a.RA) && sameRule(x.CFA, x.FP, y.FP, a.FP)
}

func sameRule(cfa, x, y sframe.Rule, own uint16) bool {
	if x == y {
		return true
	}
	spelledOut := func(r sframe.Rule) cfi.Value {
		switch {
		case r.Base == sframe.Same:
			return cfi.Value{Reg: own}
		case r.Base == sframe.CFA && !cfa.Deref:
			return cfi.Value{Reg: cfa.Reg, Deref: r.Deref, Offset: int64(cfa.Offset) + int64(r.Offset)}
		}
		return cfi.Value{FromCFA: r.Base == sframe.CFA, Reg: r.Reg, Deref: r.Deref, Offset: int64(r.Offset)}
	}
	return spelledOut(x) == spelledOut(y)
}

// supports reports whether the CFI bears a claim out.
func (t *Truth) supports(a *arch.Arch, claim *Claim, compareSignal bool) bool {
	// "Signed" is the nearest that a row can come to signing with the PC, and enough to strip the code.
	return (t.Beyond == "" || t.Beyond == reason.SignedWithPC) && sameMeaning(a, &t.Claim, claim, compareSignal)
}
