package decode

import "encoding/binary"

// x86 is an instruction while it is being read.
type x86 struct {
	*Inst
	// code has room behind the longest instruction, so that no read needs a check.
	code [longestRead + 8]byte
	x86Fields
}

const longestRead = MaxLength + 1

type x86Fields struct {
	addr uint64
	at   uint8

	// From the prefixes.
	rex           byte // in the layout of a REX prefix, also if it came from another
	selector      byte // 66, f2 or f3, which choose among vector instructions; or 0
	operand16     bool
	otherAddress  bool // a segment or a 32-bit address, so the memory operand is not what it seems
	isVEX, isEVEX bool
	vvvv          byte
	vectorSize    uint8

	opcode byte
	form   form
	imm    int64

	// From ModRM. reg and rm are still in the instruction's own numbering.
	reg, rm      byte
	isMemory     bool
	isRIP        bool
	base, index  Reg
	shift        uint8
	displacement int64
	isShort      bool // the displacement was one byte, which EVEX scales
}

const rexW, rexR, rexX, rexB = 8, 4, 2, 1

// hasREX is false where the bits came from another prefix.
func (d *x86) hasREX() bool { return d.rex >= 0x40 }

func decodeX86(in *Inst, code []byte, addr uint64) {
	in.reset()
	d := &in.x86
	if d.Inst != in {
		d.Inst = in
	}
	d.x86Fields = x86Fields{addr: addr, vectorSize: 16}
	if len(code) >= longestRead {
		*(*[longestRead]byte)(d.code[:]) = [longestRead]byte(code)
	} else {
		clear(d.code[copy(d.code[:], code):])
	}
	entry := &x86Maps[d.readOpcode()][d.opcode]
	d.form = entry.form
	if d.form&modRM != 0 {
		d.readModRM()
	}
	if d.form&(imm8|imm16|immFull|imm32) != 0 {
		d.readImmediate(d.form)
	}
	if entry.meaning != nil {
		entry.meaning(d)
	}
	if d.form&valid == 0 || int(d.at) > min(len(code), MaxLength) {
		in.reset()
		in.Flow = Invalid
		in.Length = 1
		return
	}
	in.Length = d.at
	if d.form&writesAny != 0 {
		d.applyWrites()
	}
	in.IsOdd = in.IsOdd || d.form&odd != 0
	if d.isRIP {
		in.Ref = d.ripTarget()
		in.ReadsRef = d.opcode != 0x8d || d.isVEX
	}
}

func (d *x86) next() byte {
	d.at++
	return d.code[(d.at-1)%longestRead]
}

func (d *x86) peek() byte { return d.code[d.at%longestRead] }

func (d *x86) end() uint64 { return d.addr + uint64(d.at) }

func (d *x86) ripTarget() uint64 { return d.end() + uint64(d.displacement) }

// readOpcode reads the prefixes and the opcode, and returns the opcode's map.
func (d *x86) readOpcode() (opcodeMap byte) {
	for d.at < MaxLength {
		// Half of all instructions have a REX prefix, so a branch would often be guessed wrong.
		d.rex = x86REX[d.peek()]
		d.at += d.rex >> 6
		d.opcode = d.next()
		if x86Maps[0][d.opcode].form&prefix == 0 {
			return 0
		}
		switch b := d.opcode; b {
		case 0x66:
			d.operand16 = true
			if d.selector == 0 {
				d.selector = b
			}
		case 0xf2, 0xf3:
			d.selector = b
		case 0x64, 0x65, 0x67:
			d.otherAddress = true
		case 0xf0, 0x2e, 0x3e:
		case 0x26, 0x36:
			d.IsOdd = true
		case 0x0f:
			return d.readEscaped()
		case 0xc4, 0xc5, 0x62:
			return d.readVector(b)
		case 0x8f:
			if d.peek()&0x1f >= 8 {
				return d.readVector(b)
			}
			return 0
		default:
			d.at-- // another REX prefix; only that right before the opcode counts
		}
	}
	return noMap
}

// noMap is a map without any opcode.
const noMap = 4

func (d *x86) readEscaped() (opcodeMap byte) {
	opcodeMap = 1
	switch d.peek() {
	case 0x38:
		opcodeMap = 2
		d.at++
	case 0x3a:
		opcodeMap = 3
		d.at++
	}
	d.opcode = d.next()
	return opcodeMap
}

// readVector reads a VEX, XOP or EVEX prefix, which stores most of its bits inverted.
func (d *x86) readVector(first byte) (opcodeMap byte) {
	if d.hasREX() || d.selector != 0 {
		return noMap
	}
	b := d.next()
	d.isVEX = true
	d.rex = ^b >> 5 & rexR
	opcodeMap = 1
	if first != 0xc5 {
		d.rex = ^b >> 5
		opcodeMap = b & 0x1f
		b = d.next()
		d.rex |= b >> 7 * rexW
	}
	d.vvvv = ^b >> 3 & 15
	d.selector = [...]byte{0, 0x66, 0xf3, 0xf2}[b&3]
	d.vectorSize = 16 << (b >> 2 & 1)
	isKnown := opcodeMap >= 1 && opcodeMap <= 3
	switch first {
	case 0x62:
		d.isEVEX = true
		d.vectorSize = 16 << min(d.next()>>5&3, 2)
		opcodeMap &= 15
		isKnown = b&4 != 0 && opcodeMap >= 1 && opcodeMap <= 6
	case 0x8f:
		isKnown = opcodeMap <= 10
	}
	d.opcode = d.next()
	switch {
	case !isKnown:
		return noMap
	case opcodeMap == 1:
		return x86VectorMap
	}
	return opcodeMap
}

var displacementSizes = [4]uint8{0, 1, 4} // by ModRM's mode

func (d *x86) readModRM() {
	const isRegister, hasSIB, noBase = 3, 4, 5
	b := d.next()
	mode := b >> 6
	low := b & 7
	d.reg = b>>3&7 | d.rex&rexR<<1
	d.rm = low | d.rex&rexB<<3
	if mode == isRegister {
		return
	}
	d.isMemory = true
	d.base = x86Registers[d.rm]
	d.index = NoReg
	d.isRIP = mode == 0 && low == noBase
	if low == hasSIB {
		sib := d.next()
		low = sib & 7
		d.base = x86Registers[low|d.rex&rexB<<3]
		d.shift = sib >> 6
		if index := x86Registers[sib>>3&7|d.rex&rexX<<2]; index != rsp {
			d.index = index
		}
	}
	if mode == 0 && low == noBase {
		d.base = NoReg
		mode = 2
	}
	d.isShort = mode == 1
	d.displacement = d.signed(displacementSizes[mode%4])
}

func (d *x86) signed(size uint8) int64 {
	shift := 64 - 8*size
	v := int64(binary.LittleEndian.Uint64(d.code[d.at%longestRead:])) << shift >> shift
	d.at += size
	return v
}

func (d *x86) readImmediate(f form) {
	switch {
	case f&imm8 != 0:
		d.imm = d.signed(1)
	case f&imm16 != 0 || f&immFull != 0 && d.size() == 2:
		d.imm = d.signed(2)
	default:
		d.imm = d.signed(4)
	}
}

// size returns the bytes in an operand.
func (d *x86) size() uint8 {
	switch {
	case d.form&byteSized != 0:
		return 1
	case d.rex&rexW != 0:
		return 8
	case d.operand16:
		return 2
	}
	return 4
}

// register knows that without a REX prefix, the byte registers 4 to 7 are ah, ch, dh and bh.
func (d *x86) register(number byte) Reg {
	if d.form&byteSized != 0 && !d.hasREX() {
		number &= 3
	}
	return x86Registers[number]
}

func (d *x86) lowRegister() Reg { return d.register(d.opcode&7 | d.rex&rexB<<3) }

// isPlainMemory reports whether the memory operand is a register plus an offset.
func (d *x86) isPlainMemory() bool {
	return d.isMemory && d.base != NoReg && d.index == NoReg && !d.otherAddress
}

// overwrite notes that size bytes of the memory operand get a value that we do not follow.
func (d *x86) overwrite(size uint8) {
	if !d.isPlainMemory() {
		return
	}
	offset := d.displacement
	if d.isEVEX && d.isShort {
		offset *= int64(size)
	}
	d.store(NoReg, d.base, offset, size)
}

func (d *x86) applyWrites() {
	f := d.form
	switch {
	case f&storesVector != 0:
		d.overwrite(d.storedSize())
	case f&writesRM != 0 && d.isMemory:
		d.overwrite(d.size())
	case f&writesRM != 0:
		d.clobber(d.register(d.rm))
	}
	if f&writesReg != 0 {
		d.clobber(d.register(d.reg))
	}
	if f&writesLow != 0 {
		d.clobber(d.lowRegister())
	}
	if f&writesVVVV != 0 && d.isVEX {
		d.clobber(x86Registers[d.vvvv])
	}
	if f&writesFixed != 0 {
		for i, r := range [...]Reg{rax, rcx, rdx, rbx, rsi, rdi} {
			if f&(writesRAX<<i) != 0 {
				d.clobber(r)
			}
		}
	}
}

// storedSize returns how many bytes a vector instruction stores.
func (d *x86) storedSize() uint8 {
	switch op := d.opcode; {
	case op == 0x11 && d.selector == 0xf3:
		return 4
	case op == 0x11 && d.selector == 0xf2, op == 0x13, op == 0x17, op == 0xd6, op == 0x91:
		return 8
	case (op == 0x7f || op == 0xe7) && d.selector == 0: // MMX
		return 8
	case op == 0x19 || op == 0x39:
		return 16
	case op == 0x1b || op == 0x3b:
		return 32
	case op == 0x1d:
		return d.vectorSize / 2
	}
	return d.vectorSize
}
