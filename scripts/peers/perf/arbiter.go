package main

import (
	"slices"
	"strconv"
	"strings"
)

// Where perf's unwinder finds no CFI it follows the frame pointer without saying so, and
// skips frames. A run of frames that only we have is real if one of them is linked to a
// neighbour: by a direct call, or by a call that perf's own stack shows in another sample.
// So is the caller of a function without CFI that has not yet set the frame pointer.

// link is a step from a frame to its caller.
type link struct{ callee, caller *ourFrame }

// call is a link without the place in the callee.
type call struct {
	calleeModule, callerModule string
	function, returnAddress    uint64
}

func (f *ourFrame) address() uint64 {
	addr, _ := strconv.ParseUint(f.Address, 0, 64)
	return addr
}

// start returns that of the frame's function in its file, or 0.
func (f *ourFrame) start() uint64 {
	if f.Function != "" {
		return f.address() - f.Offset
	}
	if m := openModule(f.Module); m != nil {
		return m.startOf(f.address() - 1)
	}
	return 0
}

func (l link) call() call {
	return call{l.callee.Module, l.caller.Module, l.callee.start(), l.caller.address()}
}

// isDirect reports whether the caller's return address follows a call that names the callee's function.
func (l link) isDirect() bool {
	m := openModule(l.caller.Module)
	if m == nil {
		return false
	}
	target, imported := m.calledBefore(l.caller.address())
	if imported != "" {
		return imported == l.callee.Function
	}
	return target != 0 && target == l.callee.start() && l.callee.Module == l.caller.Module
}

// isFromFrameless reports whether the frame pointer, which is all that perf has to go by, is still the caller's.
func (l link) isFromFrameless() bool {
	const setsFramePointer = "\x48\x89\xe5" // mov %rsp, %rbp
	m := openModule(l.callee.Module)
	if m == nil || l.callee.Function == "" || m.startOf(l.callee.address()) >= l.callee.start() {
		return false
	}
	return !strings.Contains(string(m.read(l.callee.start(), int(l.callee.Offset))), setsFramePointer)
}

// arbiter decides once it has seen all samples.
type arbiter struct {
	agreed map[call]bool // the calls in which perf's stack and ours agree
	// disputes holds, for each stack in which perf lacks frames, the links in and around each run of those.
	disputes [][][]link
}

// add reports whether theirs is our stack, or ours without some frames.
func (a *arbiter) add(s *ourSample, ours, theirs []frame) bool {
	var runs [][]link
	var agreed []link
	isInRun := false
	for i := range ours {
		isInBoth := len(theirs) != 0 && ours[i].isSame(theirs[0])
		if isInBoth {
			theirs = theirs[1:]
		} else if i == 0 || i == len(ours)-1 {
			return false
		}
		if i == 0 {
			continue
		}
		step := link{&s.Frames[i-1], &s.Frames[i]}
		switch {
		case isInRun:
			runs[len(runs)-1] = append(runs[len(runs)-1], step)
		case isInBoth:
			agreed = append(agreed, step)
		default:
			runs = append(runs, []link{step})
		}
		isInRun = !isInBoth
	}
	if len(theirs) != 0 {
		return false
	}
	for _, step := range agreed {
		if c := step.call(); c.function != 0 && c.returnAddress != 0 {
			a.agreed[c] = true
		}
	}
	if len(runs) != 0 {
		a.disputes = append(a.disputes, runs)
	}
	return true
}

// decide returns how many stacks have only real frames that perf lacks, and a link of each of the others.
func (a *arbiter) decide() (shown int, open []link) {
	isShown := func(l link) bool { return l.isDirect() || a.agreed[l.call()] }
	isOpen := func(run []link) bool {
		const linksOfOneFrame = 2
		return !slices.ContainsFunc(run, isShown) && (len(run) != linksOfOneFrame || !run[0].isFromFrameless())
	}
	for _, runs := range a.disputes {
		i := slices.IndexFunc(runs, isOpen)
		if i < 0 {
			shown++
		} else {
			open = append(open, runs[i][len(runs[i])-1])
		}
	}
	return shown, open
}
