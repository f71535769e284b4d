package decode

import "math/bits"

func (d a64) nothing() {}

func (d a64) writesRd() { d.clobber(d.orZero(rd)) }

func (d a64) writesRdOrSP() { d.clobber(d.orSP(rd)) }

func (d a64) goTo(flow Flow, words int64) {
	d.Flow = flow
	d.KeepsFlags = flow == Branch
	d.Target = d.addr + uint64(4*words)
}

func (d a64) jump() { d.goTo(Jump, d.signedField(0, 26)) }

func (d a64) call() { d.goTo(Call, d.signedField(0, 26)) }

var a64Conditions = [16]Condition{0: Equal, 1: NotEqual, 2: AtLeast, 3: Below, 8: Above, 9: AtMost}

func (d a64) branchOnFlags() {
	d.goTo(Branch, d.signedField(5, 19))
	d.Condition = a64Conditions[d.field(0, 4)]
}

func (d a64) branchOnZero() { d.goTo(Branch, d.signedField(5, 19)) }

func (d a64) branchOnBit() { d.goTo(Branch, d.signedField(5, 14)) }

// branchToRegister is br, blr and ret, also in their forms that authenticate.
func (d a64) branchToRegister() {
	d.Flow = [...]Flow{IndirectJump, IndirectCall, Return, Invalid}[d.field(21, 2)]
	d.Via = d.orSP(rn)
	if d.Flow == Return && d.has(11) {
		d.Via = a64LR
		d.add(a64LR, a64LR, -signature(d.has(10)))
	}
}

func signature(keyB bool) int64 {
	if keyB {
		return SignedWithKeyB
	}
	return SignedWithKeyA
}

func (d a64) systemCall() { d.Flow = SystemCall }

func (d a64) trap() {
	const lldFiller = 0xd4d4d4d4
	d.Flow = Trap
	d.IsPadding = d.word == lldFiller
}

func (d a64) undefined() {
	d.Flow = Trap
	d.IsOdd = d.word != 0
}

// barrier counts as padding, since it is put behind returns to stop speculation there.
func (d a64) barrier() { d.IsPadding = true }

func (d a64) hint() {
	const nop, strip, firstOn1716, firstSign, firstAuthenticate, last, checkFeature, signsWithPC = 0, 7, 8, 24, 28, 31, 40, 39
	switch number := d.field(5, 7); {
	case number == nop:
		d.IsPadding = true
	case number == strip || number == signsWithPC:
		d.clobber(a64LR)
	case number >= firstOn1716 && number < 16:
		d.clobber(17)
	case number == checkFeature:
		d.clobber(16)
	case number >= firstSign && number < firstAuthenticate:
		d.add(a64LR, a64LR, signature(number&2 != 0))
	case number >= firstAuthenticate && number <= last:
		d.add(a64LR, a64LR, -signature(number&2 != 0))
	}
}

// set gives the destination, unless that is zero, a register plus a constant.
func (d a64) set(dst, src Reg, imm int64) {
	if dst != NoReg {
		d.add(dst, src, imm)
	}
}

// address is adr and adrp.
func (d a64) address() {
	d.KeepsFlags = true
	distance := d.signedField(5, 19)<<2 | int64(d.field(29, 2))
	if d.is64() {
		d.set(d.orZero(rd), NoReg, int64(d.addr&^0xfff)+distance<<12)
		return
	}
	d.Ref = d.addr + uint64(distance)
	d.set(d.orZero(rd), NoReg, int64(d.Ref))
}

func (d a64) addImmediate() {
	subtracts := d.has(30)
	setsFlags := d.has(29)
	imm := int64(d.field(10, 12)) << (12 * d.field(22, 1))
	d.KeepsFlags = !setsFlags
	switch {
	case setsFlags && subtracts && d.orZero(rd) == NoReg:
		*d.newOp() = Op{Action: Compare, Src: d.orSP(rn), Index: NoReg, Imm: imm}
	case setsFlags:
		d.writesRd()
	case !d.is64():
		d.writesRdOrSP()
	case subtracts:
		d.add(d.orSP(rd), d.orSP(rn), -imm)
	default:
		d.add(d.orSP(rd), d.orSP(rn), imm)
	}
}

func (d a64) logicalImmediate() {
	const and, or, test = 0, 1, 3
	switch operation := d.field(29, 2); {
	case operation == test:
		d.writesRd()
	case operation == and && d.is64() && d.orZero(rn) != NoReg:
		*d.newOp() = Op{Action: Realign, Dst: d.orSP(rd), Src: d.orSP(rn)}
	case operation == or && d.is64() && d.has(22) && d.orZero(rn) == NoReg:
		// A run of ones, rotated. Assemblers use it for some frame sizes.
		ones := uint64(1)<<(d.field(10, 6)+1) - 1
		d.add(d.orSP(rd), NoReg, int64(bits.RotateLeft64(ones, -int(d.field(16, 6)))))
	default:
		d.writesRdOrSP()
	}
}

func (d a64) moveWide() {
	const inverted, zeroed, kept = 0, 2, 3
	d.KeepsFlags = true
	dst := d.orZero(rd)
	imm := int64(d.field(5, 16)) << (16 * d.field(21, 2))
	switch operation := d.field(29, 2); {
	case operation == zeroed:
		d.set(dst, NoReg, imm)
	case operation == inverted && d.is64():
		d.set(dst, NoReg, ^imm)
	case operation == kept && d.field(21, 2) == 1 && dst != NoReg:
		*d.newOp() = Op{Action: SetHigh, Dst: dst, Imm: imm}
	default:
		d.writesRd()
	}
}

func (d a64) narrow() {
	if dst := d.orZero(rd); dst != NoReg {
		*d.newOp() = Op{Action: Narrow, Dst: dst, Src: d.orZero(rn)}
	}
}

func (d a64) moveRegister() {
	d.KeepsFlags = true
	switch dst := d.orZero(rd); {
	case dst == NoReg:
	case d.is64():
		d.add(dst, d.orZero(rm), 0)
	default:
		*d.newOp() = Op{Action: Narrow, Dst: dst, Src: d.orZero(rm)}
	}
}

func (d a64) addRegisters() {
	subtracts := d.has(30)
	setsFlags := d.has(29)
	isExtended := d.has(21)
	op := Op{Action: AddRegs, Dst: d.orZero(rd), Src: d.orZero(rn), Index: d.orZero(rm), Shift: uint8(d.field(10, 6))}
	if isExtended {
		op.Src = d.orSP(rn)
		op.Shift = uint8(d.field(10, 3))
		op.Size = 1 << d.field(13, 2)
		op.Signed = d.has(15)
		if !setsFlags {
			op.Dst = d.orSP(rd)
		}
	}
	isLeftShift := isExtended || d.field(22, 2) == 0
	switch isPlain := d.is64() && isLeftShift && op.Index != NoReg && op.Src != NoReg; {
	case op.Dst == NoReg && isPlain && subtracts && op.Shift == 0:
		*d.newOp() = Op{Action: Compare, Src: op.Src, Index: op.Index}
	case op.Dst == NoReg:
	case !isPlain || subtracts && op.Shift != 0:
		d.clobber(op.Dst)
	case subtracts:
		op.Action = SubRegs
		*d.newOp() = op
	default:
		*d.newOp() = op
	}
}

// exclusive is the exclusive and ordered accesses, and compare-and-swap.
func (d a64) exclusive() {
	isLoad := d.has(22)
	isPair := d.has(21)
	isOrdered := d.has(23)
	isSwap := isPair && (isOrdered || !d.is64())
	switch {
	case isSwap && !isOrdered:
		d.clobber(d.orZero(rm))
		d.clobber(min(d.orSP(rm)+1, a64LR))
	case isSwap, !isLoad && !isOrdered:
		d.clobber(d.orZero(rm))
	case isLoad && isPair:
		d.writesRd()
		d.clobber(d.orZero(rt2))
	case isLoad:
		d.writesRd()
	}
}

// advanceBase is a load or store of vector structures that moves its base on.
func (d a64) advanceBase() {
	base := d.orSP(rn)
	isWhole := !d.has(24)
	registers := [16]int64{0: 4, 2: 4, 4: 3, 6: 3, 7: 1, 8: 2, 10: 2}[d.field(12, 4)]
	if d.orZero(rm) != NoReg || !isWhole || registers == 0 {
		d.clobber(base)
		return
	}
	size := registers * 8 << d.field(30, 1)
	if !d.has(22) {
		d.store(NoReg, base, 0, uint8(size))
	}
	d.add(base, base, size)
}

func (d a64) loadLiteral() {
	const prefetch = 3
	d.Ref = d.addr + uint64(4*d.signedField(5, 19))
	d.ReadsRef = true
	if !d.has(26) && d.field(30, 2) != prefetch {
		d.writesRd()
	}
}

func (d a64) memoryTag() {
	switch {
	case d.has(10):
		d.add(d.orSP(rn), d.orSP(rn), 16*d.signedField(12, 9))
	case !d.has(11) && d.has(22):
		d.writesRd()
	}
}

func (d a64) copyMemory() {
	d.writesRd()
	d.clobber(d.orZero(rn))
	d.clobber(d.orZero(rm))
}

func (d a64) orderedAccess() {
	if d.field(22, 2) != 0 {
		d.writesRd()
	}
}

func (d a64) loadAuthenticated() {
	d.writesRd()
	if d.has(11) {
		d.clobber(d.orSP(rn))
	}
}

// transfer loads or stores one register. General ones of 64 bits keep their value.
func (d a64) transfer(isLoad bool, field uint, base Reg, offset int64, size uint8) {
	r := d.orZero(field)
	isVector := d.has(26)
	switch {
	case !isLoad && (isVector || size != 8):
		d.store(NoReg, base, offset, size)
	case !isLoad:
		d.store(r, base, offset, size)
	case isVector || r == NoReg:
	case size == 8:
		d.load(r, base, offset)
	default:
		d.clobber(r)
	}
}

func (d a64) pair() {
	const after, before = 1, 3
	base := d.orSP(rn)
	mode := d.field(23, 2)
	isLoad := d.has(22)
	size := uint8(4) << d.field(31, 1)
	scale := int64(size)
	switch {
	case d.has(26):
		size = 4 << d.field(30, 2)
		scale = int64(size)
	case d.has(30) && !isLoad: // stgp
		size = 8
		scale = 16
	}
	offset := d.signedField(15, 7) * scale
	at := offset
	if mode == after {
		at = 0
	}
	// A load may overwrite its own base, so the address is taken first.
	d.add(Scratch, base, at)
	d.transfer(isLoad, rd, Scratch, 0, size)
	d.transfer(isLoad, rt2, Scratch, int64(size), size)
	if mode == after || mode == before {
		d.add(base, base, offset)
	}
}

// single describes a load or store of one register. A prefetch has a size of 0.
func (d a64) single() (isLoad bool, size uint8) {
	size = uint8(1) << d.field(30, 2)
	operation := d.field(22, 2)
	switch {
	case d.has(26) && operation >= 2:
		return d.has(22), 16
	case !d.has(26) && size == 8 && operation >= 2:
		return false, 0
	}
	return operation != 0, size
}

func (d a64) withOffset() {
	const after, before = 1, 3
	isLoad, size := d.single()
	base := d.orSP(rn)
	offset := d.signedField(12, 9)
	mode := d.field(10, 2)
	switch {
	case size == 0:
		return
	case mode == after:
		d.transfer(isLoad, rd, base, 0, size)
	default:
		d.transfer(isLoad, rd, base, offset, size)
	}
	if mode == after || mode == before {
		d.add(base, base, offset)
	}
}

func (d a64) withScaledOffset() {
	d.KeepsFlags = true
	if isLoad, size := d.single(); size != 0 {
		d.transfer(isLoad, rd, d.orSP(rn), int64(d.field(10, 12))*int64(size), size)
	}
}

func (d a64) withIndex() {
	isLoad, size := d.single()
	dst := d.orZero(rd)
	switch {
	case !isLoad || d.has(26) || dst == NoReg:
	case d.orZero(rm) == NoReg:
		d.clobber(dst)
	default:
		shift := uint8(d.field(12, 1) * d.field(30, 2))
		*d.newOp() = Op{Action: LoadElement, Dst: dst, Src: d.orSP(rn), Index: d.orZero(rm), Shift: shift, Size: size, Signed: d.has(23)}
	}
}
