package binfile

import (
	"context"
	"debug/elf"
	"fmt"

	"github.com/sframegen/sframegen/internal/generate"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/source"
	"github.com/sframegen/sframegen/sframe"
)

// Mapping is a part of a file in a process, as a line of /proc/PID/maps gives it.
type Mapping struct {
	Start, End uint64 // addresses in the process
	Offset     uint64 // of Start in the file
}

// Module is a program or library at its addresses in a process.
type Module struct {
	Table     *sframe.Section
	Generated bool   // the file has no table, and this one was made in memory
	Bias      uint64 // an address in the process, less the same address in the file
	BuildID   []byte // nil if the file has none

	file *source.File
}

// moduleTable is the table that all modules of one file share.
type moduleTable struct {
	*program.Table
	generated bool
}

// Module returns the file as it lies in the process that has this mapping of its
// code. With a nil mapping, the addresses are the file's own. A file without a
// table gets one of version 3 in memory, which is made once.
func (f *File) Module(ctx context.Context, m *Mapping) (*Module, error) {
	content, err := f.units()
	if err != nil {
		return nil, err
	}
	if content.kind != program.Linked {
		return nil, reason.Refuse(reason.NotAProgram, "only a linked ELF file can be loaded, and this is of the kind %q", content.kind)
	}
	file := content.units[0].File
	module := &Module{BuildID: file.ELF.BuildID(), file: file}
	if m != nil {
		module.Bias, err = biasOf(file.Program, m)
		if err != nil {
			return nil, err
		}
	}
	table, err := f.findOrMakeTable(ctx, file)
	if err != nil {
		return nil, err
	}
	module.Generated = table.generated
	sections, err := table.LoadedAt(module.Bias)
	if err != nil {
		return nil, err
	}
	module.Table = sections[0]
	return module, nil
}

// biasOf goes by the executable segment, because one page of the file is often
// mapped several times, at different distances from its offset.
func biasOf(p *program.Program, m *Mapping) (uint64, error) {
	for _, s := range p.ELF.Progs {
		isCode := s.Type == elf.PT_LOAD && s.Flags&elf.PF_X != 0
		if isCode && m.Start < m.End && m.Offset < s.Off+s.Filesz && s.Off < m.Offset+(m.End-m.Start) {
			return m.Start - m.Offset + s.Off - s.Vaddr, nil
		}
	}
	return 0, fmt.Errorf("the mapping at %#x, of offset %#x, holds no executable segment of the file", m.Start, m.Offset)
}

func (f *File) findOrMakeTable(ctx context.Context, file *source.File) (*moduleTable, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.table != nil {
		return f.table, nil
	}
	if file.HasTable() {
		own, err := file.Table()
		if err != nil {
			return nil, err
		}
		// No reader can use the tables that a linker has only concatenated.
		if len(own.Parts) == 1 {
			f.table = &moduleTable{Table: own}
			return f.table, nil
		}
	}
	defer f.pool.Enter()()
	made, _, err := generate.InMemory(ctx, file, generate.Options{Version: sframe.V3})
	if err != nil {
		return nil, err
	}
	f.table = &moduleTable{Table: made, generated: true}
	return f.table, nil
}

// Name returns the symbol that holds an address in the process, as the file spells
// it, and the offset into it. The name is "" if there is none. For a return
// address, pass the address minus one.
func (m *Module) Name(pc uint64) (name string, offset uint64) {
	return m.file.Symbols().At(pc - m.Bias)
}
