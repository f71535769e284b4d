// Package trace walks the stacks in a core file with SFrame tables alone.
package trace

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"os"
	"runtime"

	"github.com/sframegen/sframegen/internal/budget"
	"github.com/sframegen/sframegen/internal/format/corefile"
	"github.com/sframegen/sframegen/internal/generate"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/source"
	"github.com/sframegen/sframegen/internal/sys/parallel"
	"github.com/sframegen/sframegen/sframe"
)

const defaultDepth = 1024

// Options say where the modules are.
type Options struct {
	Exe      string // the program, in place of the path in the core
	Sysroot  string // is put in front of the paths in the core
	Strict   bool   // make no table for a module that has none
	MaxDepth int
}

// Thread is one stack.
type Thread struct {
	ID, Signal int
	Frames     []Frame
	End        sframe.End
}

// Frame is one level of a stack.
type Frame struct {
	PC              uint64
	IsReturnAddress bool
	Module          string // "" if no module holds PC
	Addr            uint64 // PC as the module's file has it
	Symbol          string
	Offset          uint64 // from the symbol
	Generated       bool   // the module's table was made in memory
	Inferred        bool   // the row that leads on from here was proved from instructions
}

// process is a core with its modules. It is the cursor's Target.
type process struct {
	*corefile.Core
	ctx      context.Context //nolint:containedctx // tables are made on demand, under a cursor that takes none
	options  Options
	pool     *parallel.Pool
	modules  []*module
	recent   *module         // that the last search found
	mapped   map[int]*module // by index in Mappings
	files    []*os.File
	opened   []openedFile
	tables   map[*program.Program]fileTable
	warnings []string
}

func (p *process) warn(format string, args ...any) {
	p.warnings = append(p.warnings, fmt.Sprintf(format, args...))
}

// Stacks returns every thread's stack, and what stood in the way.
func Stacks(ctx context.Context, core *corefile.Core, o Options) (threads []Thread, warnings []string, err error) {
	p := &process{Core: core, ctx: ctx, options: o, mapped: map[int]*module{}, tables: map[*program.Program]fileTable{}, warnings: core.Warnings}
	p.pool = parallel.NewPool(runtime.GOMAXPROCS(0))
	defer p.pool.Enter()()
	defer func() {
		for _, f := range p.files {
			_ = f.Close() // only read
		}
	}()
	if err := p.findModules(); err != nil {
		return nil, nil, err
	}
	// Threads may all claim one deep stack, or one that loops through signal frames.
	framesLeft := int(min(budget.Frames.For(core.Size), math.MaxInt32))
	names := budget.NewNames(core.Size + 1<<20)
	for _, t := range core.Threads {
		cursor := sframe.Cursor{MaxDepth: max(min(cmp.Or(o.MaxDepth, defaultDepth), framesLeft), 1), SignatureMask: t.SignatureMask}
		cursor.Reset(sframe.ABI(core.Arch.ABI), p, &t.Registers)
		thread := Thread{ID: t.ID, Signal: t.Signal}
		for more := true; more; more = cursor.Step() {
			frame := p.describe(cursor.PC(), cursor.IsReturnAddress())
			frame.Module = names.Take(frame.Module)
			frame.Symbol = names.Take(frame.Symbol)
			thread.Frames = append(thread.Frames, frame)
			framesLeft--
		}
		thread.End = cursor.End()
		threads = append(threads, thread)
	}
	return threads, p.warnings, ctx.Err()
}

func (p *process) describe(pc uint64, isReturnAddress bool) Frame {
	f := Frame{PC: pc, IsReturnAddress: isReturnAddress}
	back := uint64(0)
	if isReturnAddress {
		back = 1
	}
	m := p.moduleAt(pc - back)
	if m == nil {
		return f
	}
	f.Module = m.name
	f.Addr = pc - m.bias
	if m.program != nil {
		f.Symbol, f.Offset = m.program.Symbols().At(f.Addr - back)
		if f.Symbol != "" {
			f.Offset += back
		}
		p.loadTable(m)
		f.Generated = m.generated
		f.Inferred = p.tables[m.program].isInferredAt(f.Addr - back)
	}
	return f
}

// ReadMemory takes what cores leave out, code and constants, from the modules' files.
func (p *process) ReadMemory(b []byte, addr uint64) bool {
	if p.Core.ReadMemory(b, addr) {
		return true
	}
	m := p.moduleAt(addr)
	return m != nil && m.readConstant(b, addr)
}

func (p *process) Table(pc uint64) *sframe.Section {
	m := p.moduleAt(pc)
	if m == nil || m.program == nil {
		return nil
	}
	p.loadTable(m)
	for _, table := range m.tables {
		if _, _, ok := table.Lookup(pc); ok {
			return table
		}
	}
	return nil
}

// fileTable is a file's table, which is read or made once however often the file is mapped.
type fileTable struct {
	table      *program.Table
	err        error
	provenance *source.Provenance // nil for a table that was made in memory
}

func (t fileTable) isInferredAt(addr uint64) bool {
	if t.provenance == nil || t.err != nil {
		return false
	}
	_, row, found := t.table.Lookup(addr)
	return found && t.provenance.IsInferred(addr, &row.Frame)
}

func (p *process) loadTable(m *module) {
	if m.loaded {
		return
	}
	m.loaded = true
	made, known := p.tables[m.program]
	switch {
	case known:
	case m.program.HasTable() || p.options.Strict:
		made.table, made.err = m.program.Table()
		made.provenance = source.New(m.program, p.pool).NewProvenance()
	default:
		made.table, _, made.err = generate.InMemory(p.ctx, source.New(m.program, p.pool), generate.Options{Version: sframe.V3})
	}
	p.tables[m.program] = made
	table := made.table
	err := made.err
	m.generated = err == nil && !m.program.HasTable()
	if err == nil {
		m.tables, err = table.LoadedAt(m.bias)
	}
	if err != nil {
		p.warn("%s: %v", m.name, err)
	}
}
