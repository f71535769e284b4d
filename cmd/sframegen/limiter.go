package main

// limiter lets through a screenful of each kind of line, or all with -v.
type limiter struct {
	all    bool
	counts map[string]int
	hidden int
}

func (l *limiter) allows(kind string) bool {
	const screenful = 20
	if l.counts == nil {
		l.counts = map[string]int{}
	}
	l.counts[kind]++
	if l.all || l.counts[kind] <= screenful {
		return true
	}
	l.hidden++
	return false
}

func (l *limiter) finish(a *app, omitted int) {
	if l.hidden != 0 {
		a.printf("  and %s; -v lists all\n", count(l.hidden, "more range"))
	}
	if omitted != 0 {
		a.printf("  and %s, counted but too many to list\n", count(omitted, "more range"))
	}
}
