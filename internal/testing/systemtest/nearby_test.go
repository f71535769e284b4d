//go:build tools

package systemtest

import (
	"github.com/sframegen/sframegen/internal/arch/decode"
	"github.com/sframegen/sframegen/internal/rows"
	"github.com/sframegen/sframegen/internal/source"
	"github.com/sframegen/sframegen/internal/testing/fixture"
	"github.com/sframegen/sframegen/sframe"
)

// A replay goes astray where the CFI is wrong, and knows nothing of SP in a cold part. There
// the instructions next to an address decide about the CFA.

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

// isTailCall reports whether a jump leads to another function, and not between a function and its cold part.
func isTailCall(f *source.File, cfi *rows.Finder, fn rows.Func, target uint64) bool {
	there, _ := cfi.Find(target)
	isInFrame := there != nil && there.CFA.Reg == f.Arch.FP
	return (target <= fn.Start || target >= fn.End) && !isInFrame
}

// cfaFromAhead works the CFA at addr out from the next place in the function where it is
// beyond doubt: a return, a tail call, or a call, where exceptions rely on the CFI. Some
// compilers write no CFI for epilogues, or move instructions past it.
func cfaFromAhead(f *source.File, cfi *rows.Finder, fn rows.Func, addr uint64) (none sframe.Rule) {
	const reach = 256
	movedSoFar := int32(0)
	var in decode.Inst
	for i := 0; i < reach && f.Text.Find(addr) != nil; i++ {
		code := make([]byte, min(decode.MaxLength, f.Text.Find(addr).End-addr))
		fixture.Must(0, f.ReadCode(code, addr))
		decode.For(f.Arch).Decode(&in, code, addr)
		moved, isKnown := moveOfSP(f, &in)
		row, _ := cfi.Find(addr)
		switch {
		case in.Flow == decode.Return, in.Flow == decode.Jump && isTailCall(f, cfi, fn, in.Target):
			return sframe.Rule{Base: sframe.Register, Reg: f.Arch.SP, Offset: movedSoFar - int32(f.Arch.FixedRA)}
		case (in.Flow == decode.Call || in.Flow == decode.IndirectCall) && row != nil && row.CFA.Reg == f.Arch.SP:
			cfa := row.CFA
			cfa.Offset += movedSoFar
			return cfa
		case in.Flow == decode.Jump:
			addr = in.Target
		case isKnown && (in.Flow == decode.Next || in.Flow == decode.Branch):
			movedSoFar += moved
			addr += uint64(in.Length)
		default:
			return none
		}
	}
	return none
}
