//go:build tools

package systemtest

import (
	"maps"

	"github.com/sframegen/sframegen/internal/arch/decode"
	"github.com/sframegen/sframegen/internal/rows"
	"github.com/sframegen/sframegen/internal/source"
	"github.com/sframegen/sframegen/internal/testing/fixture"
	"github.com/sframegen/sframegen/sframe"
)

// A replay goes astray where the CFI is wrong. There the instructions next to an address decide.

func moveOfSP(f *source.File, in *decode.Inst) (moved int32, isKnown bool) {
	for _, op := range in.Ops[:in.NumOps] {
		if op.Action == decode.Add && uint16(op.Dst) == f.Arch.SP && op.Src == op.Dst {
			return int32(op.Imm), true
		}
	}
	return 0, !in.Writes(decode.Reg(f.Arch.SP))
}

// ignoresMoveOfSP reports whether the instruction before addr has moved SP, and only our row has followed.
func ignoresMoveOfSP(f *source.File, cfi *rows.Finder, addr uint64, ours *sframe.Frame) bool {
	const size = 4
	code := make([]byte, size)
	before, _ := cfi.Find(addr - size)
	if f.Arch.CodeAlign != size || before == nil || f.ReadCode(code, addr-size) != nil {
		return false
	}
	var in decode.Inst
	decode.For(f.Arch).Decode(&in, code, addr-size)
	moved, _ := moveOfSP(f, &in)
	expected := before.CFA
	expected.Offset -= moved
	return moved != 0 && expected == ours.CFA
}

// ahead is what the next place in a function says where the frame is beyond doubt: a return, a
// tail call, or a call, where exceptions rely on the CFI. Some compilers write no CFI for
// epilogues, or move instructions past it.
type ahead struct {
	cfa sframe.Rule
	// origins holds, where the path leaves the function, the register that each one's value has come from.
	origins map[uint16]uint16
}

// shows reports whether a rule names the register from which own gets its value.
func (a *ahead) shows(rule sframe.Rule, own uint16) bool {
	origin, isKnown := a.origins[own]
	return isKnown && (rule == sframe.Rule{} && origin == own || rule == sframe.Rule{Base: sframe.Register, Reg: origin})
}

func (a *ahead) apply(in *decode.Inst) {
	op := in.Ops[0]
	origin, isKnown := a.origins[uint16(op.Src)]
	maps.DeleteFunc(a.origins, func(r, _ uint16) bool { return in.Writes(decode.Reg(r)) })
	if isKnown && in.NumOps == 1 && op.Action == decode.Add && op.Imm == 0 {
		a.origins[uint16(op.Dst)] = origin
	}
}

func lookAhead(f *source.File, cfi *rows.Finder, fn rows.Func, addr uint64) ahead {
	const reach = 256
	movedSoFar := int32(0)
	found := ahead{origins: map[uint16]uint16{}}
	for r := range uint16(decode.Scratch) {
		found.origins[r] = r
	}
	var in decode.Inst
	for i := 0; i < reach && addr < fn.End; i++ {
		code := make([]byte, min(decode.MaxLength, fn.End-addr))
		fixture.Must(0, f.ReadCode(code, addr))
		decode.For(f.Arch).Decode(&in, code, addr)
		moved, isKnown := moveOfSP(f, &in)
		row, _ := cfi.Find(addr)
		switch {
		case in.Flow == decode.Return, in.Flow == decode.Jump && isTailCall(f, cfi, fn, in.Target):
			found.cfa = sframe.Rule{Base: sframe.Register, Reg: f.Arch.SP, Offset: movedSoFar - int32(f.Arch.FixedRA)}
			return found
		case (in.Flow == decode.Call || in.Flow == decode.IndirectCall) && row != nil && row.CFA.Reg == f.Arch.SP:
			cfa := row.CFA
			cfa.Offset += movedSoFar
			return ahead{cfa: cfa}
		case in.Flow == decode.Jump && fn.Start <= in.Target:
			addr = in.Target
		case isKnown && (in.Flow == decode.Next || in.Flow == decode.Branch):
			movedSoFar += moved
			found.apply(&in)
			addr += uint64(in.Length)
		default:
			return ahead{}
		}
	}
	return ahead{}
}

// isTailCall reports whether a jump leads to the start of a function, and not between a function and its cold part.
func isTailCall(f *source.File, cfi *rows.Finder, fn rows.Func, target uint64) bool {
	there, _ := cfi.Find(target)
	isInFrame := there != nil && there.CFA != entryCFA(f)
	return (target <= fn.Start || target >= fn.End) && !isInFrame
}

func entryCFA(f *source.File) sframe.Rule {
	return sframe.Rule{Base: sframe.Register, Reg: f.Arch.SP, Offset: f.Arch.EntryCFA()}
}
