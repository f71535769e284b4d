package convert

import (
	"bytes"
	"cmp"
	"context"
	"errors"

	"github.com/sframegen/sframegen/elfwrite"
	"github.com/sframegen/sframegen/emit"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/splice"
	"github.com/sframegen/sframegen/internal/wire"
)

var errMachO = reason.Refuse(reason.MachO, "a Mach-O file is never rewritten: that would break its signature, "+
	"and macOS does not read SFrame; use --raw -o to write the table as a separate file")

// file converts an ELF file.
func (c *Converter) file(ctx context.Context, dst elfwrite.Destination, p *program.Program) (*Report, error) {
	switch {
	case c.options.KeepExisting && p.HasTable() && !hasEmptyTable(p):
		return nil, reason.Refuse(reason.HasTable, "it has an SFrame table already")
	case p.Kind == program.Linked && !p.HasTable():
		return c.addOverlapped(ctx, dst, p)
	}
	table, report, err := c.build(ctx, p)
	if err != nil {
		return report, err
	}
	report.Replaced = p.HasTable()
	var result *elfwrite.Result
	if p.Kind == program.Object {
		result, report.Unchanged, err = c.addToObject(dst, p, table)
	} else {
		result, report.Unchanged, err = c.replace(dst, p, table)
	}
	return finish(report, result, err)
}

// hasEmptyTable reports whether the file's table is a header and nothing more.
func hasEmptyTable(p *program.Program) bool {
	if section := p.ELF.TableSection(); section == nil || section.Size > 2*wire.HeaderSize {
		return false
	}
	table, err := p.Table()
	return err == nil && len(table.Parts) == 1 && table.Parts[0].NumFuncs() == 0
}

func finish(report *Report, result *elfwrite.Result, err error) (*Report, error) {
	if err != nil {
		return nil, err
	}
	report.Addr, report.FileSize, report.Warnings = result.Addr, result.Size, append(report.Warnings, result.Warnings...)
	return report, nil
}

func (c *Converter) writeOptions() *elfwrite.Options {
	o := &elfwrite.Options{MoveHeaders: c.options.MoveHeaders}
	if layout := wire.ForVersion(uint8(c.options.Version)); layout != nil {
		o.SectionType = layout.SectionType
	}
	return o
}

// addOverlapped builds the table while the rest of the file is copied, which takes about as long.
func (c *Converter) addOverlapped(ctx context.Context, dst elfwrite.Destination, p *program.Program) (*Report, error) {
	var table *emit.Builder
	var report *Report
	var buildErr error
	const worthOverlapping = 1 << 20 // below this, a refusal should come before any writing
	wait := func() {}
	if build := func() { table, report, buildErr = c.build(ctx, p) }; p.ELF.Size < worthOverlapping {
		if build(); buildErr != nil {
			return report, buildErr
		}
	} else {
		wait = c.pool.Start(build)
	}
	result, err := elfwrite.Add(dst, p.ELF.R, p.ELF.Size, func(addr uint64) ([]byte, error) {
		if wait(); buildErr != nil {
			return nil, buildErr
		}
		return table.Append(nil, addr)
	}, c.writeOptions())
	if wait(); buildErr != nil {
		return report, buildErr
	}
	return finish(report, result, err)
}

func (c *Converter) replace(dst elfwrite.Destination, p *program.Program, table *emit.Builder) (*elfwrite.Result, bool, error) {
	if addr, same := holdsTable(p, table); same {
		result, err := copyFile(dst, p)
		result.Addr = addr
		return result, true, err
	}
	result, err := elfwrite.Add(dst, p.ELF.R, p.ELF.Size, func(addr uint64) ([]byte, error) { return table.Append(nil, addr) }, c.writeOptions())
	return result, false, err
}

// holdsTable reports whether the file already has this table, properly loaded.
func holdsTable(p *program.Program, table *emit.Builder) (addr uint64, same bool) {
	segment := p.ELF.Prog(wire.SegmentType)
	if segment == nil || segment.Filesz != uint64(table.Size()) || len(p.PlacementFaults(table.Size())) != 0 {
		return 0, false
	}
	loaded, readErr := p.ELF.ReadMapped(segment.Vaddr, segment.Filesz)
	wanted, err := table.Append(nil, segment.Vaddr)
	return segment.Vaddr, errors.Join(readErr, err) == nil && bytes.Equal(loaded, wanted)
}

func copyFile(dst elfwrite.Destination, p *program.Program) (*elfwrite.Result, error) {
	w := splice.NewWriter(dst)
	w.Copy(0, p.ELF.R, 0, uint64(p.ELF.Size))
	return &elfwrite.Result{Size: p.ELF.Size}, w.Err()
}

func (c *Converter) addToObject(dst elfwrite.Destination, p *program.Program, table *emit.Builder) (*elfwrite.Result, bool, error) {
	content, sites, err := table.AppendRelocatable(nil)
	if err != nil {
		return nil, false, err
	}
	if objectHoldsTable(p, content, sites) {
		result, err := copyFile(dst, p)
		return result, true, err
	}
	relocs := make([]elfwrite.Reloc, len(sites))
	for i, site := range sites {
		code := p.Text.Find(site.Target)
		relocs[i] = elfwrite.Reloc{Offset: uint64(site.Offset), Size: site.Size, Section: code.Section, Addend: int64(site.Target - code.Start)}
	}
	result, err := elfwrite.AddToObject(dst, p.ELF.R, p.ELF.Size, content, relocs, c.writeOptions())
	return result, false, err
}

// objectHoldsTable reports whether the object's table is content, relocated to the same functions.
func objectHoldsTable(p *program.Program, content []byte, sites []emit.Site) bool {
	old, err := p.Table()
	if err != nil || old.Parts[0].NumFuncs() != len(sites) {
		return false
	}
	stored, err := p.ELF.Data(p.ELF.TableSection())
	for i, site := range sites {
		f, funcErr := old.Parts[0].Func(i)
		if err = cmp.Or(err, funcErr); f.Start != site.Target {
			return false
		}
	}
	return err == nil && bytes.Equal(stored, content)
}
