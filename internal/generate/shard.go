package generate

import (
	"slices"
	"sync/atomic"

	"github.com/sframegen/sframegen/emit"
	"github.com/sframegen/sframegen/internal/rows"
	"github.com/sframegen/sframegen/internal/rows/gaps"
	"github.com/sframegen/sframegen/internal/source"
)

// shardSize is how many functions one goroutine takes at a time. A compact table
// joins nothing across shards, so this must not depend on the number of cores.
const shardSize = 2048

// job is what all shards of one table share.
type job struct {
	Options
	file      *source.File
	described *source.Described
	rows      *source.Rows
	survey    *gaps.Survey
	skipCount atomic.Uint64 // of all shards; skips are kept one by one, so there is a limit
}

// shard is a run of functions, and what became of them.
type shard struct {
	funcs []rows.Func

	table       *emit.Builder
	origins     [rows.NumOrigins]Counts
	coveredCode uint64
	skips       []Skip
	suspect     []uint64 // the first address in each function with a CFA below SP
}

func newJob(f *source.File, o Options) (j *job, err error) {
	j = &job{Options: o, file: f}
	j.described, err = f.Described()
	if err != nil {
		return nil, err
	}
	readRows := f.Rows
	if o.Infer && f.CheckProvable() == nil {
		readRows = f.ProvedRows
	}
	j.rows, err = readRows()
	if err != nil {
		return nil, err
	}
	isInferred := func(fn rows.Func) bool { return fn.Origin == rows.Inferred }
	if refusal := f.CheckDescribed(); refusal != nil && !slices.ContainsFunc(j.rows.Funcs, isInferred) {
		return nil, refusal
	}
	j.survey, err = f.Survey()
	return j, err
}

// split divides the functions. PLT stubs are few, and do not count towards a shard's size.
func (j *job) split() (shards []shard) {
	funcs := j.rows.Funcs
	first := 0
	counted := 0
	for i := range funcs {
		if funcs[i].Origin == rows.PLT {
			continue
		}
		if counted == shardSize {
			shards = append(shards, shard{funcs: funcs[first:i]})
			first = i
			counted = 0
		}
		counted++
	}
	return append(shards, shard{funcs: funcs[first:]})
}
