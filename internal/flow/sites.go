package flow

import "github.com/sframegen/sframegen/internal/arch/decode"

// The compiler knew which functions never return, and the code shows it: behind most
// calls of such a function comes a trap, padding, another function or a cold part.

// callSites collects the calls that a sweep finds.
type callSites struct {
	list    []callSite
	tallies addrMap[tally] // by the function or GOT slot
}

type callSite struct{ called, next uint64 }

// tally counts the calls of a function, and those of them that end their code.
type tally struct{ calls, ends uint32 }

func (s *callSites) add(called, next uint64) { s.list = append(s.list, callSite{called, next}) }

// seemsFinal reports whether most calls of a function end their code.
func (s *callSites) seemsFinal(called uint64) bool {
	const fewest = 3
	t, _ := s.tallies.get(called)
	return t.ends >= fewest && t.ends > t.calls/2
}

func (c *Code) weighCallSites() {
	for _, site := range c.sites.list {
		t, _ := c.sites.tallies.place(site.called)
		t.calls++
		if c.endsCode(site.next) {
			t.ends++
		}
	}
	c.sites.list = nil
}

// endsCode reports whether what lies at next cannot be the rest of the code before it.
func (c *Code) endsCode(next uint64) bool {
	behind := c.skipPadding(next)
	m := c.marksAt(behind)
	if m&(isEntry|isFarTarget|isReferred) != 0 || m&isStart == 0 {
		return true
	}
	if m&isTarget != 0 {
		return false
	}
	return behind != next || c.fetch(&c.inst, next) && c.inst.Flow == decode.Trap
}
