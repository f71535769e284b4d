package arch

import (
	"debug/elf"
	"debug/macho"
	"encoding/binary"
	"slices"
)

var aarch64 = Arch{
	Name: "aarch64", Machine: elf.EM_AARCH64, MachO: macho.CpuArm64, ABI: 2, Since: 1,
	SP: 31, FP: 29, RA: 30, Registers: 32, regNames: numbered("x", 31),
	CFAScale: 1, SignsRA: true, AddressBits: 48,
	Relocs: Relocs{
		Abs32: uint32(elf.R_AARCH64_ABS32), Abs64: uint32(elf.R_AARCH64_ABS64),
		PC32: uint32(elf.R_AARCH64_PREL32), PC64: uint32(elf.R_AARCH64_PREL64),
		Harmless: []uint32{uint32(elf.R_AARCH64_NONE), uint32(elf.R_AARCH64_NULL), a64PLT32, a64GOTPCRel32},
		ThreadLocal: []uint32{
			uint32(elf.R_AARCH64_TLS_DTPMOD64), uint32(elf.R_AARCH64_TLS_DTPREL64), uint32(elf.R_AARCH64_TLS_TPREL64), uint32(elf.R_AARCH64_TLSDESC),
		},
	},
	Stubs: a64Stubs(), padding: a64Padding, CodeAlign: 4, References: a64References, EndsInCall: a64EndsInCall,
	CalleeSaved: 0x7ff << 19, HasFrameRecords: true,
	KernelNames: []string{"aarch64", "aarch64_be", "arm64"}, SampledSet: 1<<33 - 1,
	Sampled:             RegisterBlock{PC: 32, Slots: consecutive(32)},
	ReadsPropertyHeader: true,
	Thread:              RegisterBlock{PC: 8 * 32, Slots: consecutiveWords(0, 32)},
	ExtraNote:           ExtraNote{Type: 0x406, CodeMaskAt: 8}, // NT_ARM_PAC_MASK
	SigReturns: []SigReturn{{
		Code: "\x68\x11\x80\xd2\x01\x00\x00\xd4", Stops: []uint64{0, 4}, // mov x8, #139; svc #0
		Saved: RegisterBlock{PC: a64SavedRegs + 8*32, Slots: consecutiveWords(a64SavedRegs, 32)},
	}},
}

// Relocation types that debug/elf has no names for.
const a64PLT32, a64GOTPCRel32 = 314, 315

// A siginfo_t, the head of a ucontext_t and the fault address come first.
const a64SavedRegs = 128 + 176 + 8

// Only data is big-endian; instructions never are.
var aarch64BE = func() Arch {
	a := aarch64
	a.Name = "aarch64_be"
	a.ABI = 1
	a.MachO = 0
	a.Order.Big = true
	return a
}()

const exact = 0xffffffff

var (
	a64NOP     = word{0xd503201f, exact}
	a64BRK     = word{0xd4200000, 0xffe0001f}
	a64ADR     = word{0x10000000, 0x9f000000}
	a64ADRP    = word{0x90000000, 0x9f000000}
	a64Literal = word{0x18000000, 0x3b000000}
	a64AddImm  = word{0x91000000, 0xffc00000}
	a64MemImm  = word{0x39000000, 0x3b000000}
	a64MovZ    = word{0xd2800000, 0xffe00000}
	a64MovK16  = word{0xf2a00000, 0xffe00000}
	a64BL      = word{0x94000000, 0xfc000000}
	a64BLR     = word{0xd63f0000, 0xfefff000} // with its forms that authenticate the target
	a64Move    = word{0xaa0003e0, 0xffe0ffe0}
)

func a64Stubs() []Stub {
	var (
		bti     = word{0xd503245f, exact}
		saveLR  = word{0xa9bf7bf0, exact}      // stp x16, x30, [sp, #-16]!
		page    = word{0x90000010, 0x9f00001f} // adrp x16
		load    = word{0xf9400211, 0xffc003ff} // ldr x17, [x16, #n]
		add     = word{0x91000210, 0xffc003ff} // add x16, x16, #n
		auth    = word{0xd503219f, 0xffffffbf} // autia1716 or autib1716
		jump    = word{0xd61f0220, exact}      // br x17
		tlsdesc = []word{
			{0xa9bf0fe2, exact},                                // stp x2, x3, [sp, #-16]!
			{0x90000002, 0x9f00001f}, {0x90000003, 0x9f00001f}, // adrp x2; adrp x3
			{0xf9400042, 0xffc003ff}, {0x91000063, 0xffc003ff}, // ldr x2; add x3
			{0xd61f0040, exact}, // br x2
		}
	)
	var stubs []Stub
	for _, landing := range [][]word{nil, {bti}} {
		stub := func(head bool, rows []StubRow, code ...word) {
			stubs = append(stubs, Stub{Code: wordPattern(slices.Concat(landing, code)...), Head: head, Rows: rows})
		}
		pushed := uint32(4*len(landing) + 4)
		stub(true, []StubRow{{}, {Offset: pushed, CFA: 16, RA: -8}}, saveLR, page, load, add, jump)
		stub(false, []StubRow{{}}, page, load, add, jump)
		stub(false, []StubRow{{}}, page, load, add, auth, jump)
		stub(false, []StubRow{{}}, page, load, jump)
		stub(false, []StubRow{{}, {Offset: pushed, CFA: 16}}, tlsdesc...)
	}
	return stubs
}

func a64Padding(code []byte) int {
	if len(code) < 4 {
		return 0
	}
	const lldTrap = 0xd4d4d4d4
	if w := binary.LittleEndian.Uint32(code); w == 0 || w == lldTrap || a64NOP.is(w) || a64BRK.is(w) {
		return 4
	}
	return 0
}

func a64EndsInCall(code []byte, _ uint64, _ func(uint64) bool) bool {
	if len(code) < 4 {
		return false
	}
	last := binary.LittleEndian.Uint32(code[len(code)-4:])
	return a64BL.is(last) || a64BLR.is(last)
}

func a64References(code []byte, addr, lo, hi uint64, found func(uint64)) {
	report := func(target uint64) {
		if target >= lo && target <= hi {
			found(target)
		}
	}
	for at := 0; at+4 <= len(code); at += 4 {
		w := binary.LittleEndian.Uint32(code[at:])
		pc := addr + uint64(at)
		imm19 := int64(int32(w<<8) >> 13)
		imm21 := imm19<<2 | int64(w>>29&3)
		switch {
		case a64ADRP.is(w):
			if page := pc&^0xfff + uint64(imm21<<12); page >= lo&^0xfff && page <= hi {
				a64PageUses(code[at+4:], w&31, page, report)
			}
		case a64ADR.is(w):
			report(pc + uint64(imm21))
		case a64MovZ.is(w): // the large code model builds an address 16 bits at a time
			for next := at + 4; next+4 <= min(len(code), at+64); next += 4 {
				if k := binary.LittleEndian.Uint32(code[next:]); a64MovK16.is(k) && k&31 == w&31 && k>>5&0xffff != 0 {
					report(uint64(k>>5&0xffff<<16 | w>>5&0xffff))
				}
			}
		case a64Literal.is(w):
			report(pc + uint64(imm19<<2))
		}
	}
}

// a64PageUses follows the register that holds page through the next
// instructions, and reports the addresses that they complete.
func a64PageUses(code []byte, reg uint32, page uint64, report func(uint64)) {
	holders := uint32(1) << reg
	for at := 0; at+4 <= min(len(code), ReferenceReach) && holders != 0; at += 4 {
		w := binary.LittleEndian.Uint32(code[at:])
		dst := uint32(1) << (w & 31)
		fromPage := holders>>(w>>5&31)&1 != 0
		imm := uint64(w >> 10 & 0xfff)
		switch {
		case a64AddImm.is(w):
			if fromPage {
				report(page + imm)
			}
			holders &^= dst
		case a64MemImm.is(w) && fromPage:
			scale := w >> 30
			if w&0x04800000 == 0x04800000 { // a 128-bit vector
				scale = 4
			}
			report(page + imm<<scale)
		case a64Move.is(w) && holders>>(w>>16&31)&1 != 0:
			holders |= dst
		case a64ADRP.is(w):
			holders &^= dst
		}
	}
}

// ReferenceReach is the most code that one reference may span. A caller that
// scans in pieces lets them overlap by this much.
const ReferenceReach = 4096
