package flow

import "github.com/sframegen/sframegen/internal/arch/decode"

// The compiler knew which functions never return, and the code shows it: behind most
// calls of such a function comes a trap, padding, another function or a cold part.

// callSites collects the calls that a sweep finds.
type callSites struct {
	list []callSite
	// seemsFinal holds the functions and GOT slots of which most calls end their code.
	seemsFinal map[uint64]bool
}

type callSite struct{ called, next uint64 }

func (s *callSites) add(called, next uint64) { s.list = append(s.list, callSite{called, next}) }

func (c *Code) weighCallSites() {
	const fewest = 3
	type tally struct{ calls, ends int }
	tallies := map[uint64]tally{}
	for _, site := range c.sites.list {
		t := tallies[site.called]
		t.calls++
		if c.endsCode(site.next) {
			t.ends++
		}
		tallies[site.called] = t
	}
	c.sites = callSites{seemsFinal: map[uint64]bool{}}
	for called, t := range tallies {
		if t.ends >= fewest && 2*t.ends > t.calls {
			c.sites.seemsFinal[called] = true
		}
	}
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
	var in decode.Inst
	return behind != next || c.fetch(&in, next) && in.Flow == decode.Trap
}
