package process

import (
	"bytes"

	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/arch/decode"
	"github.com/sframegen/sframegen/internal/flow"
	"github.com/sframegen/sframegen/internal/source/dwarf"
	"github.com/sframegen/sframegen/sframe"
)

// Site is what a file says about one address that a walk has come to.
type Site struct {
	Number int // counts the sites of all files, from 0

	isTrampoline bool // a signal handler returns through it
	// trampolineBack, if not 0, is the distance to a trampoline that ends here, as when its system call is sampled.
	trampolineBack uint64
	followsCall    bool
	hasMade        bool
	obstacle       Obstacle // once it is known
	file           *File
	addr           uint64 // within the instruction; for a return address, that of the call
	loaded         *row   // in the file's own table
	made           *row
	rules          map[uint16]*dwarf.Rules // by register
}

// row is a way to the caller.
type row struct {
	sframe.Frame
	addend     int32 // to a CFA that is loaded
	isSignal   bool
	isInferred bool
	// isBeyond says that no table can hold it.
	isBeyond bool
}

func (f *File) siteAt(pc uint64, isReturnAddress bool) *Site {
	sites := f.sites
	if isReturnAddress {
		sites = f.returnSites
	}
	s := sites[pc]
	if s != nil {
		return s
	}
	s = &Site{Number: f.files.numSites, file: f, addr: pc}
	f.files.numSites++
	if isReturnAddress {
		s.addr--
	}
	code := f.codeAround(pc)
	before := code.Bytes[:pc-code.Start]
	s.isTrampoline = f.Arch.SignalTrampoline(code, make([]byte, arch.LongestSigReturn), pc, isReturnAddress) != nil
	for _, trampoline := range f.Arch.SigReturns {
		if !isReturnAddress && bytes.HasSuffix(before, []byte(trampoline.Code)) {
			s.trampolineBack = uint64(len(trampoline.Code))
		}
	}
	isCode := func(addr uint64) bool { return f.Segments.Find(addr) != nil }
	s.followsCall = isReturnAddress && f.Arch.EndsInCall(before, pc, isCode)
	s.loaded = s.findLoaded()
	sites[pc] = s
	return s
}

func (f *File) codeAround(pc uint64) *arch.Excerpt {
	const reach = arch.LongestSigReturn
	segment := f.Segments.Find(pc - 1)
	if segment == nil {
		return &arch.Excerpt{Start: pc}
	}
	code := &arch.Excerpt{Start: pc - min(reach, pc-segment.Start)}
	code.Bytes = make([]byte, pc+min(reach, segment.End-pc)-code.Start)
	if f.ReadCode(code.Bytes, code.Start) != nil {
		return &arch.Excerpt{Start: pc}
	}
	return code
}

func (s *Site) findLoaded() *row {
	table := s.file.table()
	if table == nil {
		return nil
	}
	f, found, hasRow := table.Lookup(s.addr)
	if !hasRow {
		return nil
	}
	r := s.newRow(&found.Frame, f.Signal)
	// A table does not record where a row came from, so it counts as inferred if only the instructions bear it out.
	described, _ := s.described()
	if described == nil || *described != found.Frame {
		r.isInferred = s.file.nearby().Corrected(s.addr) != nil || s.file.nearby().Inferred(s.addr) != nil
	}
	return r
}

func (s *Site) described() (frame *sframe.Frame, isSignal bool) {
	finder := s.file.finder()
	if finder == nil {
		return nil, false
	}
	return finder.At(s.addr)
}

// madeRow returns the row that convert --infer would write, or nil.
func (s *Site) madeRow() *row {
	if s.hasMade {
		return s.made
	}
	s.hasMade = true
	described, isSignal := s.described()
	switch {
	case described != nil:
		s.made = s.newRow(described, isSignal)
	case s.file.isInEntryCode(s.addr):
		s.made = &row{Frame: sframe.Frame{RA: sframe.Rule{Base: sframe.Undefined}}}
	default:
		s.made = s.provedRow(s.file.nearby().Inferred(s.addr))
	}
	return s.made
}

// isOutermost reports whether the site is where a program or a thread starts. Before v3, no table can say that.
func (s *Site) isOutermost() bool {
	made := s.madeRow()
	return made != nil && made.Outermost()
}

func (s *Site) correctedRow() *row { return s.provedRow(s.file.nearby().Corrected(s.addr)) }

func (s *Site) provedRow(proved *flow.Row) *row {
	if proved == nil {
		return nil
	}
	r := s.newRow(&proved.Frame, false)
	r.isInferred = true
	r.isBeyond = proved.Reason != ""
	r.addend = proved.Addend
	return r
}

// newRow mends one habit of compilers. Behind `pop %rbp` their CFI still names the slot,
// which now lies below SP, and perf copies the stack only from SP up.
func (s *Site) newRow(frame *sframe.Frame, isSignal bool) *row {
	r := &row{Frame: *frame, isSignal: isSignal}
	isBelowSP := r.CFA.Reg == s.file.Arch.SP && !r.CFA.Deref && r.FP.Base == sframe.CFA && r.CFA.Offset+r.FP.Offset < 0
	if isBelowSP && s.leavesWithoutWriting(s.file.Arch.FP) {
		r.FP = sframe.Rule{}
	}
	return r
}

// leavesWithoutWriting reports whether the next few instructions return or jump away, and leave
// a register as it is. If that is one that functions keep, it holds the caller's value already.
func (s *Site) leavesWithoutWriting(register uint16) bool {
	const reach = 128
	machine := decode.For(s.file.Arch)
	segment := s.file.Segments.Find(s.addr)
	if machine == nil || segment == nil {
		return false
	}
	code := make([]byte, min(reach, segment.End-s.addr))
	if s.file.ReadCode(code, s.addr) != nil {
		return false
	}
	var in decode.Inst
	hasPopped := false
	for at := 0; at < len(code); at += int(in.Length) {
		machine.Decode(&in, code[at:], s.addr+uint64(at))
		hasPopped = hasPopped || in.Writes(decode.Reg(machine.SP))
		switch {
		case in.Writes(decode.Reg(register)):
			return false
		case in.Flow == decode.Return:
			return true
		case in.Flow == decode.Jump || in.Flow == decode.IndirectJump:
			return hasPopped || machine.FixedRA != 0 && s.isFrameless()
		case in.Flow != decode.Next && in.Flow != decode.Branch:
			return false
		}
	}
	return false
}

func (s *Site) isFrameless() bool {
	described, _ := s.described()
	return described != nil && described.CFA.Offset == s.file.Arch.EntryCFA()
}

// rulesFor returns the CFI's own rules, with that of one register, or nil.
func (s *Site) rulesFor(register uint16) *dwarf.Rules {
	rules, isKnown := s.rules[register]
	if isKnown || s.file.ruleFinder() == nil {
		return rules
	}
	if s.rules == nil {
		s.rules = map[uint16]*dwarf.Rules{}
	}
	rules = s.file.ruleFinder().At(s.addr, register)
	s.rules[register] = rules
	return rules
}
