package decode

import (
	"encoding/binary"
	"strings"
	"sync"
)

// Every AArch64 instruction is one 32-bit word. The table gives the bits that tell
// each class apart, as the architecture manual draws them, and the first row that
// matches counts. Number 31 means SP in some fields and zero in others.

const a64LR, a64SP Reg = 30, 31

var a64Rows = []struct {
	bits    string // from bit 31 down; a dot is any bit, and so are those left off the end
	meaning func(a64)
}{
	// Branches and the system
	{"0001 01", a64.jump},
	{"1001 01", a64.call},
	{"0101 0100", a64.branchOnFlags},
	{".011 010.", a64.branchOnZero},
	{".011 011.", a64.branchOnBit},
	{"1101 011. 0..1 1111 0000", a64.branchToRegister},
	{"1101 0100 000. .... .... .... ...0 0001", a64.systemCall},
	{"1101 0100", a64.trap},
	{"1101 0101 0000 0011 0010 .... ...1 1111", a64.hint},
	{"1101 0101 001.", a64.writesRd},                         // mrs
	{"1101 0101 0000 0011 0011 1111 1.01 1111", a64.barrier}, // dsb sy, isb
	{"1101 0101 000.", a64.nothing},                          // barriers, msr, cache maintenance
	{"0000 0000 0000 0000", a64.undefined},

	// Arithmetic with an immediate
	{"...1 0000", a64.address},
	{"...1 0001 0", a64.addImmediate},
	{"1..1 0001 1", a64.writesRdOrSP}, // addg, subg
	{"...1 0010 0", a64.logicalImmediate},
	{"...1 0010 1", a64.moveWide},
	{".101 0011 0.00 0000 0..1 11", a64.narrow}, // uxtb, uxth, uxtw
	{"...1 0011", a64.writesRd},

	// Loads and stores
	{"..00 1000", a64.exclusive},
	{"0.00 110. 0", a64.nothing}, // vector structures
	{"0.00 110. 1", a64.advanceBase},
	{"..01 1.00", a64.loadLiteral},
	{"1101 1001 ..1", a64.memoryTag},
	{"..01 1.01 ..0. .... .... 01", a64.copyMemory},
	{"..01 1001", a64.orderedAccess},
	{"..10 1.0.", a64.pair},
	{"..11 1.00 ..0", a64.withOffset},
	{"..11 1.00 ..1. .... .... 10", a64.withIndex},
	{"..11 1000 ..1. .... .... 00", a64.writesRd}, // atomics
	{"1111 1000 ..1. .... .... .1", a64.loadAuthenticated},
	{"..11 1.01", a64.withScaledOffset},

	// Arithmetic on registers
	{".010 1010 000. .... 0000 0011 111", a64.moveRegister},
	{"...0 1011", a64.addRegisters},
	{"..11 1010 010", a64.nothing},                    // ccmp, ccmn
	{".011 1010 000. .... ...0 .1", a64.nothing},      // rmif
	{"0011 1010 0000 0000 0.00 10", a64.nothing},      // setf
	{"1001 1010 110. .... 0001 00", a64.writesRdOrSP}, // irg
	{".... 101", a64.writesRd},

	// Floating point and vectors, of which a few write a general register
	{".0.1 1110 ..1. .01. 0000 00", a64.nothing},  // scvtf, ucvtf
	{".0.1 1110 ..1. .111 0000 00", a64.nothing},  // fmov to a vector register
	{".0.1 1110 ..1. .... 0000 00", a64.writesRd}, // fcvt, fmov
	{".0.1 1110 ..01 100.", a64.writesRd},         // fcvtz to fixed point
	{"0.00 1110 000. .... 001. 11", a64.writesRd}, // smov, umov
	{".... 111", a64.nothing},

	// SVE and SME, likewise
	{"0000 0100 0.1. .... 0101", a64.writesRdOrSP}, // addvl, addpl
	{"0000 0100 1011 1111 0101", a64.writesRd},     // rdvl
	{"0000 0100 ..1. .... 111", a64.writesRd},      // cnt, inc, dec
	{"0000 0101 ..1. 000. 101", a64.writesRd},      // lasta, lastb
	{"0010 0101 ..10 0000 10", a64.writesRd},       // cntp
	{"0010 0101 ..10 1... 1000 1", a64.writesRd},   // incp, decp
	{"...0 010", a64.nothing},
	{"1..0 000", a64.nothing},
}

type a64Pattern struct {
	mask, value uint32
	meaning     func(a64)
}

// a64ByTop lists, for each value of a word's top bits, the rows that it could match.
var a64ByTop [1 << a64TopBits][]a64Pattern

const a64TopBits = 11

var a64Tables = sync.OnceFunc(func() {
	for _, row := range a64Rows {
		p := a64Pattern{meaning: row.meaning}
		for i, bit := range strings.ReplaceAll(row.bits, " ", "") {
			if bit != '.' {
				p.mask |= 1 << (31 - i)
				p.value |= uint32(bit-'0') << (31 - i)
			}
		}
		const rest = 32 - a64TopBits
		for top := range a64ByTop {
			if (uint32(top)^p.value>>rest)&(p.mask>>rest) == 0 {
				a64ByTop[top] = append(a64ByTop[top], p)
			}
		}
	}
})

// a64 is an instruction while it is being read.
type a64 struct {
	*Inst
	word uint32
	addr uint64
}

func decodeA64(in *Inst, code []byte, addr uint64) {
	in.reset()
	in.Length = 4
	if len(code) >= 4 && addr%4 == 0 {
		word := binary.LittleEndian.Uint32(code)
		for _, p := range a64ByTop[word>>(32-a64TopBits)] {
			if word&p.mask == p.value {
				p.meaning(a64{in, word, addr})
				return
			}
		}
	}
	in.Flow = Invalid
	in.Length = uint8(4 - addr%4)
}

// field returns size bits from the bit at upwards.
func (d a64) field(at, size uint) uint32 { return d.word >> at & (1<<size - 1) }

func (d a64) signedField(at, size uint) int64 {
	return int64(int32(d.word<<(32-at-size)) >> (32 - size))
}

func (d a64) has(bit uint) bool { return d.word>>bit&1 != 0 }

func (d a64) is64() bool { return d.has(31) }

// orSP and orZero read a register's field in its two senses.
func (d a64) orSP(at uint) Reg { return Reg(d.field(at, 5)) }

func (d a64) orZero(at uint) Reg {
	if r := d.orSP(at); r != a64SP {
		return r
	}
	return NoReg
}

// The places of the register fields.
const rd, rn, rt2, rm = 0, 5, 10, 16
