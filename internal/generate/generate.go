// Package generate makes a file's SFrame table from its sources of rows. It is
// the one place where that happens, whether the table goes into the file or stays
// in memory. The functions are divided into shards, which are encoded in parallel
// and then put one behind the other.
package generate

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/sframegen/sframegen/emit"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/rows"
	"github.com/sframegen/sframegen/internal/source"
	"github.com/sframegen/sframegen/sframe"
)

// Options choose the kind of table.
type Options struct {
	Version sframe.Version
	Compact bool
	Infer   bool // also prove rows from the instructions, where that can be done
}

// Check returns a refusal if no file of this kind can have such a table.
func (o Options) Check(kind program.Kind) error {
	switch {
	case o.Compact && (kind == program.Object || kind == program.Archive):
		return reason.Refuse(reason.Object, "Options.Compact is for linked files: a linker needs one FDE for each function")
	case o.Compact && o.Version == sframe.V1:
		return reason.Refuse(reason.Format, "Options.Compact needs v2 or v3")
	}
	return nil
}

// Result is a table that has no address yet, and what it leaves out.
type Result struct {
	Table    *emit.Builder
	Origins  [rows.NumOrigins]Counts
	Skips    []Skip // by address
	Warnings []string

	// Of all code, without padding.
	CodeBytes, CoveredCodeBytes uint64
}

// Counts are the figures of the functions of one origin.
type Counts struct {
	Bytes, Covered uint64
	CoveredInV3    uint64
}

// Add adds other to c.
func (c *Counts) Add(other Counts) {
	c.Bytes += other.Bytes
	c.Covered += other.Covered
	c.CoveredInV3 += other.CoveredInV3
}

// CFI returns the sum over the origins that are unwind tables.
func (r *Result) CFI() (sum Counts) {
	for origin, counts := range r.Origins {
		if rows.Origin(origin).IsUnwindTable() {
			sum.Add(counts)
		}
	}
	return sum
}

// CoveredByOrigin returns the bytes with a row, by the names of the origins that have any.
func (r *Result) CoveredByOrigin() map[string]uint64 {
	covered := map[string]uint64{}
	for origin, counts := range r.Origins {
		if counts.Covered != 0 {
			covered[rows.Origin(origin).String()] = counts.Covered
		}
	}
	return covered
}

// Skip is a range of code without a row.
type Skip struct {
	Start, End     uint64
	FuncStart      uint64
	Reason, Detail string
	InV3           bool // the newest version can express it
}

// Build makes the table of f. If there are functions but the version can express
// none of their rows, it returns the Result as well as a refusal.
func Build(ctx context.Context, f *source.File, o Options) (*Result, error) {
	table, err := emit.NewBuilder(sframe.ABI(f.Arch.ABI), o.Version)
	if err != nil {
		return nil, err
	}
	if err := o.Check(f.Kind); err != nil {
		return nil, err
	}
	job, err := newJob(f, o)
	if err != nil {
		return nil, err
	}
	shards := job.split()
	encoders := sync.Pool{New: func() any { return job.newEncoder() }}
	err = f.Pool.Each(ctx, len(shards), func(i int) error {
		e := encoders.Get().(*encoder)
		defer encoders.Put(e)
		return e.encode(&shards[i])
	})
	for i := 0; i < len(shards) && err == nil; i++ {
		err = table.Merge(shards[i].table)
	}
	if err != nil {
		return nil, err
	}
	if o.Compact {
		table.Compact(func(n int, work func(i int)) {
			// Every part must be done, so this is not the place to stop early.
			_ = f.Pool.Each(context.WithoutCancel(ctx), n, func(i int) error {
				work(i)
				return nil
			})
		})
	}
	r := job.summarise(shards)
	r.Table = table
	if table.NumFuncs() == 0 {
		return r, r.nothingExpressible(f.Program, o.Version)
	}
	return r, nil
}

// InMemory returns the table that Build makes, ready for lookups at the file's own
// addresses. A file of which the version can express nothing gives an empty table.
func InMemory(ctx context.Context, f *source.File, o Options) (*program.Table, *Result, error) {
	r, err := Build(ctx, f, o)
	switch {
	case r == nil:
		return nil, nil, err
	case err != nil:
		return f.EmptyTable(o.Version), r, nil //nolint:nilerr // with a Result, the only error is that nothing is expressible
	}
	data, err := r.Table.Append(nil, f.BareAddress())
	if err != nil {
		return nil, nil, err
	}
	table, err := f.ParseTable(data, f.BareAddress())
	return table, r, err
}

func (j *job) summarise(shards []shard) *Result {
	r := &Result{CodeBytes: j.survey.CodeBytes, Warnings: slices.Clone(j.described.Warnings)}
	if refusal := j.file.CheckProvable(); j.Infer && refusal != nil {
		r.Warnings = append(r.Warnings, "no row is inferred: "+refusal.Error())
	}
	for _, unknown := range j.rows.Unknown {
		r.Skips = append(r.Skips, Skip{Start: unknown.Start, End: unknown.End, FuncStart: unknown.Start, Reason: unknown.Reason})
	}
	var suspect []uint64
	for i := range shards {
		s := &shards[i]
		for origin := range r.Origins {
			r.Origins[origin].Add(s.origins[origin])
		}
		r.CoveredCodeBytes += s.coveredCode
		r.Skips = append(r.Skips, s.skips...)
		suspect = append(suspect, s.suspect...)
	}
	slices.SortStableFunc(r.Skips, func(a, b Skip) int { return cmp.Compare(a.Start, b.Start) })
	const maxWarnings = 20
	for _, addr := range suspect[:min(len(suspect), maxWarnings)] {
		r.Warnings = append(r.Warnings, fmt.Sprintf("at %s the CFI puts the caller's stack below SP (a negative CFA offset); "+
			"the row is copied, but the CFI is probably wrong", j.file.Place(addr)))
	}
	if len(suspect) > maxWarnings {
		r.Warnings = append(r.Warnings, fmt.Sprintf("%d more functions have a negative CFA offset", len(suspect)-maxWarnings))
	}
	return r
}

func (r *Result) nothingExpressible(p *program.Program, version sframe.Version) error {
	first, cfi := r.Skips[0], r.CFI()
	if cfi.Bytes == 0 {
		return reason.Refuse(reason.NoCFI, "no CFI, and no row that %s can express is proved by the instructions", version)
	}
	hint := ""
	if first.Detail != "" {
		hint = ": " + first.Detail
	}
	if cfi.CoveredInV3 != 0 {
		hint += fmt.Sprintf("; v3 would cover %d of %d bytes", cfi.CoveredInV3, cfi.Bytes)
	}
	_, start := p.Locate(first.Start)
	return reason.Refuse(reason.Format, "%s can express none of its CFI (%#x-%#x: %s%s)", version, start, start+first.End-first.Start, first.Reason, hint)
}
