package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sframegen/sframegen/internal/reason"
)

// tally counts a file.
func (b *batch) tally(a *app, o *outcome) {
	b.counts[o.Outcome]++
	if o.found {
		a.found()
	}
	if o.Outcome == outcomeSkipped {
		b.reasons[o.Reason]++
	}
}

func (b *batch) isWorthAWord(o *outcome) bool {
	return o.Outcome != outcomeSkipped || b.json || o.found || !b.quiet && (o.Reason != reason.NotELF || b.verbose)
}

func (b *batch) report(a *app, r result) {
	o := r.head()
	switch {
	case b.json:
		writeJSON(a.out, r)
	case o.Outcome == outcomeSkipped:
		a.printf("%s: skipped (%s): %s\n", o.File, o.Reason, o.Message)
	case !b.quiet || o.found:
		r.print(a)
	}
	b.reportTrouble(a, o)
}

func (b *batch) reportTrouble(a *app, o *outcome) {
	if o.Outcome == outcomeError {
		a.trouble("%s: %s", string(o.File), string(o.Message))
	}
	for _, warning := range o.Warnings {
		if !b.json {
			a.note("%s: warning: %s", string(o.File), string(warning))
		}
	}
}

// reportEntries comes before the package's own line. In JSON they are part of that.
func (b *batch) reportEntries(a *app, p *packageResult) {
	for _, entry := range p.Entries {
		b.countCode(entry)
		switch {
		case b.json:
			b.reportTrouble(a, entry.head())
		case b.isWorthAWord(entry.head()):
			b.report(a, entry)
		}
	}
	p.conclude()
}

// listCounts words counts by their names, and adds them up.
func listCounts(counts map[string]int) (list string, total int) {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%d %s", counts[name], name))
		total += counts[name]
	}
	return strings.Join(parts, ", "), total
}

// summarise closes a run over trees or a list. With JSON it goes to standard error.
func (b *batch) summarise(a *app, figures string) {
	if !b.isBulk() || b.quiet {
		return
	}
	outcomes, total := listCounts(b.counts)
	reasons, _ := listCounts(b.reasons)
	line := count(total, "file") + when(total != 0, ": ") + outcomes + when(reasons != "", "; skipped for: "+reasons)
	if b.code.Bytes != 0 {
		line += "; " + percent(b.code.Covered, b.code.Bytes) + " of code covered"
	}
	if figures != "" {
		line += "; " + figures
	}
	if b.json {
		a.note("%s", line)
	} else {
		a.printf("%s\n", line)
	}
}
