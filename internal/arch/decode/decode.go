// Package decode reads x86-64 and AArch64 instructions, as far as they matter to a
// stack frame: how long one is, where control goes next, which general registers it
// writes, and what it does with 64-bit values and stack slots.
//
// Whatever an instruction does is given as a few simple operations that are the
// same on both machines. Anything that those cannot say only clobbers its
// destination. Registers have their DWARF numbers.
package decode

import (
	"debug/elf"

	"github.com/sframegen/sframegen/internal/arch"
)

// Reg is a general register.
type Reg = uint8

// NoReg stands for no register, and for one that always reads as zero.
const NoReg Reg = 0xff

// MaxLength is the size of the longest instruction.
const MaxLength = 15

// Flow is where control goes after an instruction.
type Flow uint8

// The kinds of flow.
const (
	Invalid      Flow = iota // these bytes are no instruction that we know
	Next                     // to the next instruction
	Jump                     // to Target
	Branch                   // to Target if Condition holds, and else on
	Call                     // to Target, and back
	IndirectJump             // to the value of Via
	IndirectCall             // to the value of Via, and back
	Return                   // to the return address; on AArch64, to the value of Via
	Trap                     // nowhere
	SystemCall               // to the kernel, and back
)

// Condition is when a branch is taken, after a comparison of unsigned numbers.
type Condition uint8

// The conditions that tell something of use.
const (
	Other Condition = iota
	Equal
	NotEqual
	Above
	AtMost
	AtLeast
	Below
)

// Action is the kind of an Op.
type Action uint8

// The actions. The address of Load and Store is Src + Imm.
const (
	Add         Action = iota // Dst = Src + Imm; without Src, a constant
	AddRegs                   // Dst = Src + Index<<Shift + Imm; Size and Signed extend Index
	SubRegs                   // Dst = Src - Index
	Realign                   // Dst = Src with low bits cleared
	Narrow                    // Dst = the low part of Src, extended; without Src, any value
	SetLow                    // the low byte of Dst = Imm
	SetHigh                   // bits 16 to 31 of Dst = those of Imm
	Load                      // Dst = the 64 bits at the address
	LoadElement               // Dst = Size bytes at Src + Index<<Shift + Imm
	Store                     // Size bytes at the address = Dst, which is NoReg for any other value
	Compare                   // sets the flags by Src and Imm, or by Src and Index
)

// Op is one thing that an instruction does.
type Op struct {
	Action          Action
	Dst, Src, Index Reg
	Shift, Size     uint8
	Signed          bool
	Imm             int64
}

// Signing a return address is modelled as adding one of these to it, and authenticating it as subtracting.
const (
	SignedWithKeyA = 1 << 24
	SignedWithKeyB = 2 << 24
)

// Scratch is a register of ours, for the value that a jump or an exchange passes through.
const Scratch Reg = 32

const maxOps = 4

// Inst is one instruction. Its Ops happen in order, and then its Clobbers.
type Inst struct {
	outline
	Target   uint64
	Ref      uint64 // an address that it names by itself, or 0
	ReadsRef bool   // Ref is read or written, not only formed
	IsOdd    bool   // it is valid, but in a program more likely to be data
	Ops      [maxOps]Op

	// If it has been read from a listing.
	number int
	end    uint64

	x86 x86 // room for the decoder, which would otherwise allocate it
}

// outline is the small part of an instruction, which every one has.
type outline struct {
	Length    uint8
	Flow      Flow
	Condition Condition
	Via       Reg
	NumOps    uint8

	IsPadding  bool // it is a no-op or a filler, of a kind that aligns code
	KeepsFlags bool
	isFollowed bool // in a listing, by the instruction at its end

	Clobbers uint32 // a bit for each register that gets a value that the Ops do not say
}

// reset leaves the operations as they are, since clearing them would take longer than most decoding.
func (in *Inst) reset() {
	in.outline = outline{Flow: Next}
	in.ReadsRef = false
	in.IsOdd = false
	in.Ref = 0
}

// newOp makes room for an operation.
func (in *Inst) newOp() *Op {
	in.NumOps++
	return &in.Ops[(in.NumOps-1)%maxOps]
}

func (in *Inst) add(dst, src Reg, imm int64) {
	*in.newOp() = Op{Action: Add, Dst: dst, Src: src, Imm: imm}
}

func (in *Inst) load(dst, base Reg, offset int64) {
	*in.newOp() = Op{Action: Load, Dst: dst, Src: base, Imm: offset}
}

func (in *Inst) store(value, base Reg, offset int64, size uint8) {
	*in.newOp() = Op{Action: Store, Dst: value, Src: base, Imm: offset, Size: size}
}

func (in *Inst) clobber(r Reg) {
	if r != NoReg {
		in.Clobbers |= 1 << r
	}
}

// Writes reports whether the instruction may change a register.
func (in *Inst) Writes(r Reg) bool {
	for i := range in.Ops[:in.NumOps] {
		if op := &in.Ops[i]; op.Dst == r && op.Action != Store && op.Action != Compare {
			return true
		}
	}
	return in.Clobbers>>r&1 != 0
}

// Stores reports whether the instruction writes the value of a register to memory.
func (in *Inst) Stores(r Reg) bool {
	for i := range in.Ops[:in.NumOps] {
		if op := &in.Ops[i]; op.Action == Store && op.Dst == r {
			return true
		}
	}
	return false
}

// Machine is an instruction set, with the conventions of Linux programs for it.
type Machine struct {
	*arch.Arch
	// Decode reads the instruction at the start of code, which is loaded at addr.
	// An invalid one has the least length that an instruction can have.
	Decode func(in *Inst, code []byte, addr uint64)

	NumRegisters    Reg    // the general ones
	HasLinkRegister bool   // a call leaves the return address in RA, not on the stack
	CalleeSaved     uint32 // as in the ABI, unless the code has conventions of its own
	RedZone         int32  // likewise

	SystemCallNumber   Reg
	SystemCallClobbers uint32
	// The system calls that go on with another stack, that restore a signal frame, and that end a thread.
	Clones, SignalReturns, Exits []int64
}

// For returns the decoder of a machine, or nil if there is none.
func For(a *arch.Arch) *Machine {
	switch a.Machine {
	case elf.EM_X86_64:
		x86Tables()
		return &Machine{
			Arch: a, Decode: decodeX86, NumRegisters: 16, CalleeSaved: a.CalleeSaved, RedZone: a.RedZone,
			SystemCallNumber: rax, SystemCallClobbers: 1<<rax | 1<<rcx | 1<<r11,
			Clones: []int64{56, 435}, SignalReturns: []int64{15}, Exits: []int64{60, 231},
		}
	case elf.EM_AARCH64:
		a64Tables()
		return &Machine{
			Arch: a, Decode: decodeA64, NumRegisters: 32, HasLinkRegister: true, CalleeSaved: a.CalleeSaved,
			SystemCallNumber: 8, SystemCallClobbers: 1<<0 | 1<<1,
			Clones: []int64{220, 435}, SignalReturns: []int64{139}, Exits: []int64{93, 94},
		}
	}
	return nil
}
