//go:build tools

package systemtest

import (
	"cmp"
	"maps"
	"slices"
	"testing"

	"github.com/sframegen/sframegen/internal/arch/decode"
	"github.com/sframegen/sframegen/internal/rows"
	"github.com/sframegen/sframegen/internal/source"
	"github.com/sframegen/sframegen/internal/testing/fixture"
	"github.com/sframegen/sframegen/sframe"
)

// No walk from an entry reaches a landing pad, or a case of a switch without a limit. A replay
// does, since it has the CFI. It runs all paths of one FDE, and whatever it does not know at an
// instruction it takes from the CFI's row there. It shares only the decoder with the inference.

// meaning is a value in terms of the caller. The zero value is unknown.
type meaning struct {
	of     byte
	offset int64
}

var theCFA, callersFP, callersPC = meaning{of: 'c'}, meaning{of: 'f'}, meaning{of: 'r'}

const aNumber, realigned = 'n', 'a'

func (m meaning) plus(n int64) meaning {
	if m.of != 0 {
		m.offset += n
	}
	return m
}

// facts are what holds at an instruction.
type facts struct {
	regs  [decode.Scratch + 1]meaning
	slots map[meaning]meaning
}

func (f *facts) clone() *facts { return &facts{f.regs, maps.Clone(f.slots)} }

// meet keeps what other has too, and reports whether that is less.
func (f *facts) meet(other *facts) bool {
	regs, slots := f.regs, len(f.slots)
	for r := range f.regs {
		if f.regs[r] != other.regs[r] {
			f.regs[r] = meaning{}
		}
	}
	maps.DeleteFunc(f.slots, func(addr, content meaning) bool { return other.slots[addr] != content })
	return regs != f.regs || slots != len(f.slots)
}

func (f *facts) get(r decode.Reg) meaning {
	if r == decode.NoReg {
		return meaning{of: aNumber}
	}
	return f.regs[r]
}

// place returns the register or the slot that a rule names.
func (f *facts) place(rule sframe.Rule, own uint16) (register *meaning, slot meaning) {
	switch {
	case rule.Base == sframe.Same:
		return &f.regs[own], meaning{}
	case rule.Base == sframe.CFA:
		return nil, theCFA.plus(int64(rule.Offset))
	case rule.Base != sframe.Register || rule.Reg >= uint16(decode.Scratch):
		return nil, meaning{}
	case rule.Deref:
		return nil, f.regs[rule.Reg].plus(int64(rule.Offset))
	}
	return &f.regs[rule.Reg], meaning{}
}

// assume takes a rule's word where nothing else is known.
func (f *facts) assume(rule sframe.Rule, own uint16, value meaning) {
	register, slot := f.place(rule, own)
	if register != nil && register.of == 0 {
		*register = value.plus(-int64(rule.Offset))
	}
	if slot.of == theCFA.of && f.slots[slot].of == 0 {
		f.slots[slot] = value
	}
}

func (f *facts) follow(rule sframe.Rule, own uint16) meaning {
	register, slot := f.place(rule, own)
	if register != nil {
		return register.plus(int64(rule.Offset))
	}
	return f.slots[slot]
}

func (f *facts) apply(in *decode.Inst, addr uint64) {
	for _, op := range in.Ops[:in.NumOps] {
		at := f.get(op.Src).plus(op.Imm)
		switch isPlainSum := op.Shift == 0 && op.Size%8 == 0; {
		case op.Action == decode.Compare:
		case op.Action == decode.Store:
			f.store(at, int64(op.Size), f.get(op.Dst))
		case op.Action == decode.Add:
			f.regs[op.Dst] = at
		case op.Action == decode.Realign:
			f.regs[op.Dst] = meaning{realigned, int64(addr) << 24} // far from that of any other instruction
		case op.Action == decode.Load:
			f.regs[op.Dst] = f.slots[at]
		case op.Action == decode.AddRegs && isPlainSum && f.get(op.Index).of == aNumber:
			f.regs[op.Dst] = at.plus(f.get(op.Index).offset)
		case op.Action == decode.SubRegs && f.get(op.Index).of == aNumber:
			f.regs[op.Dst] = at.plus(-f.get(op.Index).offset)
		default:
			f.regs[op.Dst] = meaning{}
		}
	}
	f.forget(in.Clobbers)
}

func (f *facts) store(at meaning, size int64, content meaning) {
	if at.of != theCFA.of && at.of != realigned {
		return
	}
	maps.DeleteFunc(f.slots, func(addr, _ meaning) bool {
		return addr.of == at.of && addr.offset < at.offset+size && addr.offset+8 > at.offset
	})
	if content.of != 0 && content.of != aNumber {
		f.slots[at] = content
	}
}

func (f *facts) forget(registers uint32) {
	for r := range decode.Scratch {
		if registers>>r&1 != 0 {
			f.regs[r] = meaning{}
		}
	}
}

// replay is the work on one FDE.
type replay struct {
	*decode.Machine
	cfi    *rows.Finder
	fn     rows.Func
	first  sframe.Frame // the row that is taken for true at its start
	starts []uint64     // of the instructions that are no padding
	code   []byte
	joins  map[uint64]bool // the targets of direct jumps
	at     map[uint64]*facts
	queue  []uint64
	// exits are the facts at the jumps that leave or are indirect, and behind the calls, by the CFI's row there.
	exits map[exit]*facts
	// entered are the places that only such an exit can lead to.
	entered map[exit][]uint64
	visit   func(addr uint64)
	now     *facts
}

type exit struct {
	row    sframe.Frame
	isCall bool
}

func newReplay(f *source.File, cfi *rows.Finder, fn rows.Func) *replay {
	r := &replay{
		Machine: decode.For(f.Arch), cfi: cfi, fn: fn, code: make([]byte, fn.End-fn.Start),
		joins: map[uint64]bool{}, at: map[uint64]*facts{}, exits: map[exit]*facts{}, entered: map[exit][]uint64{},
	}
	if row, _ := cfi.Find(fn.Start); row != nil {
		r.first = *row
	}
	fixture.Must(0, f.ReadCode(r.code, fn.Start))
	var in decode.Inst
	for addr := fn.Start; addr < fn.End; addr += uint64(in.Length) {
		r.Decode(&in, r.code[addr-fn.Start:], addr)
		if in.Flow == decode.Jump || in.Flow == decode.Branch {
			r.joins[in.Target] = true
		}
		if !in.IsPadding {
			r.starts = append(r.starts, addr)
		}
	}
	return r
}

func (r *replay) holds(addr uint64) bool { return r.fn.Start <= addr && addr < r.fn.End }

// settle runs all paths until the facts no longer change.
func (r *replay) settle() {
	isReached := map[uint64]bool{}
	r.visit = func(addr uint64) { isReached[addr] = true }
	r.drain()
	// What is jumped to comes last, since other code may yet lead there.
	for _, mayBeJoin := range []bool{false, true} {
		for i, addr := range r.starts {
			if !isReached[addr] && (mayBeJoin || r.startsRun(i)) {
				r.enter(addr)
			}
		}
	}
}

// takeJumpsOf starts from where another function jumps into this one.
func (r *replay) takeJumpsOf(other *replay) {
	other.settle()
	for addr, with := range other.at {
		if r.holds(addr) {
			r.joins[addr] = true
			r.arrive(addr, with)
		}
	}
}

// eachInstruction calls visit with the facts there, which try then goes by.
func (r *replay) eachInstruction(visit func(addr uint64)) {
	r.settle()
	r.visit = visit
	for _, addr := range slices.Collect(maps.Keys(r.at)) {
		r.run(addr)
	}
}

// startsRun reports whether neither a direct jump nor the instruction before can lead to one of the starts.
func (r *replay) startsRun(i int) bool {
	if i == 0 {
		return true
	}
	var in decode.Inst
	before := r.starts[i-1]
	r.Decode(&in, r.code[before-r.fn.Start:], before)
	return !r.joins[r.starts[i]] && !r.goesOn(&in, before)
}

func (r *replay) rowAt(addr uint64) (row sframe.Frame) {
	found, _ := r.cfi.Find(addr)
	if addr == r.fn.Start {
		found = &r.first
	}
	if found != nil {
		row = *found
	}
	return row
}

// goesOn takes a call not to return if the CFI has another frame behind it.
func (r *replay) goesOn(in *decode.Inst, addr uint64) bool {
	if in.Flow == decode.Call || in.Flow == decode.IndirectCall {
		return r.rowAt(addr) == r.rowAt(addr+uint64(in.Length))
	}
	return in.Flow == decode.Next || in.Flow == decode.Branch || in.Flow == decode.SystemCall
}

// enter follows all paths from a place that no known one leads to.
func (r *replay) enter(addr uint64) {
	from := exit{row: r.rowAt(addr)}
	from.isCall = r.exits[from] == nil
	r.entered[from] = append(r.entered[from], addr)
	r.arrive(addr, cmp.Or(r.exits[from], &facts{slots: map[meaning]meaning{}}))
	r.drain()
}

func (r *replay) drain() {
	for len(r.queue) != 0 {
		next := r.queue[0]
		r.queue = r.queue[1:]
		r.run(next)
	}
}

func (r *replay) arrive(addr uint64, with *facts) {
	known := r.at[addr]
	switch {
	case known == nil:
		r.at[addr] = with.clone()
		r.queue = append(r.queue, addr)
	case known.meet(with):
		r.queue = append(r.queue, addr)
	}
}

func (r *replay) leaveBy(way exit) {
	switch {
	case r.exits[way] == nil:
		r.exits[way] = r.now.clone()
	case !r.exits[way].meet(r.now):
		return
	}
	for _, addr := range r.entered[way] {
		r.arrive(addr, r.exits[way])
	}
}

func (r *replay) run(addr uint64) {
	if !r.holds(addr) {
		return
	}
	var in decode.Inst
	r.now = r.at[addr].clone()
	for {
		row := r.rowAt(addr)
		if row.CFA.Base == sframe.Register {
			r.now.assume(row.CFA, r.SP, theCFA)
			r.now.assume(row.FP, r.FP, callersFP)
			r.now.assume(row.RA, r.RA, callersPC.plus(signatureOf(&row)))
		}
		r.visit(addr)
		r.Decode(&in, r.code[addr-r.fn.Start:], addr)
		r.now.apply(&in, addr)
		switch in.Flow {
		case decode.Jump, decode.Branch:
			r.arrive(in.Target, r.now)
			if !r.holds(in.Target) { // a cold part or a linker's veneer may jump back
				r.leaveBy(exit{row: row})
			}
		case decode.IndirectJump:
			r.leaveBy(exit{row: row})
		case decode.SystemCall:
			r.now.forget(r.SystemCallClobbers)
		case decode.Call, decode.IndirectCall:
			r.now.forget(^(r.CalleeSaved | 1<<r.SP))
			r.leaveBy(exit{row, true})
		}
		goesOn := r.goesOn(&in, addr)
		addr += uint64(in.Length)
		if goesOn && r.joins[addr] {
			r.arrive(addr, r.now)
		}
		if !goesOn || r.joins[addr] || addr >= r.fn.End {
			return
		}
	}
}

func signatureOf(row *sframe.Frame) int64 {
	if row.SignedRA {
		return decode.SignedWithKeyA
	}
	return 0
}

// outcome is what the facts say of a row.
type outcome int

const (
	isRight outcome = iota
	isUndecided
	isWrong
)

func (r *replay) try(row *sframe.Frame) (worst outcome) {
	for wanted, found := range map[meaning]meaning{
		theCFA: r.now.follow(row.CFA, r.SP), callersFP: r.now.follow(row.FP, r.FP), callersPC.plus(signatureOf(row)): r.now.follow(row.RA, r.RA),
	} {
		switch {
		case found.of == 0:
			worst = max(worst, isUndecided)
		case found != wanted:
			worst = isWrong
		}
	}
	return worst
}

// In a compiler's code, a replay bears out the CFI's rows and no row that is a word off.
func TestReplayRefutesWrongRows(t *testing.T) {
	for _, machine := range []string{"x86_64", "aarch64"} {
		f := openSource(fixture.Path("fixtures/hello-" + machine))
		described := fixture.Must(f.Described())
		cfi := described.NewFinder()
		r := newReplay(f, cfi, *rows.Find(described.Funcs, f.Symbols().Find("main")[0]))
		tried := 0
		r.eachInstruction(func(addr uint64) {
			right := r.rowAt(addr)
			wrongCFA, wrongRA := right, right
			wrongCFA.CFA.Offset += 8
			wrongRA.RA = sframe.Rule{Base: sframe.CFA, Deref: true, Offset: 8}
			if r.try(&right) != isRight || r.try(&wrongCFA) != isWrong || r.try(&wrongRA) == isRight {
				t.Errorf("%s at %#x: the outcomes are %d, %d and %d", machine, addr, r.try(&right), r.try(&wrongCFA), r.try(&wrongRA))
			}
			tried++
		})
		if tried < 5 {
			t.Errorf("%s: only %d instructions were tried", machine, tried)
		}
	}
}
