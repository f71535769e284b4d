package decode

import (
	"slices"
	"strconv"
	"strings"
	"sync"
)

// An x86 instruction is prefixes, an opcode from one of several maps, perhaps a
// ModRM byte that names a register and a register or memory operand, and perhaps an
// immediate. These tables give, for each opcode, which of those follow and what is
// written. Vector registers are of no interest, so most vector instructions need no row.

// The general registers.
const (
	rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r11 Reg = 0, 1, 2, 3, 4, 5, 6, 7, 11
)

// x86Registers turns the number of a register in an instruction into DWARF's.
var x86Registers = [16]Reg{rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, 8, 9, 10, 11, 12, 13, 14, 15}

// form says what follows an opcode, and which of its operands it writes.
type form uint32

const (
	valid form = 1 << iota
	modRM
	imm8
	imm16
	immFull    // 32 bits, or 16 with the operand-size prefix
	imm32      // 32 bits, whatever the prefixes
	byteSized  // its operands are bytes
	writesReg  // the register in ModRM
	writesRM   // the register or memory operand
	writesLow  // the register in the opcode's low three bits
	writesVVVV // the extra register of a VEX prefix
	odd        // compilers and people all but never write it
	writesRAX
	writesRCX
	writesRDX
	writesRBX
	writesRSI
	writesRDI
	storesVector // to its memory operand, if it has one
	prefix       // or an escape to another map

	writesFixed = writesRAX | writesRCX | writesRDX | writesRBX | writesRSI | writesRDI
	writesAny   = writesReg | writesRM | writesLow | writesVVVV | writesFixed | storesVector
)

// x86Row describes opcodes, given in hex as a list of single ones and ranges. A
// later row replaces an earlier one. meaning, if set, says more than the form can.
type x86Row struct {
	opcodes string
	form    form
	meaning func(*x86)
}

var x86OneByte = []x86Row{
	{"0f 26 2e 36 3e 40-4f 62 64-67 c4 c5 f0 f2 f3", prefix, nil},

	// add, or, adc, sbb, and, sub, xor
	{"00 08 10 18 20 28 30", modRM | byteSized | writesRM, (*x86).byteArithmetic},
	{"09 11 19 21", modRM | writesRM, nil},
	{"02 0a 12 1a 22 2a 32", modRM | byteSized | writesReg, nil},
	{"0b 13 1b 23", modRM | writesReg, nil},
	{"01 29 31", modRM | writesRM, (*x86).arithmetic},
	{"03 2b 33", modRM | writesReg, (*x86).arithmetic},
	{"04 0c 24 2c 34", imm8 | writesRAX, nil},
	{"0d 25 35", immFull | writesRAX, nil},
	{"05 2d", immFull | writesRAX, (*x86).addToRAX},
	{"14 1c", imm8 | writesRAX | odd, nil},
	{"15 1d", immFull | writesRAX | odd, nil},
	{"80", modRM | imm8 | byteSized | writesRM, (*x86).withImmediate},
	{"81", modRM | immFull | writesRM, (*x86).withImmediate},
	{"83", modRM | imm8 | writesRM, (*x86).withImmediate},

	// cmp, test
	{"38 3a 84 85", modRM, nil},
	{"39 3b", modRM, (*x86).compareRegisters},
	{"3c", imm8, (*x86).compareRAX},
	{"3d", immFull, (*x86).compareRAX},
	{"a8", imm8, nil},
	{"a9", immFull, nil},

	// The stack
	{"50-57", 0, (*x86).pushRegister},
	{"58-5f", 0, (*x86).popRegister},
	{"68", immFull, (*x86).pushOther},
	{"6a", imm8, (*x86).pushOther},
	{"9c", 0, (*x86).pushOther},
	{"9d", 0, (*x86).popFlags},
	{"8f", modRM | prefix, (*x86).popOperand},
	{"c9", 0, (*x86).leave},

	// Moves
	{"63", modRM | writesReg, (*x86).extend},
	{"86", modRM | byteSized | writesReg | writesRM, nil},
	{"87", modRM | writesReg | writesRM, (*x86).exchange},
	{"88", modRM | byteSized | writesRM, nil},
	{"89", modRM | writesRM, (*x86).moveToOperand},
	{"8a", modRM | byteSized | writesReg, nil},
	{"8b", modRM | writesReg, (*x86).moveFromOperand},
	{"8c", modRM | writesRM | odd, nil},
	{"8d", modRM | writesReg, (*x86).loadAddress},
	{"8e", modRM | odd, nil},
	{"90-97", writesLow | writesRAX, (*x86).exchangeWithRAX},
	{"98", 0, (*x86).extendRAX},
	{"99", writesRDX, nil},
	{"a0-a3", writesRAX | odd, (*x86).moveAbsolute},
	{"b0-b7", imm8 | byteSized | writesLow, (*x86).moveByte},
	{"b8-bf", writesLow, (*x86).moveImmediate},
	{"c6", modRM | imm8 | byteSized | writesRM, (*x86).moveImmediateToOperand},
	{"c7", modRM | immFull | writesRM, (*x86).moveImmediateToOperand},

	// imul, shifts, and the groups of not, neg, mul, div, inc, dec, call, jmp and push
	{"69", modRM | immFull | writesReg, nil},
	{"6b", modRM | imm8 | writesReg, nil},
	{"c0", modRM | imm8 | byteSized | writesRM, nil},
	{"c1", modRM | imm8 | writesRM, nil},
	{"d0 d2", modRM | byteSized | writesRM, nil},
	{"d1 d3", modRM | writesRM, nil},
	{"f6", modRM | byteSized, (*x86).unary},
	{"f7", modRM, (*x86).unary},
	{"fe", modRM | byteSized | writesRM, (*x86).incrementByte},
	{"ff", modRM, (*x86).groupFive},

	// Control
	{"70-7f e3", imm8, (*x86).branch},
	{"e0-e2", imm8 | writesRCX | odd, (*x86).branch},
	{"e8", imm32, (*x86).call},
	{"e9", imm32, (*x86).jump},
	{"eb", imm8, (*x86).jump},
	{"c3", 0, (*x86).ret},
	{"cc f4", 0, (*x86).trap},
	{"cd", imm8 | writesRAX | odd, nil},

	// Strings, flags and x87
	{"a4-a7", writesRSI | writesRDI | writesRCX, nil},
	{"aa ab ae af", writesRDI | writesRCX, nil},
	{"ac ad", writesRAX | writesRSI | writesRCX, nil},
	{"9b f5 f8 f9 fc fd", 0, nil},
	{"9e 9f d7", writesRAX | odd, nil},
	{"d8-df", modRM, (*x86).floatingPoint},

	// Ports and interrupts. Far returns, enter and "ret n" stay invalid: they are not worth understanding.
	{"6c-6f", writesRSI | writesRDI | writesRCX | odd, nil},
	{"e4-e7", imm8 | writesRAX | odd, nil},
	{"ec-ef fa fb", writesRAX | odd, nil},
}

// After 0f. With a VEX or EVEX prefix, x86Vector replaces some of these rows.
var x86Map1 = []x86Row{
	{"10-17 28-2f 51-6f 74-76 7c-7f d0-fe", modRM, nil},
	{"70-73 c2 c4 c6 0f", modRM | imm8, nil},
	{"11 13 17 29 2b 7f d6 e7", modRM | storesVector, nil},
	{"50 d7", modRM | writesReg, nil},
	{"c5", modRM | imm8 | writesReg, nil},
	{"2c 2d", modRM, (*x86).convertToInteger},
	{"7e", modRM, (*x86).moveFromVector},
	{"78 79", modRM, (*x86).insertField},
	{"77 0e", 0, nil},

	{"00 02 03 20-23", modRM | writesReg | writesRM | odd, nil},
	{"01", modRM | writesRAX | writesRCX | writesRDX, nil},
	{"05", 0, (*x86).systemCall},
	{"0b", 0, (*x86).trap},
	{"b9 ff", modRM, (*x86).trap},
	{"0d 18-1d", modRM, nil},
	{"1e 1f", modRM, (*x86).longNop},
	{"31 33", writesRAX | writesRDX, nil},
	{"a2", writesRAX | writesRBX | writesRCX | writesRDX, nil},
	{"a6 a7", modRM | writesFixed, nil}, // VIA's PadLock
	{"ae", modRM, (*x86).groupFifteen},
	{"c7", modRM, (*x86).groupNine},

	{"40-4f af b8 bc bd", modRM | writesReg, nil},
	{"80-8f", imm32, (*x86).branch},
	{"90-9f", modRM | byteSized | writesRM, nil},
	{"a3", modRM, nil},
	{"a4 ac", modRM | imm8 | writesRM, nil},
	{"a5 ab ad b3 bb c3", modRM | writesRM, nil},
	{"ba", modRM | imm8, (*x86).bitTest},
	{"b0", modRM | byteSized | writesRM | writesRAX, nil},
	{"b1", modRM | writesRM | writesRAX, nil},
	{"b6 b7 be bf", modRM | writesReg, (*x86).extend},
	{"c0", modRM | byteSized | writesReg | writesRM, nil},
	{"c1", modRM | writesReg | writesRM, nil},
	{"c8-cf", writesLow, nil},
}

// What map 1 means with a VEX or EVEX prefix, where that differs: mostly mask registers.
var x86Vector = []x86Row{
	{"41-4b 7a 7b 90 92 98 99", modRM, nil},
	{"78 79", modRM, (*x86).convertToInteger},
	{"91", modRM | storesVector, nil},
	{"93", modRM | writesReg, nil},
}

// After 0f 38.
var x86Map2 = []x86Row{
	{"00-ff", modRM, nil},
	{"2e 2f 63 8a 8b 8e", modRM | storesVector, nil},
	{"f0 f2 f5 f7", modRM | writesReg, nil},
	{"f1", modRM, (*x86).checksumOrSwap},
	{"f3", modRM | writesVVVV, nil},
	{"f6", modRM | writesReg | writesVVVV, nil},
}

// After 0f 3a.
var x86Map3 = []x86Row{
	{"00-ff", modRM | imm8, nil},
	{"14-17", modRM | imm8, (*x86).extractElement},
	{"19 1b 1d 39 3b", modRM | imm8 | storesVector, nil},
	{"61 63", modRM | imm8 | writesRCX, nil},
	{"f0", modRM | imm8 | writesReg, nil},
}

// EVEX's maps for half-precision numbers, and AMD's XOP maps.
var (
	x86Map5  = []x86Row{{"00-ff", modRM, nil}, {"2c 2d 78 79", modRM, (*x86).convertToInteger}, {"7e", modRM | writesRM, nil}}
	x86Map6  = []x86Row{{"00-ff", modRM, nil}}
	x86Map8  = []x86Row{{"00-ff", modRM | imm8, nil}}
	x86Map9  = []x86Row{{"00-ff", modRM, nil}, {"01 02", modRM | writesVVVV, nil}}
	x86Map10 = []x86Row{{"10", modRM | imm32 | writesReg, nil}}
)

// x86VectorMap is our number for map 1 under a VEX or EVEX prefix. No prefix can name map 7.
const x86VectorMap = 7

type x86Opcode struct {
	form    form
	meaning func(*x86)
}

// x86Maps is the tables by map and opcode. x86Tables fills it in.
var x86Maps [11][256]x86Opcode

// x86REX holds each byte that is a REX prefix, and 0 for the others.
var x86REX [256]byte

var x86Tables = sync.OnceFunc(func() {
	for rex := byte(0x40); rex <= 0x4f; rex++ {
		x86REX[rex] = rex
	}
	for number, tables := range map[int][][]x86Row{
		0: {x86OneByte}, 1: {x86Map1}, 2: {x86Map2}, 3: {x86Map3}, 5: {x86Map5}, 6: {x86Map6},
		x86VectorMap: {x86Map1, x86Vector}, 8: {x86Map8}, 9: {x86Map9}, 10: {x86Map10},
	} {
		for _, row := range slices.Concat(tables...) {
			for _, opcodes := range strings.Fields(row.opcodes) {
				first, _ := strconv.ParseUint(opcodes[:2], 16, 8)
				last, _ := strconv.ParseUint(opcodes[len(opcodes)-2:], 16, 8)
				for opcode := first; opcode <= last; opcode++ {
					x86Maps[number][opcode] = x86Opcode{row.form | valid, row.meaning}
				}
			}
		}
	}
})
