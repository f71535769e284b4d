package main

import (
	"fmt"
	"strings"

	"github.com/sframegen/sframegen/internal/format/perfdata"
)

// eventChooser decides whose samples are taken. In a pipe the events are known only once the samples begin.
type eventChooser struct {
	recording *perfdata.Recording // nil for threads
	wanted    string
	takesOne  bool

	names  []string // of the events with user stacks
	chosen map[*perfdata.Event]bool
}

func (c *eventChooser) takes(e *perfdata.Event) (bool, error) {
	if c.recording == nil || c.wanted == "" && !c.takesOne {
		return true, nil
	}
	if c.chosen == nil {
		c.choose()
	}
	if len(c.chosen) == 0 {
		return false, fmt.Errorf("no event with user stacks is called %s; there are: %s", c.wanted, strings.Join(c.names, ", "))
	}
	return c.chosen[e], nil
}

func (c *eventChooser) choose() {
	c.chosen = map[*perfdata.Event]bool{}
	for _, e := range c.recording.Events {
		if !e.HasUserStacks() || strings.HasPrefix(e.Name, "dummy") { // perf's own, which takes no samples
			continue
		}
		c.names = append(c.names, e.Name)
		wanted := c.wanted
		if wanted == "" {
			wanted = plainEventName(c.names[0])
		}
		if e.Name == wanted || plainEventName(e.Name) == wanted {
			c.chosen[e] = true
		}
	}
}

// plainEventName drops what perf adds, as in cpu-clock:uH and cpu_core/cycles/P. A tracepoint keeps its colon.
func plainEventName(name string) string {
	const modifiers = "ukhIGHpPSDWebR"
	if parts := strings.Split(name, "/"); len(parts) == 3 && strings.HasPrefix(parts[0], "cpu_") {
		name = parts[1]
	}
	name, _, _ = strings.Cut(name, "/")
	if at := strings.LastIndex(name, ":"); at >= 0 && strings.Trim(name[at+1:], modifiers) == "" {
		return name[:at]
	}
	return name
}

// note says which events were left out unasked, or is "".
func (c *eventChooser) note() string {
	if c.wanted != "" || len(c.chosen) == len(c.names) {
		return ""
	}
	return fmt.Sprintf("only the samples of %s are taken; --event chooses among %s", c.names[0], strings.Join(c.names, ", "))
}
