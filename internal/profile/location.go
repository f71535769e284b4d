package profile

import (
	"path"

	"github.com/sframegen/sframegen/internal/process"
	"github.com/sframegen/sframegen/internal/trace"
)

// location is a frame as a profile shows it.
type location struct {
	symbol string // as the file spells it, or ""
	module string
	mark   string
	file   *process.File // nil if there is none
	addr   uint64        // in the file
}

// The marks behind a name. All but the first say how the frame's caller was found.
const (
	inKernel       = "_[k]"
	byInference    = "_[inferred]"
	byFramePointer = "_[fp]"
	byOtherGuess   = "_[guessed]"
)

// incomplete stands in the place of the frames that were not reached.
const incomplete = "[incomplete]"

func markOf(f *process.Frame) string {
	switch {
	case f.Method == process.ByFramePointer:
		return byFramePointer
	case f.IsGuess():
		return byOtherGuess
	case f.IsInferred:
		return byInference
	}
	return ""
}

// label returns the location's name for people. readable demangles a symbol.
func (l *location) label(readable func(string) string) string {
	switch {
	case l.symbol != "":
		return readable(l.symbol) + l.mark
	case l.module == "":
		return "[unknown]" + l.mark
	case l.module[0] == '[':
		return l.module + l.mark
	}
	return "[" + path.Base(l.module) + "]" + l.mark
}

// locations numbers the different frames. What a number stands for is up to intern.
type locations struct {
	intern func(location) uint32

	ofSites  []numbered // by the site's number
	ofKernel map[uint64]uint32
	stack    []uint32
}

// numbered is the location that a site last had. It nearly always has the same.
type numbered struct {
	id      uint32
	isKnown bool
	mark    string
}

func newLocations(intern func(location) uint32) *locations {
	return &locations{intern: intern, ofKernel: map[uint64]uint32{}}
}

// of returns the numbers of a sample's frames, innermost first. They are valid until the next call.
func (ls *locations) of(s *trace.Sample) []uint32 {
	ls.stack = ls.stack[:0]
	for i, addr := range s.Kernel {
		id, isKnown := ls.ofKernel[addr]
		if !isKnown {
			id = ls.intern(location{symbol: s.KernelName(i), module: "[kernel]", mark: inKernel})
			ls.ofKernel[addr] = id
		}
		ls.stack = append(ls.stack, id)
	}
	for i := range s.Frames {
		ls.stack = append(ls.stack, ls.ofFrame(s, &s.Frames[i]))
	}
	if s.Obstacle != "" {
		ls.stack = append(ls.stack, ls.intern(location{module: incomplete}))
	}
	return ls.stack
}

func (ls *locations) ofFrame(s *trace.Sample, f *process.Frame) uint32 {
	if f.Site == nil {
		return ls.intern(locationOf(s, f))
	}
	for len(ls.ofSites) <= f.Site.Number {
		ls.ofSites = append(ls.ofSites, numbered{})
	}
	last := &ls.ofSites[f.Site.Number]
	if mark := markOf(f); !last.isKnown || last.mark != mark {
		*last = numbered{ls.intern(locationOf(s, f)), true, mark}
	}
	return last.id
}

func locationOf(s *trace.Sample, f *process.Frame) location {
	l := location{mark: markOf(f)}
	l.symbol, _ = s.Process.NameOf(f)
	if f.Module != nil {
		l.module = f.Module.Name
	}
	if f.Site != nil {
		l.file = f.Module.File
		l.addr = f.Within() - f.Module.Bias
	}
	return l
}

// numbering gives each different value the next number.
type numbering[T comparable] struct {
	values []T
	ids    map[T]uint32
}

func (n *numbering[T]) idOf(value T) uint32 {
	id, isKnown := n.ids[value]
	if isKnown {
		return id
	}
	if n.ids == nil {
		n.ids = map[T]uint32{}
	}
	id = uint32(len(n.values))
	n.values = append(n.values, value)
	n.ids[value] = id
	return id
}
