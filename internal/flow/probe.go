package flow

import (
	"slices"

	"github.com/sframegen/sframegen/internal/arch/decode"
	"github.com/sframegen/sframegen/sframe"
)

// A probe looks for one path from an address to a place where the frame is known:
// a return, a tail call or a proved row. It is the second witness. With a state, it
// tells whether that state is right. With none, it tells what the state must be.

const (
	maxProbeSteps    = 1 << 14
	maxProbeBranches = 1 << 8
)

// probe follows one path at a time, and turns back where it leads nowhere.
type probe struct {
	interpreter
	// own, if set, is the walk whose blocks also end a path.
	own     *walk
	seen    addrSet
	inst    decode.Inst
	reached Row // room for the row at a path's end
	pending []fork
	calls   []uint64 // the addresses behind the calls on the current path
}

// fork is a branch that was not taken.
type fork struct {
	addr  uint64
	state state
	calls int
}

// newProbe returns a probe, which must be given a state and be released.
func (c *Code) newProbe() *probe {
	last := len(c.idleProbes) - 1
	if last < 0 {
		return &probe{interpreter: interpreter{Code: c}}
	}
	p := c.idleProbes[last]
	c.idleProbes = c.idleProbes[:last]
	p.tables = nil
	p.namesContents = false
	p.contents = p.contents[:0]
	p.own = nil
	p.seen.empty()
	p.pending = p.pending[:0]
	p.calls = p.calls[:0]
	return p
}

func (p *probe) release() { p.idleProbes = append(p.idleProbes, p) }

// probeIn returns a probe in the state s. It knows the walk's jump tables, and cannot add to them.
func (w *walk) probeIn(s *state) *probe {
	p := w.newProbe()
	p.state = *s
	p.tables = slices.Clip(w.tables)
	return p
}

// isConfirmed reports whether a path from addr bears s out, without help from the walk's own blocks.
func (w *walk) isConfirmed(addr uint64, s *state) bool {
	p := w.probeIn(s)
	defer p.release()
	return p.confirms(addr)
}

// search returns the frame at the end of a path, or nil. The probe's state is then the one there.
func (p *probe) search(addr uint64) *sframe.Frame {
	in := &p.inst
	hasJumped := false
	for steps := range maxProbeSteps {
		goesOn := true
		if !p.recent.isPlain(addr) {
			frame, isEnd := p.frameOnArrival(addr, hasJumped, steps == 0)
			if frame != nil {
				return frame
			}
			goesOn = !isEnd
		}
		goesOn = goesOn && p.fetch(in, addr) && !p.startsAnotherFunction(in)
		if goesOn {
			p.apply(in, addr)
			hasJumped = in.Flow == decode.Jump
			if in.Flow == decode.Next {
				addr += uint64(in.Length)
				continue
			}
			frame := p.frameOnLeaving(in)
			if frame != nil {
				return frame
			}
			addr, goesOn = p.advance(in, addr)
		}
		if goesOn {
			continue
		}
		last := len(p.pending) - 1
		if last < 0 {
			break
		}
		addr = p.pending[last].addr
		p.state = p.pending[last].state
		p.calls = p.calls[:p.pending[last].calls]
		p.pending = p.pending[:last]
		hasJumped = true
	}
	return nil
}

func (p *probe) frameOnArrival(addr uint64, hasJumped, isFirst bool) (frame *sframe.Frame, isEnd bool) {
	m := p.marksAt(addr)
	isOutside := p.regionAt(addr) == nil
	switch {
	case isFirst && p.own == nil:
		return nil, false
	case (isOutside || m&isEntry != 0) && !hasJumped:
		return nil, true
	case m&isEntry != 0 || isOutside && isStub(p.program, addr):
		return &p.entry.frame, true
	case isOutside || p.isProved(addr):
		return p.frameAt(addr), true
	case m&isTarget == 0:
		return nil, false
	case p.seen.has(addr):
		return nil, true
	}
	p.seen.add(addr)
	if !p.isOwn(addr) {
		return nil, false
	}
	number, _ := p.own.index.get(addr)
	there := p.own.blocks[number].state
	if p.machine.HasLinkRegister && there.regs[p.sp] == p.regs[p.sp] && there.regs[p.ra] != p.regs[p.ra] {
		there.put(p.ra, value{}) // a path without a call has kept it, and must do without it too
	}
	p.describe(&p.reached, &there)
	if p.reached.Reason == "" {
		return &p.reached.Frame, true
	}
	return nil, false
}

func (p *probe) isOwn(addr uint64) bool { return p.own != nil && p.own.index.has(addr) }

func (p *probe) frameOnLeaving(in *decode.Inst) *sframe.Frame {
	// With a state to hold it against, a jump from a frame that has been taken down is a tail call.
	if in.Flow == decode.IndirectJump && !p.namesContents && !p.regs[in.Via].isElement() && p.hasNoFrame(&p.state, p.ra) {
		return &p.entry.frame
	}
	if in.Flow != decode.Return {
		return nil
	}
	frame := &p.reached.Frame
	*frame = p.entry.frame
	if p.machine.HasLinkRegister {
		frame.RA = registerPlus(in.Via, 0)
	}
	return frame
}

func (p *probe) advance(in *decode.Inst, addr uint64) (next uint64, goesOn bool) {
	next = addr + uint64(in.Length)
	switch in.Flow {
	case decode.Branch:
		if in.Condition != decode.Above && !p.isUnsureTarget(in.Target) && !p.looksCold(in.Target, addr) {
			p.postpone(in.Target)
		}
		p.assume(&p.state, opposites[in.Condition])
		return next, true
	case decode.Jump:
		return in.Target, true
	case decode.IndirectJump:
		cases := p.cases(p.regs[in.Via])
		isUnsure := unsureCases(cases, addr)
		for _, target := range cases {
			if !isUnsure(target) {
				p.postpone(target)
			}
		}
	case decode.SystemCall:
		return next, p.systemCall(addr, next) == surely
	case decode.Call, decode.IndirectCall:
		called := p.calledBy(in)
		comesBack := p.comesBack(called, next)
		if p.namesContents && comesBack == doubtfully {
			return next, false // without a state, nothing would show that the path has strayed
		}
		goesOn = comesBack != never && !p.isMisaligned(called)
		p.returnFrom(called.preserved, addr)
		p.calls = append(p.calls, next)
		// What is known behind such a call says nothing about the path that led to the call.
		behind := p.skipPadding(next)
		if comesBack == doubtfully && (p.isProved(behind) || p.isOwn(behind) || p.marksAt(behind)&isFarTarget != 0) {
			goesOn = called.returns == surely && behind == next && goesOn
		}
	}
	return next, goesOn
}

func (p *probe) postpone(addr uint64) {
	if len(p.pending) < maxProbeBranches {
		later := push(&p.pending)
		later.addr = addr
		later.state = p.state
		later.calls = len(p.calls)
	}
}

// confirms reports whether a path from addr bears the probe's state out. FP is left
// aside where it is lost already, as in a subroutine whose caller has saved it.
func (p *probe) confirms(addr uint64) bool {
	_, savedFP := p.find(&p.state, entryValue(p.fp).symbol, p.fp)
	frame := p.search(addr)
	if frame == nil {
		return false
	}
	found := p.follow(frame)
	keepsFP := found.fp == entryValue(p.fp) || savedFP.symbol == unknown
	return found.cfa == value{symbol: cfa} && found.ra.symbol == returnAddress && keepsFP
}

// findsWitness reports whether s is borne out at addr, and if so confirms the calls on the way.
func (w *walk) findsWitness(addr uint64, s *state) bool {
	p := w.probeIn(s)
	defer p.release()
	p.own = w
	if !p.confirms(addr) {
		return false
	}
	for _, next := range p.calls {
		w.confirmed.add(next)
	}
	return true
}

// solve returns the state that addr must have for some path from it to end well.
func (c *Code) solve(addr uint64) (s state, ok bool) {
	p := c.newProbe()
	defer p.release()
	p.namesContents = true
	p.state = c.blank
	frame := p.search(addr)
	if frame == nil || frame.Outermost() {
		return s, false
	}
	found := p.follow(frame)
	if frame.SignedRA {
		return s, false // the row does not say with which key
	}
	ownSP := newBase(addr-1, true) // a name that no meeting point has
	s.put(c.sp, ownSP)
	// place notes that what was found at the end, v, is wanted.
	place := func(v, wanted value) bool {
		wanted = wanted.plus(-int64(v.offset))
		if r, isRegister := v.entryRegister(); isRegister {
			s.put(r, wanted)
			return r == c.sp || r == c.ra || c.machine.CalleeSaved>>r&1 != 0
		}
		if !v.isContent() {
			return false
		}
		from := p.contents[v.symbol-firstContent]
		switch from.symbol {
		case found.cfa.symbol:
			s.remember(value{cfa, from.offset - found.cfa.offset}, wanted)
		case entryValue(c.sp).symbol:
			s.remember(ownSP.plus(int64(from.offset)), wanted)
		default:
			return false
		}
		return true
	}
	ok = place(found.cfa, value{symbol: cfa}) && place(found.ra, value{symbol: returnAddress}) && place(found.fp, entryValue(c.fp))
	sp := s.regs[c.sp]
	return s, ok && sp.isOnStack() && (sp.symbol != cfa || sp.offset <= c.entrySP().offset)
}
