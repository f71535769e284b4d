package gopcln

import (
	"slices"
	"strings"

	"github.com/sframegen/sframegen/internal/arch/decode"
	"github.com/sframegen/sframegen/internal/flow"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/rows"
	"github.com/sframegen/sframegen/sframe"
)

// IsInjected reports whether the runtime fakes calls to a function from a signal handler. The return
// address is then the interrupted instruction. Where there is a link register, the runtime first pushes that.
func IsInjected(name string) bool {
	return slices.Contains([]string{"runtime.asyncPreempt", "runtime.sigpanic", "runtime.sigpanic0"}, strings.TrimSuffix(name, ".abi0"))
}

type reader struct {
	*Table
	machine *decode.Machine // nil if there is no decoder
	sizes   []frameSize
	code    []byte
	inst    decode.Inst

	pushed int32 // by the runtime, before it faked the call of this function

	body *rows.Body
	at   uint64 // up to which the body is filled
	end  uint64
}

// NewReader implements rows.Source.
func (t *Table) NewReader() rows.Reader {
	return &reader{Table: t, machine: decode.For(t.program.Arch)}
}

func (r *reader) Read(body *rows.Body, part rows.Func) {
	f := &r.functions[part.Index]
	r.body = body
	r.at = part.Start
	r.end = part.End
	r.sizes = r.appendFrameSizes(r.sizes[:0], f)
	name := r.nameOf(f)
	body.Signal = IsInjected(name)
	r.pushed = 0
	if body.Signal && r.program.Arch.FixedRA == 0 {
		r.pushed = 2 * wordSize
	}
	switch {
	case part.Start != f.start:
		// Other CFI has taken its start. Reading all of it for each such part would not be linear.
	case isOutermost(f, name):
		r.cover(f.start, f.end, &sframe.Frame{RA: sframe.Rule{Base: sframe.Undefined}})
	case body.Signal && r.machine == nil, strings.HasPrefix(name, "runtime.sigreturn"):
	case f.flags&isAssembly != 0:
		r.readAssembly(f)
	default:
		r.readCompiled(f)
	}
	r.skipTo(r.end, reason.Unproved)
}

func isOutermost(f *function, name string) bool {
	isProgramStart := strings.HasPrefix(name, "_rt0_") && !strings.Contains(name, "_lib")
	// sigtramp has the flag too, but returns to a signal frame.
	return isProgramStart || f.flags&isTopFrame != 0 && name != "runtime.sigtramp"
}

func (r *reader) skipTo(addr uint64, why string) {
	addr = min(addr, r.end)
	if r.at < addr {
		r.body.Skip(r.at, addr, why, "")
		r.at = addr
	}
}

func (r *reader) cover(start, end uint64, frame *sframe.Frame) {
	end = min(end, r.end)
	if start < end {
		r.skipTo(start, reason.Unproved)
		r.body.Cover(start, end, new(withCFARaised(*frame, r.pushed)))
		r.at = end
	}
}

// withCFARaised returns a row with the same slots, whose caller's SP is higher.
func withCFARaised(frame sframe.Frame, distance int32) sframe.Frame {
	frame.CFA.Offset += distance
	if frame.FP.Base == sframe.CFA {
		frame.FP.Offset -= distance
	}
	if frame.RA.Base == sframe.CFA {
		frame.RA.Offset -= distance
	}
	return frame
}

func (r *reader) cfaFor(size int32) sframe.Rule {
	a := r.program.Arch
	return sframe.Rule{Base: sframe.Register, Reg: a.SP, Offset: size - int32(a.FixedRA) + a.CFABias}
}

// frameOf returns the row of a complete frame. The return address lies above it where
// a call pushes that, and else at its bottom. FP lies in the word below the return address.
func (r *reader) frameOf(size int32) sframe.Frame {
	a := r.program.Arch
	frame := sframe.Frame{CFA: r.cfaFor(size)}
	raAt := int32(a.FixedRA)
	if raAt == 0 {
		raAt = -size - a.CFABias
	}
	if size != 0 || a.FixedRA != 0 {
		frame.RA = sframe.Rule{Base: sframe.CFA, Deref: true, Offset: raAt}
	}
	if size != 0 && r.machine != nil { // Go keeps no frame pointer on the other machine
		frame.FP = sframe.Rule{Base: sframe.CFA, Deref: true, Offset: raAt - wordSize}
	}
	return frame
}

func (r *reader) readCompiled(f *function) {
	fpSaved := f.start
	if r.machine != nil {
		r.code = slices.Grow(r.code[:0], int(f.end-f.start))[:f.end-f.start]
		if r.program.ReadCode(r.code, f.start) != nil {
			return
		}
		fpSaved = r.findSaveOfFP(f)
	}
	for _, s := range r.sizes {
		frame := r.frameOf(s.size)
		if s.size != 0 && fpSaved == 0 {
			continue
		}
		// Some prologues move SP first.
		early := frame
		early.FP = sframe.Rule{}
		r.cover(s.start, min(s.end, fpSaved), &early)
		r.cover(max(s.start, fpSaved), r.endOfWholeFrame(f, s), &frame)
	}
}

// findSaveOfFP returns the address behind the prologue's store of FP, or 0.
func (r *reader) findSaveOfFP(f *function) uint64 {
	const longestPrologue = 96
	for at := 0; at < min(len(r.code), longestPrologue); {
		r.machine.Decode(&r.inst, r.code[at:], f.start+uint64(at))
		at += int(r.inst.Length)
		if r.inst.Stores(decode.Reg(r.machine.FP)) {
			return f.start + uint64(at)
		}
	}
	return 0
}

// endOfWholeFrame leaves out the last instruction of an epilogue that frees a large
// frame in two steps. The table takes no notice of the first.
func (r *reader) endOfWholeFrame(f *function, s frameSize) uint64 {
	if r.machine == nil || !r.machine.HasLinkRegister || s.size == 0 || s.end-s.start < 2*r.quantum {
		return s.end
	}
	lastButOne := s.end - 2*r.quantum
	r.machine.Decode(&r.inst, r.code[lastButOne-f.start:], lastButOne)
	if r.inst.Writes(decode.Reg(r.machine.SP)) {
		return s.end - r.quantum
	}
	return s.end
}

// readAssembly takes the rows that the instructions prove, where Go's table does not contradict them.
func (r *reader) readAssembly(f *function) {
	if r.machine == nil {
		return
	}
	redZone := r.machine.RedZone
	if r.machine.HasLinkRegister {
		redZone = wordSize // Go's signal handlers have a stack of their own
	}
	stretches, _ := flow.Function(r.program, program.Range{Start: f.start, End: f.end}, redZone) // what cannot be read stays unproved
	sizes := r.sizes
	for _, s := range stretches {
		for at := s.Start; at < s.End && s.Reason == ""; {
			for sizes[0].end <= at {
				sizes = sizes[1:]
			}
			end := min(s.End, sizes[0].end)
			countsFromSP := s.CFA.Reg == r.machine.SP && !s.CFA.Deref
			if !countsFromSP || s.CFA == r.cfaFor(sizes[0].size) {
				r.cover(at, end, &s.Frame)
			}
			at = end
			if at == f.end {
				return
			}
		}
	}
}
