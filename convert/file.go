package convert

import (
	"bytes"
	"cmp"
	"context"
	"errors"

	"github.com/sframegen/sframegen/elfwrite"
	"github.com/sframegen/sframegen/emit"
	"github.com/sframegen/sframegen/internal/format/wire"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/source"
	"github.com/sframegen/sframegen/internal/sys/splice"
)

// Building the table and copying the file take about as long, and neither needs the
// other until the table's address is known, so they run side by side. A file that has
// a table is different: that may be the very one that we would write, and then the
// file must stay as it is.

var errMachO = reason.Refuse(reason.MachO, "a Mach-O file is never rewritten: that would break its signature, "+
	"and macOS does not read SFrame; only its bare table can be made, with Converter.Table")

// file converts an ELF file.
func (c *Converter) file(ctx context.Context, dst elfwrite.Destination, f *source.File) (*Report, error) {
	switch {
	case c.options.KeepExisting && f.HasTable() && !hasEmptyTable(f):
		return nil, reason.Refuse(reason.HasTable, "it has an SFrame table already")
	case f.Kind == program.Linked && !f.HasTable():
		return c.addOverlapped(ctx, dst, f)
	}
	table, report, err := c.build(ctx, f)
	if err != nil {
		return report, err
	}
	report.Replaced = f.HasTable()
	var result *elfwrite.Result
	if f.Kind == program.Object {
		result, report.Unchanged, err = c.addToObject(dst, f, table)
	} else {
		result, report.Unchanged, err = c.replace(dst, f, table)
	}
	return finish(report, result, err)
}

// hasEmptyTable reports whether the file's table is a header and nothing more.
func hasEmptyTable(f *source.File) bool {
	if section := f.ELF.TableSection(); section == nil || section.Size > 2*wire.HeaderSize {
		return false
	}
	table, err := f.Table()
	return err == nil && len(table.Parts) == 1 && table.Parts[0].NumFuncs() == 0
}

func finish(report *Report, result *elfwrite.Result, err error) (*Report, error) {
	if err != nil {
		return nil, err
	}
	report.Addr = result.Addr
	report.FileSize = result.Size
	report.Warnings = append(report.Warnings, result.Warnings...)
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
func (c *Converter) addOverlapped(ctx context.Context, dst elfwrite.Destination, f *source.File) (*Report, error) {
	var table *emit.Builder
	var report *Report
	var buildErr error
	build := func() { table, report, buildErr = c.build(ctx, f) }
	wait := func() {}
	const worthOverlapping = 1 << 20 // below this, a refusal should come before any writing
	if f.ELF.Size < worthOverlapping {
		build()
		if buildErr != nil {
			return report, buildErr
		}
	} else {
		wait = c.pool.Start(build)
	}
	result, err := elfwrite.Add(dst, f.ELF.R, f.ELF.Size, func(addr uint64) ([]byte, error) {
		wait()
		if buildErr != nil {
			return nil, buildErr
		}
		return table.Append(nil, addr)
	}, c.writeOptions())
	wait()
	if buildErr != nil {
		return report, buildErr
	}
	return finish(report, result, err)
}

func (c *Converter) replace(dst elfwrite.Destination, f *source.File, table *emit.Builder) (*elfwrite.Result, bool, error) {
	if addr, same := holdsTable(f, table); same {
		result, err := copyFile(dst, f)
		result.Addr = addr
		return result, true, err
	}
	result, err := elfwrite.Add(dst, f.ELF.R, f.ELF.Size, func(addr uint64) ([]byte, error) { return table.Append(nil, addr) }, c.writeOptions())
	return result, false, err
}

// holdsTable reports whether the file already has this table, properly loaded.
func holdsTable(f *source.File, table *emit.Builder) (addr uint64, same bool) {
	segment := f.ELF.Prog(wire.SegmentType)
	if segment == nil || segment.Filesz != uint64(table.Size()) || len(f.PlacementFaults(table.Size())) != 0 {
		return 0, false
	}
	loaded, readErr := f.ELF.ReadMapped(segment.Vaddr, segment.Filesz)
	wanted, err := table.Append(nil, segment.Vaddr)
	return segment.Vaddr, errors.Join(readErr, err) == nil && bytes.Equal(loaded, wanted)
}

func copyFile(dst elfwrite.Destination, f *source.File) (*elfwrite.Result, error) {
	return &elfwrite.Result{Size: f.ELF.Size}, splice.CopyAll(dst, f.ELF.R, f.ELF.Size)
}

func (c *Converter) addToObject(dst elfwrite.Destination, f *source.File, table *emit.Builder) (*elfwrite.Result, bool, error) {
	content, sites, err := table.AppendRelocatable(nil)
	if err != nil {
		return nil, false, err
	}
	if objectHoldsTable(f, content, sites) {
		result, err := copyFile(dst, f)
		return result, true, err
	}
	relocs := make([]elfwrite.Reloc, len(sites))
	for i, site := range sites {
		code := f.Text.Find(site.Target)
		relocs[i] = elfwrite.Reloc{Offset: uint64(site.Offset), Size: site.Size, Section: code.Section, Addend: int64(site.Target - code.Start)}
	}
	result, err := elfwrite.AddToObject(dst, f.ELF.R, f.ELF.Size, content, relocs, c.writeOptions())
	return result, false, err
}

// objectHoldsTable reports whether the object's table is content, relocated to the same functions.
func objectHoldsTable(f *source.File, content []byte, sites []emit.Site) bool {
	old, err := f.Table()
	if err != nil || old.Parts[0].NumFuncs() != len(sites) {
		return false
	}
	stored, err := f.ELF.Data(f.ELF.TableSection())
	for i, site := range sites {
		fde, funcErr := old.Parts[0].Func(i)
		err = cmp.Or(err, funcErr)
		if fde.Start != site.Target {
			return false
		}
	}
	return err == nil && bytes.Equal(stored, content)
}
