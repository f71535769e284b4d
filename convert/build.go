package convert

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/sframegen/sframegen/emit"
	"github.com/sframegen/sframegen/internal/budget"
	"github.com/sframegen/sframegen/internal/gaps"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/sframe"
)

// shardSize is how many functions one goroutine takes at a time. A compact table
// joins nothing across shards, so this must not depend on the number of cores.
const shardSize = 2048

var errCompactObject = reason.Refuse(reason.Object, "--compact is for linked files: a linker needs one FDE for each function")

// build makes the table of p.
func (c *Converter) build(ctx context.Context, p *program.Program) (*emit.Builder, *Report, error) {
	o, abi := &c.options, sframe.ABI(p.Arch.ABI)
	table, err := emit.NewBuilder(abi, o.Version)
	switch {
	case err != nil:
		return nil, nil, err
	case o.Compact && p.Kind == program.Object:
		return nil, nil, errCompactObject
	case o.Compact && o.Version == sframe.V1:
		return nil, nil, reason.Refuse(reason.Format, "--compact needs v2 or v3")
	}
	source, err := p.CFI()
	if err != nil {
		return nil, nil, err
	}
	stubs, skips, err := findStubs(p, source)
	if err != nil {
		return nil, nil, err
	}
	survey, err := gaps.Take(ctx, c.pool, p, source.Funcs)
	if err != nil {
		return nil, nil, err
	}
	report := &Report{
		CodeBytes: survey.CodeBytes,
		Kind:      string(p.Kind), ABI: abi, Version: o.Version, Functions: len(source.Funcs), CFISize: source.Size,
		Skips: skips, Warnings: slices.Clone(source.Warnings),
	}
	for _, run := range stubs {
		report.StubBytes += uint64(run.Size)
		report.CoveredCodeBytes += survey.BareWithin(run.Start, run.End())
	}
	shards := split(source.Funcs, stubs)
	readers := sync.Pool{New: func() any { return p.NewPaddingReader() }}
	tally := &skipTally{fileSize: p.FileSize}
	err = c.pool.Each(ctx, len(shards), func(i int) error {
		shards[i].returns = survey.ReturnsFrom(shards[i].funcs[0].Start)
		shards[i].tally = tally
		if !o.Compact {
			return shards[i].convert(p.Arch, o.Version)
		}
		padding := readers.Get().(*program.PaddingReader)
		defer readers.Put(padding)
		shards[i].bridges = &bridges{program: p, unencoded: source.Unencoded, padding: padding}
		return cmp.Or(shards[i].convert(p.Arch, o.Version), padding.Err())
	})
	for i := 0; i < len(shards) && err == nil; i++ {
		err = table.Merge(shards[i].table)
	}
	if err != nil {
		return nil, nil, err
	}
	summarise(report, p, source, shards)
	if o.Compact {
		table.Compact(func(n int, work func(i int)) {
			// Every part must be done, so this is not the place to stop early.
			_ = c.pool.Each(context.WithoutCancel(ctx), n, func(i int) error {
				work(i)
				return nil
			})
		})
	}
	report.FDEs, report.TableSize = table.NumFuncs(), table.Size()
	c.describeSkips(p, report.Skips)
	if report.FDEs == 0 {
		report.TableSize = 0
		return nil, report, nothingExpressible(report)
	}
	return table, report, nil
}

// split divides the functions, and gives each run of stubs to the shard around it.
func split(funcs []program.Func, stubs []stubRun) []shard {
	var shards []shard
	for len(funcs) != 0 {
		n, own := min(len(funcs), shardSize), len(stubs)
		if n < len(funcs) {
			own, _ = slices.BinarySearchFunc(stubs, funcs[n].Start, func(s stubRun, addr uint64) int { return cmp.Compare(s.Start, addr) })
		}
		shards = append(shards, shard{funcs: funcs[:n], stubs: stubs[:own]})
		funcs, stubs = funcs[n:], stubs[own:]
	}
	return shards
}

func summarise(r *Report, p *program.Program, source *program.CFI, shards []shard) {
	const maxWarnings = 20
	var uncovered, beyondV3 uint64
	var suspect []uint64
	for i := range shards {
		s := &shards[i]
		r.CFIBytes, r.Skips, suspect = r.CFIBytes+s.cfiBytes, append(r.Skips, s.skips...), append(suspect, s.suspect...)
		for _, skip := range s.skips {
			if uncovered += skip.End - skip.Start; !skip.InV3 {
				beyondV3 += skip.End - skip.Start
			}
		}
	}
	r.CoveredBytes, r.V3Bytes = r.CFIBytes-uncovered, r.CFIBytes-beyondV3
	r.CoveredCodeBytes += r.CoveredBytes
	for _, gap := range source.Unencoded {
		r.Skips = append(r.Skips, Skip{Start: gap.Start, End: gap.End, FuncStart: gap.Start, Reason: reason.NoEncoding})
	}
	slices.SortStableFunc(r.Skips, func(a, b Skip) int { return cmp.Compare(a.Start, b.Start) })
	for _, addr := range suspect[:min(len(suspect), maxWarnings)] {
		r.Warnings = append(r.Warnings, fmt.Sprintf("at %s the CFI puts the caller's stack below SP (a negative CFA offset); "+
			"the row is copied, but the CFI is probably wrong", p.Place(addr)))
	}
	if len(suspect) > maxWarnings {
		r.Warnings = append(r.Warnings, fmt.Sprintf("%d more functions have a negative CFA offset", len(suspect)-maxWarnings))
	}
	if p.Kind == program.MachO {
		r.Warnings = append(r.Warnings, program.CallSitesOnly)
	}
}

// describeSkips names the skips and gives them the addresses that users know.
func (c *Converter) describeSkips(p *program.Program, skips []Skip) {
	names := budget.NewNames(p.FileSize)
	for i := range skips {
		s := &skips[i]
		if c.options.Names {
			s.Function = names.Take(p.Symbols().Name(s.Start))
		}
		section, start := p.Locate(s.Start)
		section = names.Take(section)
		base := s.Start - start
		s.Section, s.Start, s.End, s.FuncStart = section, start, s.End-base, s.FuncStart-base
	}
}

func nothingExpressible(r *Report) error {
	first, hint := r.Skips[0], ""
	if first.Detail != "" {
		hint = ": " + first.Detail
	}
	if r.V3Bytes != 0 {
		hint += fmt.Sprintf("; v3 would cover %d of %d bytes", r.V3Bytes, r.CFIBytes)
	}
	return reason.Refuse(reason.Format, "%s can express none of its CFI (%#x-%#x: %s%s)", r.Version, first.Start, first.End, first.Reason, hint)
}
