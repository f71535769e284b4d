package profile

import (
	"bufio"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/sframegen/sframegen/internal/trace"
)

// maxFoldedBytes bounds the stacks that are held. Beyond it they are written, and may
// come again in a later line, which every reader of the format adds up.
const maxFoldedBytes = 32 << 20

// Folded writes stacks as lines for a flame graph: the command, the frames from the root on, and a count.
type Folded struct {
	out       *bufio.Writer
	clean     func(string) string
	locations *locations
	labels    numbering[string]
	counts    map[string]uint64
	held      int
	key       []byte
}

// NewFolded returns a Folded that writes to out. readable demangles a symbol, and printable makes any name safe to show.
func NewFolded(out io.Writer, readable, printable func(string) string) *Folded {
	f := &Folded{out: bufio.NewWriter(out), counts: map[string]uint64{}}
	f.clean = func(name string) string { return strings.ReplaceAll(printable(name), ";", ":") }
	byFunction := map[location]uint32{}
	f.locations = newLocations(func(l location) uint32 {
		l.addr = 0
		id, isKnown := byFunction[l]
		if !isKnown {
			id = f.labels.idOf(f.clean(l.label(readable)))
			byFunction[l] = id
		}
		return id
	})
	return f
}

// Add counts a sample.
func (f *Folded) Add(s *trace.Sample) error {
	const entryOverhead = 48
	f.key = f.key[:0]
	if s.Command != "" {
		f.key = appendKey(f.key, f.labels.idOf(f.clean(s.Command)))
	}
	for _, id := range slices.Backward(f.locations.of(s)) {
		f.key = appendKey(f.key, id)
	}
	if len(f.key) == 0 {
		return nil
	}
	if f.counts[string(f.key)] == 0 {
		f.held += len(f.key) + entryOverhead
	}
	f.counts[string(f.key)]++
	if f.held > maxFoldedBytes {
		return f.Flush()
	}
	return nil
}

// Flush writes the stacks that are held.
func (f *Folded) Flush() error {
	var ids []uint32
	var line []byte
	for _, key := range slices.Sorted(maps.Keys(f.counts)) {
		ids = unpackKey(ids[:0], key)
		line = line[:0]
		for _, id := range ids {
			line = append(line, f.labels.values[id]...)
			line = append(line, ';')
		}
		line[len(line)-1] = ' '
		line = strconv.AppendUint(line, f.counts[key], 10)
		line = append(line, '\n')
		_, _ = f.out.Write(line) // a failure sticks, and Flush reports it
	}
	clear(f.counts)
	f.held = 0
	return f.out.Flush()
}
