package decode

import "bytes"

// These are the instructions of which the tables' forms do not say enough. Each
// either gives its exact effect and calls done, or leaves the form to say what is lost.

// done says that the operations given are all that the instruction does.
func (d *x86) done() { d.form &^= writesAny }

func (d *x86) invalid() { d.form = 0 }

// group returns the three bits of ModRM that choose among the instructions of one opcode.
func (d *x86) group() byte { return d.reg & 7 }

// operands returns the destination and the source of an instruction on two registers.
func (d *x86) operands() (dst, src Reg) {
	if d.opcode&2 != 0 {
		return x86Registers[d.reg], x86Registers[d.rm]
	}
	return x86Registers[d.rm], x86Registers[d.reg]
}

// byteArithmetic knows that two zero bytes are far more often data than an addition.
func (d *x86) byteArithmetic() { d.IsOdd = d.opcode == 0 && d.at == 2 && d.code[1] == 0 }

func (d *x86) arithmetic() {
	const add, subtract, xor = 0x01, 0x29, 0x31
	dst, src := d.operands()
	switch operation := d.opcode &^ 2; {
	case d.isMemory || d.size() < 4:
		return
	case dst == src && operation != add:
		d.add(dst, NoReg, 0)
	case d.size() != 8 || operation == xor:
		return
	case operation == add:
		*d.newOp() = Op{Action: AddRegs, Dst: dst, Src: dst, Index: src}
	case operation == subtract:
		*d.newOp() = Op{Action: SubRegs, Dst: dst, Src: dst, Index: src}
	}
	d.done()
}

func (d *x86) addToRAX() {
	if d.size() != 8 {
		return
	}
	if d.opcode == 0x2d {
		d.imm = -d.imm
	}
	d.add(rax, rax, d.imm)
	d.done()
}

func (d *x86) withImmediate() {
	const add, or, and, subtract, compare = 0, 1, 4, 5, 7
	r := d.register(d.rm)
	switch operation := d.group(); {
	case operation == compare && !d.isMemory:
		d.compareWith(r)
	case operation == compare, operation == or && d.imm == 0: // the latter probes the stack
	case d.isMemory && operation == add && d.imm == 0: // with a lock prefix, it is a fence
	case d.isMemory || d.size() != 8:
		return
	case operation == add:
		d.add(r, r, d.imm)
	case operation == subtract:
		d.add(r, r, -d.imm)
	case operation == and && d.imm < 0:
		*d.newOp() = Op{Action: Realign, Dst: r, Src: r}
	default:
		return
	}
	d.done()
}

func (d *x86) compareWith(r Reg) {
	if d.form&byteSized != 0 || d.opcode == 0x3c {
		d.imm &= 0xff
	}
	*d.newOp() = Op{Action: Compare, Src: r, Index: NoReg, Imm: d.imm}
}

func (d *x86) compareRAX() { d.compareWith(rax) }

func (d *x86) compareRegisters() {
	if !d.isMemory && d.size() == 8 {
		left, right := d.operands()
		*d.newOp() = Op{Action: Compare, Src: left, Index: right}
	}
}

func (d *x86) push(r Reg) {
	if d.operand16 {
		d.invalid()
	}
	d.store(r, rsp, -8, 8)
	d.add(rsp, rsp, -8)
	d.KeepsFlags = true
}

func (d *x86) pop(r Reg) {
	if d.operand16 {
		d.invalid()
	}
	d.load(r, rsp, 0)
	if r != rsp {
		d.add(rsp, rsp, 8)
	}
}

func (d *x86) pushRegister() { d.push(d.lowRegister()) }

func (d *x86) pushOther() { d.push(NoReg) }

func (d *x86) popRegister() { d.pop(d.lowRegister()) }

func (d *x86) popFlags() { d.pop(Scratch) }

func (d *x86) popOperand() {
	switch {
	case d.group() != 0:
		d.invalid()
	case !d.isMemory:
		d.pop(x86Registers[d.rm])
	default:
		d.pop(Scratch)
		if d.isPlainMemory() {
			d.store(Scratch, d.base, d.displacement, 8)
		}
	}
}

func (d *x86) leave() {
	d.add(rsp, rbp, 0)
	d.pop(rbp)
}

// loadOperand loads size bytes of the memory operand.
func (d *x86) loadOperand(dst Reg, size uint8, signed bool) {
	switch {
	case d.otherAddress:
		*d.newOp() = Op{Action: Narrow, Dst: dst, Src: NoReg}
	case d.isRIP && size == 8:
		d.load(dst, NoReg, int64(d.ripTarget()))
	case d.index == NoReg && size == 8:
		d.load(dst, d.base, d.displacement)
	case d.index == NoReg:
		*d.newOp() = Op{Action: Narrow, Dst: dst, Src: NoReg}
	default:
		*d.newOp() = Op{Action: LoadElement, Dst: dst, Src: d.base, Index: d.index, Shift: d.shift, Size: size, Signed: signed, Imm: d.displacement}
		if d.base == NoReg {
			d.Ref = uint64(d.displacement)
			d.ReadsRef = true
		}
	}
}

func (d *x86) copyRegister() {
	dst, src := d.operands()
	if d.size() == 8 {
		d.add(dst, src, 0)
	} else {
		*d.newOp() = Op{Action: Narrow, Dst: dst, Src: src}
	}
}

func (d *x86) moveToOperand() {
	d.KeepsFlags = true
	switch {
	case !d.isMemory && d.size() >= 4:
		d.copyRegister()
	case d.isPlainMemory() && d.size() == 8:
		d.store(x86Registers[d.reg], d.base, d.displacement, 8)
	default:
		return
	}
	d.done()
}

func (d *x86) moveFromOperand() {
	d.KeepsFlags = true
	switch {
	case d.size() < 4:
		return
	case d.isMemory:
		d.loadOperand(x86Registers[d.reg], d.size(), true) // a table of offsets is extended afterwards
	default:
		d.copyRegister()
	}
	d.done()
}

// extend is movzx, movsx and movsxd.
func (d *x86) extend() {
	d.KeepsFlags = true
	size := 1 + d.opcode&1
	signed := d.opcode&8 != 0
	if d.opcode == 0x63 {
		size = 4
		signed = true
	}
	isHighByte := size == 1 && !d.hasREX() && d.rm >= 4
	switch {
	case d.size() < 4:
		return
	case d.isMemory:
		d.loadOperand(x86Registers[d.reg], size, signed)
	case isHighByte:
		return
	default:
		*d.newOp() = Op{Action: Narrow, Dst: x86Registers[d.reg], Src: x86Registers[d.rm]}
	}
	d.done()
}

func (d *x86) extendRAX() { *d.newOp() = Op{Action: Narrow, Dst: rax, Src: rax} }

func (d *x86) loadAddress() {
	d.KeepsFlags = true
	dst := x86Registers[d.reg]
	switch {
	case !d.isMemory:
		d.invalid()
	case d.size() != 8 || d.otherAddress:
		return
	case d.isRIP:
		d.add(dst, NoReg, int64(d.ripTarget()))
	case d.index == NoReg:
		d.add(dst, d.base, d.displacement)
	default:
		*d.newOp() = Op{Action: AddRegs, Dst: dst, Src: d.base, Index: d.index, Shift: d.shift, Imm: d.displacement}
	}
	d.done()
}

func (d *x86) swap(a, b Reg) {
	d.add(Scratch, a, 0)
	d.add(a, b, 0)
	d.add(b, Scratch, 0)
	d.done()
}

func (d *x86) exchange() {
	if !d.isMemory && d.size() == 8 {
		d.swap(d.operands())
	}
}

func (d *x86) exchangeWithRAX() {
	switch other := d.lowRegister(); {
	case other == rax:
		d.IsPadding = d.selector != 0xf3 // with that prefix it is pause
		d.done()
	case d.size() == 8:
		d.swap(rax, other)
	}
}

func (d *x86) moveAbsolute() {
	d.at += 8
	if bytes.IndexByte(d.code[:d.at-8], 0x67) >= 0 {
		d.at -= 4
	}
}

func (d *x86) moveByte() {
	if d.opcode&7 < 4 || d.hasREX() {
		*d.newOp() = Op{Action: SetLow, Dst: d.lowRegister(), Imm: d.imm & 0xff}
		d.done()
	}
}

func (d *x86) moveImmediate() {
	d.imm = d.signed(d.size())
	d.setRegister(d.lowRegister())
}

func (d *x86) setRegister(r Reg) {
	d.KeepsFlags = true
	switch d.size() {
	case 4:
		d.add(r, NoReg, int64(uint32(d.imm)))
	case 8:
		d.add(r, NoReg, d.imm)
	default:
		return
	}
	d.done()
}

func (d *x86) moveImmediateToOperand() {
	const transaction = 7
	switch {
	case d.group() == transaction && !d.isMemory && d.opcode == 0xc7: // xbegin
		d.branch()
		d.form = d.form&^writesAny | writesRAX
	case d.group() == transaction && !d.isMemory: // xabort
		d.done()
	case d.group() != 0:
		d.invalid()
	case !d.isMemory:
		d.setRegister(x86Registers[d.rm])
	}
}

// unary is test, not, neg, mul and div.
func (d *x86) unary() {
	switch d.group() {
	case 0, 1:
		if d.form&byteSized != 0 {
			d.readImmediate(imm8)
		} else {
			d.readImmediate(immFull)
		}
	case 2, 3:
		d.form |= writesRM
	default:
		d.form |= writesRAX | writesRDX
	}
}

func (d *x86) incrementByte() {
	if d.group() > 1 {
		d.invalid()
	}
}

func (d *x86) longNop() {
	const readShadowStack = 1
	d.isRIP = false
	d.IsPadding = d.opcode == 0x1f
	d.KeepsFlags = true
	if d.opcode == 0x1e && d.selector == 0xf3 && !d.isMemory && d.group() == readShadowStack {
		d.form |= writesRM
	}
}

func (d *x86) floatingPoint() {
	const statusToAX = 4
	isStore := d.opcode&1 != 0 && d.group() != 0 && d.group() != 4 && d.group() != 5
	switch {
	case !d.isMemory && d.opcode == 0xdf && d.group() == statusToAX:
		d.form |= writesRAX
	case isStore && d.opcode == 0xdb && d.group() == 7:
		d.overwrite(10)
	case isStore && (d.opcode == 0xdd && d.group() != 7 || d.opcode == 0xdf && d.group() == 7):
		d.overwrite(8)
	case isStore:
		d.overwrite(2) // or four, but an aligned slot is hit either way
	}
}

// convertToInteger writes a general register only in its forms for one number.
func (d *x86) convertToInteger() {
	if d.selector == 0xf2 || d.selector == 0xf3 {
		d.form |= writesReg
	}
}

func (d *x86) moveFromVector() {
	d.operand16 = false // here that prefix means a vector register
	if d.selector != 0xf3 {
		d.form |= writesRM
	}
}

func (d *x86) extractElement() {
	size := [...]uint8{1, 2, 4, 4}[d.opcode-0x14]
	if d.opcode == 0x16 && d.rex&rexW != 0 {
		size = 8
	}
	if d.isMemory {
		d.overwrite(size)
	} else {
		d.clobber(x86Registers[d.rm])
	}
}

// insertField is AMD's extrq and insertq, of which one form has two immediates.
func (d *x86) insertField() {
	switch {
	case d.selector == 0:
		d.invalid()
	case d.opcode == 0x78:
		d.readImmediate(imm16)
	}
}

// groupFifteen is the fences, the saving of processor state, and rdfsbase.
func (d *x86) groupFifteen() {
	if !d.isMemory && d.selector == 0xf3 && d.group() <= 1 {
		d.form |= writesRM
	}
}

// groupNine is cmpxchg16b and xsavec, or on a register rdrand.
func (d *x86) groupNine() {
	if d.isMemory {
		d.form |= writesRAX | writesRDX
	} else {
		d.form |= writesRM
	}
}

func (d *x86) bitTest() {
	const test = 4
	if d.group() != test {
		d.form |= writesRM
	}
}

// checksumOrSwap is crc32, or movbe to memory.
func (d *x86) checksumOrSwap() {
	if d.selector == 0xf2 {
		d.form |= writesReg
	} else {
		d.form |= writesRM
	}
}
