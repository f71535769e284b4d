package main

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"

	"github.com/spf13/pflag"

	"github.com/sframegen/sframegen/convert"
	"github.com/sframegen/sframegen/internal/ar"
	"github.com/sframegen/sframegen/internal/budget"
	"github.com/sframegen/sframegen/internal/elffile"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/tree"
	"github.com/sframegen/sframegen/sframe"
)

// source holds the flags that say how to read an input.
type source struct {
	debugPath, arch, member string
	raw                     bool
	rawAddr                 address

	debug *io.SectionReader
}

func (s *source) debugFileFlag(flags *pflag.FlagSet) {
	flags.StringVar(&s.debugPath, "debug-file", "", "take .debug_frame and symbols from the separate debug file at `PATH`")
}

func (s *source) archFlag(flags *pflag.FlagSet) {
	flags.StringVar(&s.arch, "arch", "", "read the `MACHINE` x86_64 or arm64 of a universal Mach-O file")
	flags.Lookup("arch").Annotations = map[string][]string{choices: {"x86_64", "arm64"}}
}

// tableFlags are those of the commands that show one file's table.
func (s *source) tableFlags(flags *pflag.FlagSet) {
	flags.BoolVar(&s.raw, "raw", false, "FILE is a bare section, not an ELF file")
	flags.Var(&s.rawAddr, "address", "with --raw, the address of the section")
	flags.StringVar(&s.member, "member", "", "read only the member `NAME` of an archive")
	s.debugFileFlag(flags)
	s.archFlag(flags)
}

// openDebugFile leaves the file open for the life of the process.
func (s *source) openDebugFile() error {
	if s.debugPath == "" {
		return nil
	}
	f, info, err := tree.OpenRegular(s.debugPath)
	if err != nil {
		return about(s.debugPath, err)
	}
	s.debug = io.NewSectionReader(f, 0, info.Size())
	return nil
}

// about puts a name in front of an error.
func about(name string, err error) error {
	if err == nil || name == "" {
		return err
	}
	return fmt.Errorf("%s: %w", name, err)
}

// unit is a file, or a member of an archive.
type unit struct {
	*program.Program
	member string
	reader *io.SectionReader
	names  *budget.Names // shared by the members of an archive
}

func (u unit) abi() sframe.ABI { return sframe.ABI(u.Arch.ABI) }

func (u unit) failed(err error) error { return about(when(u.member != "", "member "+u.member), err) }

// units opens a file, or every object in an archive.
func (s *source) units(f *os.File, size int64) ([]unit, program.Kind, error) {
	options := program.Options{DebugFile: s.debug, Arch: s.arch}
	names := budget.NewNames(size)
	if !ar.Is(f) {
		p, err := program.Open(f, size, options)
		if err != nil {
			return nil, "", err
		}
		return []unit{{Program: p, reader: io.NewSectionReader(f, 0, size), names: names}}, p.Kind, nil
	}
	archive, err := ar.Open(f, size)
	if err != nil {
		return nil, "", err
	}
	var units []unit
	for _, m := range archive.Members {
		if s.member != "" && m.Name != s.member {
			continue
		}
		u := unit{member: m.Name, reader: m.SectionReader, names: names}
		if u.Program, err = program.Open(m, m.Size(), options); err == nil && u.Kind == program.Object {
			units = append(units, u)
		} else if err != nil && reason.Of(err) == "" {
			return nil, "", u.failed(err)
		}
	}
	if len(units) == 0 {
		return nil, "", reason.Refuse(reason.NoCFI, "the archive holds no object for our machines%s", when(s.member != "", " named "+s.member))
	}
	return units, program.Archive, nil
}

// openUnits is units for the commands that take one file, which stays open.
func (s *source) openUnits(path string) ([]unit, error) {
	f, info, err := tree.OpenRegular(path)
	if err != nil {
		return nil, about(path, err)
	}
	units, _, err := s.units(f, info.Size())
	return units, about(path, err)
}

// generate returns the table that convert would write for u.
func (s *source) generate(a *app, u unit, o convert.Options) (*program.Table, error) {
	o.DebugFile, o.Arch = s.debug, s.arch
	data, report, err := convert.New(o).Table(a.ctx, u.reader, u.reader.Size())
	if why := reason.Of(err); why == reason.Format && report != nil {
		return u.EmptyTable(o.Version), nil
	} else if err != nil {
		return nil, err
	}
	return u.ParseTable(data, report.Addr)
}

// shown is a table to show. Its unit is empty for a bare section.
type shown struct {
	unit
	table *program.Table
}

func (t shown) callSitesOnly() bool { return t.Program != nil && t.Kind == program.MachO }

// tables returns the tables of a file. Those of Mach-O files are made on the spot.
func (s *source) tables(a *app, path string) ([]shown, error) {
	if s.raw {
		table, err := s.readRaw(a, path)
		return []shown{{table: table}}, about(path, err)
	}
	if err := s.openDebugFile(); err != nil {
		return nil, err
	}
	units, err := s.openUnits(path)
	var all []shown
	for _, u := range units {
		t := shown{unit: u}
		switch {
		case u.Kind == program.MachO:
			t.table, err = s.generate(a, u, convert.Options{Version: sframe.V3})
		case u.HasTable():
			t.table, err = u.Table()
		default:
			continue
		}
		if err != nil {
			return nil, about(path, u.failed(err))
		}
		all = append(all, t)
	}
	if len(all) == 0 {
		return nil, cmp.Or(err, fmt.Errorf("%s: no SFrame table; sframegen convert makes one", path))
	}
	return all, nil
}

func (s *source) readRaw(a *app, path string) (*program.Table, error) {
	r := a.stdin
	if path != "-" {
		f, err := os.Open(path)
		if err != nil {
			return nil, tree.WithoutPath(err)
		}
		defer f.Close()
		r = f
	}
	var data bytes.Buffer
	size, err := data.ReadFrom(io.LimitReader(r, elffile.MaxUnwindSize+1))
	if err = cmp.Or(tree.WithoutPath(err), elffile.CheckUnwindSize("the section", uint64(size))); err != nil {
		return nil, err
	}
	return program.ParseTable(data.Bytes(), uint64(s.rawAddr))
}
