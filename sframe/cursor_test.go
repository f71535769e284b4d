package sframe_test

import (
	"encoding/binary"
	"fmt"
	"testing"

	"github.com/sframegen/sframegen/emit"
	"github.com/sframegen/sframegen/internal/testing/fixture"
	"github.com/sframegen/sframegen/sframe"
)

func reg(n uint16, offset int32) sframe.Rule {
	return sframe.Rule{Base: sframe.Register, Reg: n, Offset: offset}
}

func slot(offset int32) sframe.Rule {
	return sframe.Rule{Base: sframe.CFA, Deref: true, Offset: offset}
}

type words struct {
	order  binary.ByteOrder
	memory map[uint64]uint64
	table  *sframe.Section
}

func (w *words) Table(uint64) *sframe.Section { return w.table }

func (w *words) ReadMemory(b []byte, addr uint64) bool {
	v, ok := w.memory[addr]
	if ok = ok && len(b) == 8; ok {
		w.order.PutUint64(b, v)
	}
	return ok
}

// Function i has frames[i] and lies at 0x100*(i+1). Walks start at 0x110 with SP 0x8000.
func TestCursor(t *testing.T) {
	outermost := sframe.Frame{RA: sframe.Rule{Base: sframe.Undefined}}
	call := sframe.Frame{CFA: reg(7, 8), RA: slot(-8)}
	viaR3 := sframe.Frame{CFA: reg(3, 8), RA: slot(-8)}
	leaf, nested := sframe.Frame{CFA: reg(31, 0)}, sframe.Frame{CFA: reg(31, 16), RA: slot(-8)}
	for name, c := range map[string]struct {
		abi                            sframe.ABI
		frames                         []sframe.Frame
		signal                         int // the function that is a signal frame, counted from 1
		regs                           map[uint16]uint64
		memory                         map[uint64]uint64
		want                           string
		framePointers, atReturnAddress bool
	}{
		"a call may end its function": {
			abi: sframe.AMD64, frames: []sframe.Frame{call, outermost, call}, memory: map[uint64]uint64{0x8000: 0x300},
			want: "110@8000 300@8008r outermost",
		},
		"FP is restored from the old state": {
			abi: sframe.AMD64, frames: []sframe.Frame{{CFA: reg(6, 16), FP: slot(-16), RA: slot(-8)}, {CFA: reg(6, 16), RA: slot(-8)}},
			regs: map[uint16]uint64{6: 0x8100}, memory: map[uint64]uint64{0x8100: 0x8200, 0x8108: 0x210, 0x8208: 0x999},
			want: "110@8000 210@8110r 999@8210r no-table",
		},
		"other registers hold only at the top": {
			abi: sframe.AMD64, frames: []sframe.Frame{viaR3, viaR3}, regs: map[uint16]uint64{3: 0x8100}, memory: map[uint64]uint64{0x8100: 0x210},
			want: "110@8000 210@8108r register-unknown",
		},
		"a signal frame may change stacks": {
			abi: sframe.AMD64, signal: 1, frames: []sframe.Frame{{CFA: sframe.Rule{Base: sframe.Register, Reg: 7, Deref: true}, RA: slot(-8)}, outermost},
			memory: map[uint64]uint64{0x8000: 0x7000, 0x6ff8: 0x200}, want: "110@8000 200@7000 outermost",
		},
		"unreadable":     {abi: sframe.AMD64, frames: []sframe.Frame{call}, want: "110@8000 unreadable-memory"},
		"return to zero": {abi: sframe.AMD64, frames: []sframe.Frame{call}, memory: map[uint64]uint64{0x8000: 0}, want: "110@8000 outermost"},
		"downwards": {
			abi: sframe.AMD64, frames: []sframe.Frame{viaR3}, regs: map[uint16]uint64{3: 0x7000}, memory: map[uint64]uint64{0x7000: 0x110},
			want: "110@8000 no-progress",
		},
		"FP may lead to a lower stack": {
			abi: sframe.AMD64, frames: []sframe.Frame{{CFA: reg(6, 16), RA: slot(-8)}, outermost}, regs: map[uint16]uint64{6: 0x2000},
			memory: map[uint64]uint64{0x2008: 0x210}, want: "110@8000 210@2010r outermost",
		},
		"but not a little way down": {
			abi: sframe.AMD64, frames: []sframe.Frame{{CFA: reg(6, 16), RA: slot(-8)}, outermost}, regs: map[uint16]uint64{6: 0x7f00},
			memory: map[uint64]uint64{0x7f08: 0x210}, want: "110@8000 no-progress",
		},
		"no frame pointer is followed unasked": {
			abi: sframe.AMD64, frames: []sframe.Frame{call}, regs: map[uint16]uint64{6: 0x8100},
			memory: map[uint64]uint64{0x8000: 0x999, 0x8100: 0, 0x8108: 0x110}, want: "110@8000 999@8008r no-table",
		},
		"a frame pointer bridges code without rows": {
			abi: sframe.AMD64, frames: []sframe.Frame{call, outermost}, regs: map[uint16]uint64{6: 0x8100}, framePointers: true,
			memory: map[uint64]uint64{0x8000: 0x999, 0x8100: 0, 0x8108: 0x210}, want: "110@8000 999@8008r 210@8110r? outermost",
		},
		"a frame pointer must point into the stack above": {
			abi: sframe.AMD64, frames: []sframe.Frame{call, outermost}, regs: map[uint16]uint64{6: 0x7000}, framePointers: true,
			memory: map[uint64]uint64{0x8000: 0x999, 0x7000: 0, 0x7008: 0x210}, want: "110@8000 999@8008r no-table",
		},
		"a frame record that points at itself ends the walk": {
			abi: sframe.AMD64, frames: []sframe.Frame{call}, regs: map[uint16]uint64{6: 0x8100}, framePointers: true,
			memory: map[uint64]uint64{0x8000: 0x999, 0x8100: 0x8100, 0x8108: 0x999}, want: "110@8000 999@8008r 999@8110r? no-table",
		},
		"AArch64 finds SP again by the next frame record": {
			abi: sframe.AArch64, frames: []sframe.Frame{leaf, {CFA: reg(31, 64), FP: slot(-64), RA: slot(-56)}, outermost},
			regs: map[uint16]uint64{29: 0x8100, 30: 0x999}, framePointers: true,
			memory: map[uint64]uint64{0x8100: 0x8200, 0x8108: 0x210, 0x8200: 0, 0x8208: 0x310},
			want:   "110@8000 999@8000r 210@0r? 310@8240r? outermost",
		},
		"a walk may start at a return address": {
			abi: sframe.AArch64, frames: []sframe.Frame{leaf}, regs: map[uint16]uint64{30: 0x110}, atReturnAddress: true,
			want: "110@8000r no-progress",
		},
		"too deep": {
			abi: sframe.AMD64, frames: []sframe.Frame{call}, memory: map[uint64]uint64{0x8000: 0x110, 0x8008: 0x110, 0x8010: 0x110, 0x8018: 0x110},
			want: "110@8000 110@8008r 110@8010r 110@8018r depth-limit",
		},
		"signed link register": {
			abi: sframe.AArch64, frames: []sframe.Frame{{CFA: reg(31, 0), SignedRA: true}, leaf}, regs: map[uint16]uint64{30: 0x0041000000000210},
			want: "110@8000 210@8000r register-unknown",
		},
		"the kernel's frame restores the link register": {
			abi: sframe.AArch64, frames: []sframe.Frame{nested, leaf, outermost},
			memory: map[uint64]uint64{0x8008: 0x5000, 0x5000: 0xd4000001d2801168, 0x8010 + 312 + 240: 0x310, 0x8010 + 312 + 248: 0x9000, 0x8010 + 312 + 256: 0x200},
			want:   "110@8000 5000@8010r 200@9000 310@9000r outermost",
		},
		"s390x has SP below the CFA": {
			abi: sframe.S390X, frames: []sframe.Frame{{CFA: reg(15, 320), RA: slot(-48)}, outermost}, memory: map[uint64]uint64{0x8000 + 320 - 48: 0x210},
			want: "110@8000 210@80a0r outermost",
		},
	} {
		t.Run(name, func(t *testing.T) {
			target := &words{order: binary.LittleEndian, memory: c.memory, table: tableOf(c.abi, c.signal, c.frames...)}
			if c.abi == sframe.S390X {
				target.order = binary.BigEndian
			}
			sp, regs := map[sframe.ABI]uint16{sframe.AMD64: 7, sframe.AArch64: 31, sframe.S390X: 15}[c.abi], sframe.Registers{PC: 0x110}
			regs.Set(sp, 0x8000)
			for n, v := range c.regs {
				regs.Set(n, v)
			}
			cursor, got := &sframe.Cursor{MaxDepth: 4, FramePointers: c.framePointers, StartAtReturnAddress: c.atReturnAddress}, ""
			cursor.Reset(c.abi, target, &regs)
			for more := true; more; more = cursor.Step() {
				now := cursor.Registers()
				value, _ := now.Get(sp)
				got += fmt.Sprintf("%x@%x%s%s ", cursor.PC(), value, map[bool]string{true: "r"}[cursor.IsReturnAddress()], map[bool]string{true: "?"}[cursor.ByFramePointer()])
			}
			if got += cursor.End().String(); got != c.want {
				t.Errorf("got %s, want %s", got, c.want)
			}
			if n := testing.AllocsPerRun(5, func() {
				for cursor.Reset(c.abi, target, &regs); cursor.End() == sframe.NotEnded; {
					cursor.Step()
				}
			}); n != 0 {
				t.Errorf("%v allocations", n)
			}
		})
	}
}

func tableOf(abi sframe.ABI, signal int, frames ...sframe.Frame) *sframe.Section {
	b := fixture.Must(emit.NewBuilder(abi, sframe.V3))
	for i, frame := range frames {
		fixture.Must(0, b.Add(sframe.Func{Start: 0x100 * uint64(i+1), Size: 0x100, Signal: i+1 == signal}, []sframe.Row{{Frame: frame}}))
	}
	return fixture.Must(sframe.Parse(fixture.Must(b.Append(nil, 0x4000)), 0x4000))
}
