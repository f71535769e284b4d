package arch

import (
	"bytes"
	"debug/elf"
	"debug/macho"
	"encoding/binary"

	"github.com/sframegen/sframegen/internal/sys/bytepair"
)

var x8664 = Arch{
	Name: "x86-64", Machine: elf.EM_X86_64, MachO: macho.CpuAmd64, ABI: 3, Since: 1,
	SP: 7, FP: 6, RA: 16, PC: 16, Registers: 16,
	regNames: append([]string{"rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp"}, numbered("r", 16)[8:]...),
	FixedRA:  -8, CFAScale: 1, AddressBits: 64,
	Relocs: Relocs{
		Abs32: uint32(elf.R_X86_64_32), Abs64: uint32(elf.R_X86_64_64),
		PC32: uint32(elf.R_X86_64_PC32), PC64: uint32(elf.R_X86_64_PC64),
		Harmless:    []uint32{uint32(elf.R_X86_64_NONE), uint32(elf.R_X86_64_GOTPCREL), uint32(elf.R_X86_64_GOTPCREL64), uint32(elf.R_X86_64_PLT32)},
		ThreadLocal: []uint32{uint32(elf.R_X86_64_DTPMOD64), uint32(elf.R_X86_64_DTPOFF64), uint32(elf.R_X86_64_TPOFF64), uint32(elf.R_X86_64_TLSDESC)},
	},
	Stubs: x86Stubs(), padding: x86Padding, CodeAlign: 1, References: x86References, EndsInCall: x86EndsInCall,
	RedZone: x86RedZone, CalleeSaved: 1<<3 | 1<<6 | 0xf<<12, HasFrameRecords: true,
	KernelNames: []string{"x86_64"}, SampledSet: 0xff0fff,
	Sampled:          RegisterBlock{PC: 8, Slots: []int{0, 3, 2, 1, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23}},
	GOTOffsetsInCode: true, // in the medium and large code models
	Thread:           RegisterBlock{PC: 8 * 16, Slots: words(0, 10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0)},
	SigReturns: []SigReturn{
		{Code: "\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05", Stops: []uint64{0, 7}, Saved: x86Context}, // mov $15,%rax; syscall
		{Code: "\xb8\x0f\x00\x00\x00\x0f\x05", Stops: []uint64{0, 5}, Saved: x86Context},
	},
}

// The registers follow uc_flags, uc_link and uc_stack in a ucontext_t.
var x86Context = RegisterBlock{PC: 40 + 8*16, Slots: words(40, 13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7)}

func x86Stubs() []Stub {
	const (
		endbr    = "f30f1efa"
		bnd      = "f2"
		pushGOT  = "ff35........"
		jumpGOT  = "ff25........"
		pushImm  = "68........"
		jumpHead = "e9........"
		pushR11  = "4153"
		loadR11  = "41bb........"
	)
	// pushes lists the offsets at which the stack has grown by one more word.
	stub := func(head bool, code string, cfa int32, pushes ...uint32) Stub {
		s := Stub{Code: hexPattern(code), Head: head, Rows: []StubRow{{CFA: cfa}}}
		for _, at := range pushes {
			cfa += 8
			s.Rows = append(s.Rows, StubRow{Offset: at, CFA: cfa})
		}
		return s
	}
	return []Stub{
		stub(true, pushGOT+jumpGOT, 16, 6),
		stub(true, pushGOT+bnd+jumpGOT, 16, 6),
		stub(true, endbr+pushR11+pushGOT+jumpGOT, 8, 6, 12), // mold passes the index in r11
		stub(false, jumpGOT+pushImm+jumpHead, 8, 11),
		stub(false, endbr+pushImm+jumpHead, 8, 9),
		stub(false, endbr+pushImm+bnd+jumpHead, 8, 9),
		stub(false, endbr+loadR11+jumpGOT, 8),
		stub(false, loadR11+jumpGOT, 8),
		stub(false, endbr+jumpGOT, 8),
		stub(false, endbr+bnd+jumpGOT, 8),
		stub(false, bnd+jumpGOT, 8),
		stub(false, jumpGOT, 8),
	}
}

func x86Padding(code []byte) int {
	const trap, nop = 0xcc, 0x90
	if fill := code[0]; fill == 0 || fill == trap {
		n := 1
		for n < len(code) && code[n] == fill {
			n++
		}
		return n
	}
	n := 0
	for n < len(code) && (code[n] == 0x66 || code[n] == 0x2e) { // prefixes make a no-op longer
		n++
	}
	rest := code[n:]
	if len(rest) != 0 && rest[0] == nop {
		return n + 1
	}
	for _, long := range x86LongNops {
		if len(rest) >= len(long) && rest[2] == long[2] && string(rest[:len(long)]) == long {
			return n + len(long)
		}
	}
	return 0
}

const x86RedZone = 128

var x86LongNops = [...]string{
	"\x0f\x1f\x00", "\x0f\x1f\x40\x00", "\x0f\x1f\x44\x00\x00", "\x0f\x1f\x80\x00\x00\x00\x00", "\x0f\x1f\x84\x00\x00\x00\x00\x00",
}

// x86EndsInCall tries each length that a call can have, since x86 cannot be
// decoded backwards. Prefixes make no difference.
func x86EndsInCall(code []byte, end uint64, isCode func(uint64) bool) bool {
	const direct, directSize, indirect, callGroup = 0xe8, 5, 0xff, 2
	if at := len(code) - directSize; at >= 0 && code[at] == direct {
		distance := int32(binary.LittleEndian.Uint32(code[at+1:]))
		if isCode(end + uint64(distance)) {
			return true
		}
	}
	for at := max(len(code)-LongestCall, 0); at+2 <= len(code); at++ {
		operand := code[at+1:]
		if code[at] == indirect && operand[0]>>3&7 == callGroup && x86OperandSize(operand) == len(operand) {
			return true
		}
	}
	return false
}

// x86OperandSize returns the bytes that a ModRM byte takes with its SIB byte and displacement.
func x86OperandSize(operand []byte) int {
	const inRegister, hasSIB, noBase = 3, 4, 5
	mode, base := operand[0]>>6, operand[0]&7
	size := 1
	if mode == inRegister {
		return size
	}
	if base == hasSIB {
		size++
		if len(operand) >= size {
			base = operand[1] & 7
		}
	}
	switch {
	case mode == 1:
		return size + 1
	case mode == 2 || base == noBase:
		return size + 4
	}
	return size
}

// x86References finds RIP-relative operands without decoding. For a narrow
// target the upper half of the displacement stays the same over 64 KiB of
// code, so a vectorised search for those bytes skips nearly everything.
func x86References(code []byte, addr, lo, hi uint64, found func(uint64)) {
	const maxImmediate = 4 // bytes between the displacement and the instruction's end
	// Displacements at position p lie in [low-p, high-p].
	low, high := int64(lo-addr)-4-maxImmediate, int64(hi-addr)-4
	last := int64(len(code)) - 4
	for page := high >> 16; page >= (low-last)>>16; page-- {
		p := max(low-page<<16-0xffff, 1)
		end := min(high-page<<16, last)
		for ; p <= end; p++ {
			skip := bytepair.Index(code[p+2:end+4], byte(page), byte(page>>8))
			if skip < 0 {
				break
			}
			p += int64(skip)
			disp := int64(int32(binary.LittleEndian.Uint32(code[p:])))
			if code[p-1]&0xc7 == 0x05 && disp >= low-p && disp <= high-p && x86TakesOperand(code[:p-1]) {
				target := addr + uint64(p+4+disp)
				found(max(target, lo))
				found(min(target+x86Immediate(code[:p-1]), hi))
			}
		}
	}
}

// x86TakesOperand reports whether the bytes before could end in an opcode with a ModRM byte.
func x86TakesOperand(before []byte) bool {
	const longestEscape = 5
	if len(before) < longestEscape {
		return true
	}
	back := func(n int) byte { return before[len(before)-n] }
	// After 0f, VEX, XOP, EVEX or REX2, any byte may be the opcode.
	if back(2) == 0x0f || back(3) == 0x0f || back(3) == 0xc5 || back(3) == 0xd5 || back(4) == 0xc4 || back(4) == 0x8f || back(5) == 0x62 {
		return true
	}
	op := back(1)
	return op < 0x40 && op&7 < 4 || op&0xf0 == 0x80 || op&0xf0 == 0xd0 ||
		bytes.IndexByte([]byte{0x63, 0x69, 0x6b, 0xc0, 0xc1, 0xc6, 0xc7, 0xf6, 0xf7, 0xfe, 0xff}, op) >= 0
}

// x86Immediate bounds the immediate of the instruction whose opcode ends before.
func x86Immediate(before []byte) uint64 {
	if n := len(before); n > 0 && (before[n-1] == 0x8d || before[n-1] == 0x8b) { // lea, mov
		return 0
	}
	return 4
}
