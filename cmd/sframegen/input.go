package main

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"runtime"
	"sync"

	"github.com/spf13/pflag"

	"github.com/sframegen/sframegen/internal/format/elffile"
	"github.com/sframegen/sframegen/internal/generate"
	"github.com/sframegen/sframegen/internal/input"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/source"
	"github.com/sframegen/sframegen/internal/sys/parallel"
	"github.com/sframegen/sframegen/internal/sys/tree"
	"github.com/sframegen/sframegen/sframe"
)

// readFlags are the flags that say how to read a file.
type readFlags struct {
	input.Options
	debugPath string
	raw       bool
	rawAddr   address
}

func (r *readFlags) debugFileFlag(flags *pflag.FlagSet) {
	flags.StringVar(&r.debugPath, "debug-file", "", "take .debug_frame and symbols from the separate debug file at `PATH`")
}

func (r *readFlags) archFlag(flags *pflag.FlagSet) {
	flags.StringVar(&r.Arch, "arch", "", "read the `MACHINE` x86_64 or arm64 of a universal Mach-O file")
	flags.Lookup("arch").Annotations = map[string][]string{choices: {"x86_64", "arm64"}}
}

// tableFlags are those of the commands that show one file's table.
func (r *readFlags) tableFlags(flags *pflag.FlagSet) {
	flags.BoolVar(&r.raw, "raw", false, "FILE is a bare section, not an ELF file")
	flags.Var(&r.rawAddr, "address", "with --raw, the address of the section")
	flags.StringVar(&r.Member, "member", "", "read only the member `NAME` of an archive")
	r.debugFileFlag(flags)
	r.archFlag(flags)
}

// openDebugFile leaves the file open for the life of the process.
func (r *readFlags) openDebugFile() error {
	if r.debugPath == "" {
		return nil
	}
	f, info, err := tree.OpenInput(r.debugPath)
	if err != nil {
		return about(r.debugPath, err)
	}
	r.DebugFile = io.NewSectionReader(f, 0, info.Size())
	return nil
}

// about puts a name in front of an error.
func about(name string, err error) error {
	if err == nil || name == "" {
		return err
	}
	return fmt.Errorf("%s: %w", name, err)
}

// openUnits is for the commands that take one file, which stays open.
func (r *readFlags) openUnits(path string) ([]input.Unit, error) {
	f, info, err := tree.OpenInput(path)
	if err != nil {
		return nil, about(path, err)
	}
	pool := parallel.NewPool(runtime.GOMAXPROCS(0))
	pool.Enter()
	units, _, err := input.Open(f, info.Size(), pool, r.Options)
	return units, about(path, err)
}

// shown is a table to show. Its unit is empty for a bare section.
type shown struct {
	input.Unit
	table      *program.Table
	provenance func() *source.Provenance // nil for a bare table
}

func (t shown) isInferred(pc uint64, frame *sframe.Frame) bool {
	return t.provenance != nil && t.provenance().IsInferred(pc, frame)
}

func (t shown) isBare() bool { return t.File == nil }

func (t shown) callSitesOnly() bool { return !t.isBare() && t.CallSitesOnly() }

// tables returns the tables of a file. Those of Mach-O files are made on the spot.
func (r *readFlags) tables(a *app, path string) ([]shown, error) {
	if r.raw {
		table, err := r.readRaw(a, path)
		return []shown{{table: table}}, about(path, err)
	}
	if err := r.openDebugFile(); err != nil {
		return nil, err
	}
	units, err := r.openUnits(path)
	if err != nil {
		return nil, err
	}
	var all []shown
	for _, u := range units {
		t := shown{Unit: u, provenance: sync.OnceValue(u.NewProvenance)}
		switch {
		case u.Kind == program.MachO:
			t.table, _, err = generate.InMemory(a.ctx, u.File, generate.Options{Version: sframe.V3})
		case u.HasTable():
			t.table, err = u.Table()
		default:
			continue
		}
		if err != nil {
			return nil, about(path, u.Failed(err))
		}
		all = append(all, t)
	}
	if len(all) == 0 {
		return nil, fmt.Errorf("%s: no SFrame table; sframegen convert makes one", path)
	}
	return all, nil
}

// openOrStdin takes "-" for standard input.
func (a *app) openOrStdin(path string) (io.ReadCloser, error) {
	if path == "-" {
		return io.NopCloser(a.stdin), nil
	}
	f, err := os.Open(path)
	return f, tree.WithoutPath(err)
}

func (r *readFlags) readRaw(a *app, path string) (*program.Table, error) {
	from, err := a.openOrStdin(path)
	if err != nil {
		return nil, err
	}
	defer from.Close()
	var data bytes.Buffer
	size, err := data.ReadFrom(io.LimitReader(from, elffile.MaxUnwindSize+1))
	if err := cmp.Or(tree.WithoutPath(err), elffile.CheckUnwindSize("the section", uint64(size))); err != nil {
		return nil, err
	}
	return program.ParseTable(data.Bytes(), uint64(r.rawAddr))
}
