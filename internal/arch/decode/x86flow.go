package decode

// These are the instructions that decide where control goes.

func (d *x86) groupFive() {
	const increment, decrement, call, jump, push = 0, 1, 2, 4, 6
	operation := d.group()
	if operation == increment || operation == decrement {
		d.form |= writesRM
		return
	}
	d.Via = x86Registers[d.rm]
	if d.isMemory {
		d.Via = Scratch
		d.loadOperand(Scratch, 8, false)
	}
	switch operation {
	case call:
		d.Flow = IndirectCall
	case jump:
		d.Flow = IndirectJump
	case push:
		d.push(d.Via)
	default:
		d.invalid()
	}
}

var x86Conditions = [16]Condition{2: Below, 3: AtLeast, 4: Equal, 5: NotEqual, 6: AtMost, 7: Above}

func (d *x86) goTo(flow Flow) {
	d.Flow = flow
	d.Target = d.end() + uint64(d.imm)
	if d.isVEX {
		d.invalid()
	}
}

func (d *x86) branch() {
	d.goTo(Branch)
	d.KeepsFlags = true
	if d.opcode < 0x90 {
		d.Condition = x86Conditions[d.opcode&15]
	}
}

func (d *x86) jump() { d.goTo(Jump) }

func (d *x86) call() { d.goTo(Call) }

func (d *x86) ret() { d.Flow = Return }

func (d *x86) trap() {
	d.Flow = Trap
	d.IsPadding = d.opcode == 0xcc
}

func (d *x86) systemCall() { d.Flow = SystemCall }
