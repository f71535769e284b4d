// Package profile adds stacks up: as a summary of how complete they are, as folded
// lines for a flame graph, or as a pprof profile.
package profile

import (
	"cmp"
	"maps"
	"slices"

	"github.com/sframegen/sframegen/internal/process"
	"github.com/sframegen/sframegen/internal/trace"
)

// Summary counts samples by how their walks went. The zero value is ready for use.
type Summary struct {
	Samples    uint64
	KernelOnly uint64
	// These could not be completed by anyone, since perf's copy of the stack is full or empty.
	Cut, Uncopied uint64
	// Judged is the rest, of which Complete have reached their start.
	Judged, Complete uint64
	// Of the complete ones, these took only rows that a table can hold, and only those of the loaded tables.
	BySFrame, ByLoadedTables uint64
	// Of the complete ones, these took an inferred row, and a guess.
	Inferred, Guessed uint64

	ends, stops places
}

// Place is a function at which walks meet an obstacle.
type Place struct {
	Module, Function string
	Obstacle         process.Obstacle
}

// Count is how many samples have met one.
type Count struct {
	Place
	Samples uint64
}

type places map[Place]uint64

// Add counts a sample.
func (s *Summary) Add(sample *trace.Sample) {
	s.Samples++
	switch {
	case sample.IsKernelOnly():
		s.KernelOnly++
	case sample.Obstacle == trace.StackCut:
		s.Cut++
	case sample.Obstacle == trace.NoStack:
		s.Uncopied++
	case sample.IsComplete():
		s.Judged++
		s.addComplete(sample)
	default:
		s.Judged++
		place := Place{Obstacle: sample.Obstacle}
		if len(sample.Frames) != 0 {
			place = placeOf(sample, &sample.Frames[len(sample.Frames)-1], sample.Obstacle)
		}
		s.ends.add(place)
	}
}

func (s *Summary) addComplete(sample *trace.Sample) {
	var stop *process.Frame
	isInferred, isGuessed, isBeyond := false, false, false
	for i := range sample.Frames {
		f := &sample.Frames[i]
		if stop == nil && f.Method != process.ByLoadedTable && f.Method != process.BySignalFrame {
			stop = f
		}
		isInferred = isInferred || f.IsInferred
		isGuessed = isGuessed || f.IsGuess()
		isBeyond = isBeyond || f.Method == process.ByRule
	}
	s.Complete++
	if isInferred {
		s.Inferred++
	}
	if isGuessed {
		s.Guessed++
	}
	if !isGuessed && !isBeyond {
		s.BySFrame++
	}
	if stop == nil {
		s.ByLoadedTables++
		return
	}
	place := placeOf(sample, stop, stop.Obstacle())
	if place.Obstacle == process.NotConverted {
		place.Function = "" // it is the same for the whole file
	}
	s.stops.add(place)
}

func placeOf(sample *trace.Sample, f *process.Frame, obstacle process.Obstacle) Place {
	place := Place{Obstacle: obstacle}
	if f.Module != nil {
		place.Module = f.Module.Name
		place.Function, _ = sample.Process.NameOf(f)
	}
	return place
}

func (p *places) add(place Place) {
	const maxNamed = 1 << 14 // a JIT makes new functions without end
	if *p == nil {
		*p = places{}
	}
	if len(*p) >= maxNamed && (*p)[place] == 0 {
		place.Function = ""
	}
	(*p)[place]++
}

func (p places) sorted() (list []Count) {
	for place := range maps.Keys(p) {
		list = append(list, Count{place, p[place]})
	}
	slices.SortFunc(list, func(a, b Count) int {
		return cmp.Or(cmp.Compare(b.Samples, a.Samples), cmp.Compare(a.Module, b.Module), cmp.Compare(a.Function, b.Function), cmp.Compare(a.Obstacle, b.Obstacle))
	})
	return list
}

// Ends returns where the incomplete stacks end, the most frequent place first.
func (s *Summary) Ends() []Count { return s.ends.sorted() }

// Stops returns where the complete stacks would have ended with the loaded tables alone.
func (s *Summary) Stops() []Count { return s.stops.sorted() }
