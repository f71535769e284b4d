package profile

import (
	"cmp"
	"encoding/hex"
	"io"
	"maps"
	"slices"

	pprof "github.com/google/pprof/profile"

	"github.com/sframegen/sframegen/internal/format/perfdata"
	"github.com/sframegen/sframegen/internal/process"
	"github.com/sframegen/sframegen/internal/trace"
)

// Pprof collects a profile in pprof's format. Each event has two values: the number of
// samples, and the sum of their periods.
type Pprof struct {
	readable    func(string) string
	locations   *locations
	known       numbering[location]
	events      numbering[*perfdata.Event] // nil stands for the threads of a process
	tags        numbering[tags]
	totals      map[string]totals
	key         []byte
	first, last uint64 // times
}

// tags are what besides its frames sets a stack apart.
type tags struct {
	event    uint32
	command  string
	obstacle process.Obstacle
}

type totals struct{ samples, periods int64 }

// NewPprof returns an empty profile. readable demangles a symbol.
func NewPprof(readable func(string) string) *Pprof {
	p := &Pprof{readable: readable, totals: map[string]totals{}}
	p.locations = newLocations(p.known.idOf)
	return p
}

// Add counts a sample.
func (p *Pprof) Add(s *trace.Sample) {
	p.key = appendKey(p.key[:0], p.tags.idOf(tags{p.events.idOf(s.Event), s.Command, s.Obstacle}))
	p.key = appendKey(p.key, p.locations.of(s)...)
	sum := p.totals[string(p.key)]
	sum.samples++
	sum.periods += int64(s.Period)
	p.totals[string(p.key)] = sum
	p.first = min(cmp.Or(p.first, s.Time), s.Time)
	p.last = max(p.last, s.Time)
}

// Write writes the profile, compressed.
func (p *Pprof) Write(to io.Writer) error {
	out := &pprof.Profile{DurationNanos: int64(p.last - p.first)}
	p.addSampleTypes(out)
	p.addLocations(out)
	labels := make([]map[string][]string, len(p.tags.values))
	for i, t := range p.tags.values {
		labels[i] = map[string][]string{"end": {string(cmp.Or(t.obstacle, "outermost"))}}
		if t.command != "" {
			labels[i]["command"] = []string{t.command}
		}
	}
	var ids []uint32
	for _, key := range slices.Sorted(maps.Keys(p.totals)) {
		ids = unpackKey(ids[:0], key)
		sample := &pprof.Sample{Label: labels[ids[0]], Value: make([]int64, len(out.SampleType)), Location: make([]*pprof.Location, len(ids)-1)}
		for i, id := range ids[1:] {
			sample.Location[i] = out.Location[id]
		}
		copy(sample.Value[2*p.tags.values[ids[0]].event:], []int64{p.totals[key].samples, p.totals[key].periods})
		out.Sample = append(out.Sample, sample)
	}
	return out.Write(to)
}

func (p *Pprof) addSampleTypes(out *pprof.Profile) {
	if len(p.events.values) == 0 || p.events.values[0] == nil {
		out.SampleType = []*pprof.ValueType{{Type: "threads", Unit: "count"}}
		return
	}
	for _, e := range p.events.values {
		samples := &pprof.ValueType{Type: "samples", Unit: "count"}
		if len(p.events.values) > 1 {
			samples.Type = e.Name + "-samples"
		}
		periods := &pprof.ValueType{Type: e.Name, Unit: "count"}
		if e.IsClock {
			periods.Unit = "nanoseconds"
		}
		out.SampleType = append(out.SampleType, samples, periods)
	}
	first := slices.MinFunc(p.events.values, func(a, b *perfdata.Event) int { return a.Index - b.Index })
	out.DefaultSampleType = first.Name
}

// addMappings puts first the program with the most locations, since pprof names the profile after the first.
func (p *Pprof) addMappings(out *pprof.Profile) map[*process.File]*pprof.Mapping {
	mappings := map[*process.File]*pprof.Mapping{}
	isProgram := map[*process.File]bool{}
	weights := map[*pprof.Mapping]int{}
	for _, l := range p.known.values {
		if l.file != nil && mappings[l.file] == nil {
			segments := l.file.Segments
			mappings[l.file] = &pprof.Mapping{
				ID: uint64(len(mappings) + 1), Start: segments[0].Start, Limit: segments[len(segments)-1].End, Offset: segments[0].Off,
				File: l.module, BuildID: hex.EncodeToString(l.file.BuildID), HasFunctions: true,
			}
			out.Mapping = append(out.Mapping, mappings[l.file])
			isProgram[l.file] = l.file.IsProgram()
		}
		if isProgram[l.file] {
			weights[mappings[l.file]]++
		}
	}
	slices.SortStableFunc(out.Mapping, func(a, b *pprof.Mapping) int { return weights[b] - weights[a] })
	return mappings
}

// addLocations gives addresses as the files have them, so that pprof can find their instructions.
func (p *Pprof) addLocations(out *pprof.Profile) {
	mappings := p.addMappings(out)
	functions := map[location]*pprof.Function{}
	for i, l := range p.known.values {
		whole := l
		whole.addr = 0
		if functions[whole] == nil {
			functions[whole] = &pprof.Function{ID: uint64(len(functions) + 1), Name: l.label(p.readable), SystemName: l.symbol}
			out.Function = append(out.Function, functions[whole])
		}
		out.Location = append(out.Location, &pprof.Location{
			ID: uint64(i + 1), Mapping: mappings[l.file], Address: l.addr, Line: []pprof.Line{{Function: functions[whole]}},
		})
	}
}
