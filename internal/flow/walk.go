package flow

import (
	"slices"

	"github.com/sframegen/sframegen/internal/arch/decode"
	"github.com/sframegen/sframegen/internal/reason"
)

// manner is how far a walk's start can be trusted, and so what it must show.
type manner uint8

const (
	fromEntry    manner = iota // the start is certainly called
	warily                     // the same, after a contradiction: every call needs a witness behind it
	fromGuess                  // the start may be a function's
	fromLabel                  // the start is inside a frame, and its state was worked out backwards
	withinBounds               // the function's range is known, and calls return
)

// block is a run of instructions that is entered only at its start.
type block struct {
	blockHead
	state state
}

type blockHead struct {
	addr        uint64
	isQueued    bool
	isJumpedTo  bool // by this walk, or it is the start
	first, last int  // its stretches, from when it was last run
}

// walk follows all paths from one start until the states no longer change.
type walk struct {
	interpreter
	manner    manner
	index     addrMap[int]
	blocks    []block
	queue     []int
	doubtful  []block     // the states behind calls that may not return
	confirmed addrSet     // the addresses behind calls from which a witness was found
	strays    addrSet     // the addresses that this walk must not fall into
	branched  state       // room for the state behind a branch
	inst      decode.Inst // and for the current instruction
	stretches []Stretch
	// visit, if set, is called before each instruction.
	visit func(addr uint64, in *decode.Inst)

	// The registers other than the link register through which this attempt has returned, and the last one had.
	copiesOfRA, trustedCopies uint32

	outcome
}

// outcome is what an attempt has found.
type outcome struct {
	summary      callee
	contradicted bool
	witnessed    bool // some path has led to the caller, or into proved rows
	hasPrologue  bool // it has done what only a function's start does
}

func (c *Code) newWalk() *walk {
	last := len(c.idle) - 1
	if last < 0 {
		return &walk{interpreter: interpreter{Code: c}}
	}
	w := c.idle[last]
	c.idle = c.idle[:last]
	return w
}

func (w *walk) release() { w.idle = append(w.idle, w) }

// walkFunction walks from a certain entry, and commits the rows if they are consistent.
func (c *Code) walkFunction(addr uint64) callee {
	w := c.newWalk()
	defer w.release()
	if !w.run(addr, &c.entry.state, fromEntry) && !w.run(addr, &c.entry.state, warily) {
		return c.unknownCallee(doubtfully)
	}
	summary := w.summary
	// What looks like a call in data leads to more data, or into the middle of a function.
	if w.witnessed || c.marksAt(addr)&(isNoise|isAfterEnd) == isAfterEnd {
		c.commit(w)
	}
	return summary
}

// push lengthens a list and returns the new element, which may hold anything. States
// are large, and append would build one and then copy it.
func push[T any](list *[]T) *T {
	n := len(*list)
	if n == cap(*list) {
		*list = slices.Grow(*list, n+1)
	}
	*list = (*list)[:n+1]
	return &(*list)[n]
}

// run reports whether the walk from addr is free of contradictions.
func (w *walk) run(addr uint64, start *state, how manner) bool {
	const maxAttempts = 4
	w.strays.empty()
	w.copiesOfRA = 0
	for range maxAttempts {
		if !w.attempt(addr, start, how) {
			return false
		}
		if !w.findStrays() && w.copiesOfRA == w.trustedCopies {
			return true
		}
	}
	return false
}

func (w *walk) attempt(addr uint64, start *state, how manner) bool {
	w.manner = how
	w.trustedCopies = w.copiesOfRA
	w.visit = nil
	w.outcome = outcome{summary: callee{preserved: ^uint32(0)}}
	w.index.empty()
	w.confirmed.empty()
	w.tables = w.tables[:0]
	w.blocks = w.blocks[:0]
	w.queue = w.queue[:0]
	w.doubtful = w.doubtful[:0]
	w.stretches = w.stretches[:0]
	w.arrive(addr, start, true)
	for !w.contradicted {
		if last := len(w.queue) - 1; last >= 0 {
			i := w.queue[last]
			w.queue = w.queue[:last]
			w.runBlock(i)
		} else if !w.settleDoubt() {
			break
		}
	}
	return !w.contradicted && w.steps >= 0
}

// arrive joins s to what is known at addr.
func (w *walk) arrive(addr uint64, s *state, byJump bool) {
	number, isNew := w.index.place(addr)
	if isNew {
		*number = len(w.blocks)
		b := push(&w.blocks)
		b.blockHead = blockHead{addr: addr}
		b.state = *s
		w.contradicted = w.contradicted || *number > maxBlocks
	}
	b := &w.blocks[*number]
	b.isJumpedTo = b.isJumpedTo || byJump
	if (isNew || b.state.meet(s, w.sp, addr)) && !b.isQueued {
		b.isQueued = true
		w.queue = append(w.queue, *number)
	}
}

// maxBlocks bounds the memory of one function.
const maxBlocks = 1 << 16

// settleDoubt decides about one call that may not return, and reports whether there was any.
func (w *walk) settleDoubt() bool {
	last := len(w.doubtful) - 1
	if last < 0 {
		return false
	}
	addr := w.doubtful[last].addr
	behind := &w.doubtful[last].state // nothing is added while it is in use
	w.doubtful = w.doubtful[:last]
	// Proved code behind padding is the next function, whose first row would bear out any guess.
	next := w.skipPadding(addr)
	leadsElsewhere := w.needsWitness() && next != addr && w.isProved(next)
	if !w.strays.has(addr) && (w.confirmed.has(addr) || !leadsElsewhere && w.findsWitness(addr, behind)) {
		w.confirmed.add(addr)
		w.arrive(addr, behind, false)
	} else {
		w.summary.returns = max(w.summary.returns, doubtfully)
		w.giveUpCall(addr, behind)
	}
	return true
}

func (w *walk) runBlock(i int) {
	w.blocks[i].isQueued = false
	w.state = w.blocks[i].state
	w.frameChanged = true
	first := len(w.stretches)
	in := &w.inst
	var stretch *Stretch
	for addr, goesOn := w.blocks[i].addr, true; goesOn && !w.contradicted; {
		if !w.fetch(in, addr) || w.startsAnotherFunction(in) {
			w.contradicted = w.manner != withinBounds
			break
		}
		next := addr + uint64(in.Length)
		if w.frameChanged {
			stretch = w.startStretch(addr)
		}
		stretch.End = next
		if w.visit != nil {
			w.visit(addr, in)
		}
		w.apply(in, addr)
		if w.trustedCopies != 0 {
			w.distrustLinkRegister(addr)
		}
		isPlain := in.Flow == decode.Next && w.recent.isPlain(next)
		goesOn = isPlain || w.transfer(in, addr, next) && w.fallInto(next, &w.state)
		addr = next
	}
	w.blocks[i].first, w.blocks[i].last = first, len(w.stretches)
}

// startStretch gives the instructions from addr on the row of the current state.
func (w *walk) startStretch(addr uint64) *Stretch {
	w.frameChanged = false
	stretch := push(&w.stretches)
	stretch.Start = addr
	row := &stretch.Row
	w.describe(row, &w.state)
	isLost := row.Reason == reason.Unproved || row.Reason == reason.RARule
	isAboveFrame := w.regs[w.sp].symbol == cfa && w.regs[w.sp].offset > w.entrySP().offset
	if isLost && w.manner != withinBounds || isAboveFrame && w.needsWitness() {
		w.contradicted = true
	}
	w.hasPrologue = w.hasPrologue || w.machine.HasLinkRegister && row.RA.Deref && row.RA.Offset < 0
	return stretch
}
