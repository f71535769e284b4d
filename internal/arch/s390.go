package arch

import (
	"debug/elf"
	"encoding/binary"
	"strconv"

	"github.com/sframegen/sframegen/internal/format/wire"
)

// The caller reserves this much stack for the callee, and the CFA lies above it.
const s390SaveArea = 160

// DWARF numbers 16 to 31 are the floating-point registers in this order.
var s390FPRs = []int{0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15}

var s390x = Arch{
	Name: "s390x", Machine: elf.EM_S390, Order: wire.Order{Big: true}, ABI: 4, Since: 2,
	SP: 15, FP: 11, RA: 14, Registers: 32, regNames: s390Names(),
	CFABias: s390SaveArea, CFAScale: 8, RAPadding: true, RegisterWords: true, SavesSP: true, AddressBits: 64,
	Relocs: Relocs{
		Abs32: uint32(elf.R_390_32), Abs64: uint32(elf.R_390_64),
		PC32: uint32(elf.R_390_PC32), PC64: uint32(elf.R_390_PC64),
		Harmless:    []uint32{uint32(elf.R_390_NONE), uint32(elf.R_390_PLT32), uint32(elf.R_390_PLT64)},
		ThreadLocal: []uint32{uint32(elf.R_390_TLS_DTPMOD), uint32(elf.R_390_TLS_DTPOFF), uint32(elf.R_390_TLS_TPOFF)},
	},
	Stubs: s390Stubs(), padding: s390Padding, CodeAlign: 2, References: s390References, EndsInCall: s390EndsInCall,
	GOTOffsetsInCode: true, GOTOffsetsInData: true, // larl cannot form an odd address
	CalleeSaved: 0xff << 6,
	KernelNames: []string{"s390x", "s390"}, SampledSet: 1<<34 - 1,
	Sampled:   RegisterBlock{PC: 33, Slots: s390Sampled()},
	Thread:    RegisterBlock{PC: 8, Slots: consecutiveWords(16, 16)},
	ExtraNote: ExtraNote{Type: uint32(elf.NT_FPREGSET), FirstReg: 16, Slots: words(8, s390FPRs...)},
	SigReturns: []SigReturn{
		// svc sigreturn: the registers follow the old mask and a pointer to them.
		{Code: "\x0a\x77", Stops: []uint64{0}, Saved: s390Context(s390SaveArea + 16)},
		// svc rt_sigreturn: they follow a code word, a siginfo_t and the head of a ucontext_t.
		{Code: "\x0a\xad", Stops: []uint64{0}, Saved: s390Context(s390SaveArea + 8 + 128 + 40)},
	},
}

func s390Names() []string {
	names := numbered("r", 16)
	for _, n := range s390FPRs {
		names = append(names, "f"+strconv.Itoa(n))
	}
	return names
}

func s390Sampled() []int {
	numbers := consecutive(16)
	for _, n := range s390FPRs {
		numbers = append(numbers, 16+n)
	}
	return numbers
}

// s390Context describes a _sigregs: PSW, general, access, FP control and FP registers.
func s390Context(at int) RegisterBlock {
	const fprs = 16 + 8*16 + 4*16 + 8
	return RegisterBlock{PC: at + 8, Slots: append(consecutiveWords(at+16, 16), words(at+fprs, s390FPRs...)...)}
}

func s390Stubs() []Stub {
	const (
		saveR0    = "e300f0380024"
		saveR1    = "e310f0380024"
		address   = "c010........" // larl %r1
		passMap   = "d207f0301008" // mvc 48(8,%r15),8(%r1)
		resolver  = "e31010100004" // lg %r1,16(%r1)
		target    = "e31010000004" // lg %r1,0(%r1)
		jump      = "07f1"
		loadIndex = "c001........"                            // lgfi %r0
		lazy      = "0d10 e310100c0014 c0f4........ ........" // basr; lgf; jg head; the index
	)
	// No stub moves SP or touches the return address.
	stub := func(head bool, code string) Stub {
		return Stub{Code: hexPattern(code), Head: head, Rows: []StubRow{{CFA: s390SaveArea}}}
	}
	return []Stub{
		stub(true, saveR1+address+passMap+resolver+jump),
		stub(true, saveR0+address+passMap+resolver+jump),
		stub(false, address+target+jump+lazy),
		stub(false, address+target+loadIndex+jump),
		stub(false, address+target+jump),
	}
}

func s390Padding(code []byte) int {
	if len(code) >= 2 && (code[0] == 0x07 && code[1] < 0x10 || code[0]|code[1] == 0) { // nopr
		return 2
	}
	return 0
}

// s390EndsInCall knows brasl, bras and basr with r14 as the link register.
func s390EndsInCall(code []byte, _ uint64, _ func(uint64) bool) bool {
	is := func(size int, opcode, second, mask byte) bool {
		at := len(code) - size
		return at >= 0 && code[at] == opcode && code[at+1]&mask == second
	}
	return is(6, 0xc0, 0xe5, 0xff) || is(4, 0xa7, 0xe5, 0xff) || is(2, 0x0d, 0xe0, 0xf0)
}

// s390References finds larl and the loads, stores and compares "relative long".
func s390References(code []byte, addr, lo, hi uint64, found func(uint64)) {
	for at := 0; at+6 <= len(code); at += 2 {
		if op := code[at]; op == 0xc0 && code[at+1]&15 == 0 || op == 0xc4 || op == 0xc6 {
			target := addr + uint64(at) + uint64(2*int64(int32(binary.BigEndian.Uint32(code[at+2:]))))
			if target >= lo && target <= hi {
				found(target)
			}
		}
	}
}
