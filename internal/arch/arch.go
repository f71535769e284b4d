// Package arch holds every fact about a machine. No other package names one.
package arch

import (
	"debug/elf"
	"debug/macho"
	"strconv"

	"github.com/sframegen/sframegen/internal/format/wire"
)

// MaxRegisters bounds DWARF register numbers in rows: the kernel keeps five bits.
const MaxRegisters = 32

// Arch is one machine in one byte order.
type Arch struct {
	Name    string
	Machine elf.Machine
	MachO   macho.Cpu // 0 if Apple has no such machine
	Order   wire.Order
	ABI     uint8 // SFrame's number for it
	Since   uint8 // first SFrame version that knows it

	SP, FP, RA  uint16 // DWARF numbers
	PC          uint16 // DWARF number; 0 if there is none
	Registers   uint16 // rows may name the registers below this number
	regNames    []string
	RedZone     int32  // bytes below SP that signal handlers leave alone
	CalleeSaved uint32 // a bit for each general register that a function keeps, apart from SP

	FixedRA       int8  // where RA always is, from the CFA; 0 if rows say
	CFABias       int32 // CFA minus the caller's SP
	CFAScale      int32 // CFA offsets are stored as (offset - CFABias) / CFAScale
	RAPadding     bool  // an RA word of 0 lets a row save FP without RA
	RegisterWords bool  // odd RA and FP words may name registers
	SavesSP       bool  // prologues store SP, so a save rule for it changes nothing
	SignsRA       bool  // has pointer authentication
	AddressBits   uint  // bits of a signed return address that are address, by default

	Relocs    Relocs
	Stubs     []Stub
	padding   func(code []byte) int
	CodeAlign int // of instructions
	// References calls found with the addresses in [lo, hi] that code at addr
	// forms from its own position or from pieces. It may report too many.
	References func(code []byte, addr, lo, hi uint64, found func(target uint64))

	// EndsInCall reports whether the last instruction in code may be a call. code
	// ends at the address end, and isCode tells whether a direct call could go to a place.
	EndsInCall func(code []byte, end uint64, isCode func(addr uint64) bool) bool

	// ReadsPropertyHeader is set if the kernel and the C library find GNU properties
	// through PT_GNU_PROPERTY. Elsewhere glibc 2.36 looks in PT_NOTE alone.
	ReadsPropertyHeader bool

	// Where compilers put 64-bit distances from the GOT to a symbol.
	GOTOffsetsInCode, GOTOffsetsInData bool

	// HasFrameRecords is set if code that keeps a frame pointer points it at the caller's FP and return address.
	HasFrameRecords bool

	KernelNames []string      // what uname and perf call it
	Sampled     RegisterBlock // perf's numbers for the registers, in place of byte offsets
	SampledSet  uint64        // the registers that perf asks for, of the first 34
	Thread      RegisterBlock // pr_reg of NT_PRSTATUS
	ExtraNote   ExtraNote
	SigReturns  []SigReturn
}

// Relocs are the relocation types that we read or write.
type Relocs struct {
	Abs32, Abs64, PC32, PC64 uint32
	// Harmless are the relocations that CFI may hold without any effect on rows: none at
	// all, as ld -r leaves, and those that lead to a personality routine through the GOT or PLT.
	Harmless []uint32
	// ThreadLocal are the dynamic relocations whose addend is no address.
	ThreadLocal []uint32
}

// RegisterBlock locates registers in a structure that the kernel writes.
type RegisterBlock struct {
	PC    int
	Slots []int // byte offsets by DWARF number
}

// ExtraNote is a per-thread core note with more that a stack walk needs.
type ExtraNote struct {
	Type       uint32 // 0 if there is none
	FirstReg   int    // DWARF number of Slots[0]
	Slots      []int
	CodeMaskAt int // offset of the mask of signature bits in code pointers; 0 if none
}

// SigReturn is a trampoline through which signal handlers return.
type SigReturn struct {
	Code  string
	Stops []uint64      // offsets of its instructions
	Saved RegisterBlock // the interrupted state, from SP
}

// LargestRedZone is the largest RedZone of any machine.
const LargestRedZone = x86RedZone

// LongestCall is the most bytes that EndsInCall looks at.
const LongestCall = 7

// All lists the supported machines.
var All = []*Arch{&x8664, &aarch64, &aarch64BE, &s390x}

func find(match func(*Arch) bool) *Arch {
	for _, a := range All {
		if match(a) {
			return a
		}
	}
	return nil
}

// ForELF returns the machine of a 64-bit ELF file, or nil.
func ForELF(m elf.Machine, o wire.Order) *Arch {
	return find(func(a *Arch) bool { return a.Machine == m && a.Order == o })
}

// ForABI returns the machine with an SFrame ABI number, or nil.
func ForABI(abi uint8) *Arch { return find(func(a *Arch) bool { return a.ABI == abi }) }

// ForMachO returns the machine of a Mach-O file, or nil.
func ForMachO(cpu macho.Cpu) *Arch {
	return find(func(a *Arch) bool { return cpu != 0 && a.MachO == cpu })
}

// RegisterName returns the assembler's name for a DWARF register, or "sp" or "fp".
func (a *Arch) RegisterName(n uint16) string {
	switch {
	case n == a.SP:
		return "sp"
	case n == a.FP:
		return "fp"
	case int(n) < len(a.regNames):
		return a.regNames[n]
	}
	return "reg" + strconv.Itoa(int(n))
}

// EntryCFA returns how far the CFA lies above SP at a function's first instruction.
func (a *Arch) EntryCFA() int32 { return a.CFABias - int32(a.FixedRA) }

// LongestSigReturn is the size of the room that SignalTrampoline needs.
const LongestSigReturn = 16

// SignalTrampoline returns where the registers are saved if pc is in the code through which a handler returns.
func (a *Arch) SignalTrampoline(m Memory, room []byte, pc uint64, isReturnAddress bool) *RegisterBlock {
	for i := range a.SigReturns {
		t := &a.SigReturns[i]
		stops := t.Stops
		code := room[:len(t.Code)]
		if isReturnAddress {
			stops = stops[:1]
		}
		for _, stop := range stops {
			if m.ReadMemory(code, pc-stop) && string(code) == t.Code {
				return &t.Saved
			}
		}
	}
	return nil
}

// Padding returns how many bytes at the start of code are whole no-ops, traps or zeros.
func (a *Arch) Padding(code []byte) int {
	n := 0
	for n < len(code) {
		size := a.padding(code[n:])
		if size == 0 {
			break
		}
		n += size
	}
	return n
}

func numbered(prefix string, n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = prefix + strconv.Itoa(i)
	}
	return names
}

// words turns positions in an array of 64-bit words at base into byte offsets.
func words(base int, positions ...int) []int {
	offsets := make([]int, len(positions))
	for i, p := range positions {
		offsets[i] = base + 8*p
	}
	return offsets
}

func consecutive(n int) []int {
	numbers := make([]int, n)
	for i := range numbers {
		numbers[i] = i
	}
	return numbers
}

func consecutiveWords(base, n int) []int { return words(base, consecutive(n)...) }
