// Package operand tells addresses in instructions from bytes that only look like
// one. It is apart from arch so that the reader does not depend on a disassembler.
package operand

import (
	"debug/elf"

	"golang.org/x/arch/x86/x86asm"

	"github.com/sframegen/sframegen/internal/arch"
)

// MayBe reports whether the four bytes at code[at:] may be an immediate or a
// displacement. In doubt it says yes.
func MayBe(a *arch.Arch, code []byte, at int) bool {
	// x86 decoding falls into step within a few instructions, wherever it starts.
	const runUp, longest, tries = 128, 15, 4
	if a.Machine != elf.EM_X86_64 || at < runUp {
		return true
	}
	value := a.Order.U32(code[at:])
	for try := range tries {
		for pc := at - runUp + try; pc <= at; {
			instruction, err := x86asm.Decode(code[pc:], 64)
			switch unknown := err != nil || instruction.Op == 0; {
			case unknown && pc > at-2*longest, holds(instruction, value):
				return true
			case unknown:
				pc++
			default:
				pc += instruction.Len
			}
		}
	}
	return false
}

func holds(instruction x86asm.Inst, value uint32) bool {
	for _, arg := range instruction.Args {
		if imm, ok := arg.(x86asm.Imm); ok && uint32(imm) == value {
			return true
		}
		if mem, ok := arg.(x86asm.Mem); ok && uint32(mem.Disp) == value {
			return true
		}
	}
	return false
}
