// Package source knows which sources of rows a file has, and their order. Each
// source is a package below this one.
package source

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/sframegen/sframegen/internal/format/elffile"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/rows"
	"github.com/sframegen/sframegen/internal/rows/gaps"
	"github.com/sframegen/sframegen/internal/source/compact"
	"github.com/sframegen/sframegen/internal/source/dwarf"
	"github.com/sframegen/sframegen/internal/source/gopcln"
	"github.com/sframegen/sframegen/internal/source/inferred"
	"github.com/sframegen/sframegen/internal/source/plt"
	"github.com/sframegen/sframegen/internal/sys/parallel"
)

// File is a program with what its sources say. Each part is worked out once,
// when it is first needed. A File is safe for concurrent use.
type File struct {
	*program.Program
	// Pool limits the work on the file. Whoever uses the file has entered it.
	Pool *parallel.Pool

	// Described returns what the file's own tables say.
	Described func() (*Described, error)
	// Survey returns what lies between the described functions.
	Survey func() (*gaps.Survey, error)
	// Rows returns the described functions, and those recognised by their instructions.
	Rows func() (*Rows, error)

	// These follow the instructions, and are only for files that pass CheckProvable.
	// Inferred returns the rows of the code that Rows leaves out.
	Inferred func() (*inferred.Source, error)
	// Audit returns the mistakes in the CFI.
	Audit func() (*Audit, error)
	// ProvedRows returns Rows with both.
	ProvedRows func() (*Rows, error)
}

// Described is what a toolchain has written down about a file's frames. A table
// can be judged against it.
type Described struct {
	*rows.List
	DWARF     *dwarf.CFI
	Go        *gopcln.Table // nil if there is none
	Sections  string        // the names of those that it came from
	Size      uint64        // of those sections in the file
	Unencoded program.Ranges
	Warnings  []string
}

// Rows is all the functions that get rows.
type Rows struct {
	*rows.List
	// Unknown is code that a source has looked at and cannot describe.
	Unknown []Unknown
}

// Unknown is a range outside all functions, with the reason why it has no rows.
type Unknown struct {
	program.Span
	Reason string
}

// New returns p with its sources.
func New(p *program.Program, pool *parallel.Pool) *File {
	f := &File{Program: p, Pool: pool}
	f.Described = sync.OnceValues(f.readDescribed)
	f.Survey = sync.OnceValues(f.takeSurvey)
	f.Rows = sync.OnceValues(f.mergeRows)
	f.Inferred = sync.OnceValues(f.infer)
	f.Audit = sync.OnceValues(f.audit)
	f.ProvedRows = sync.OnceValues(f.mergeProvedRows)
	return f
}

func (f *File) readDescribed() (*Described, error) {
	// Go's .debug_frame omits the saved frame pointer, and has another CFA on s390x.
	cfi, err := dwarf.Read(f.Program, f.isGo())
	if err != nil {
		return nil, err
	}
	d := &Described{DWARF: cfi, Sections: cfi.Sections, Size: cfi.Size, Warnings: cfi.Warnings}
	d.List, err = rows.Merge(&rows.List{}, cfi)
	if err == nil && f.Kind == program.MachO {
		err = f.addCompactUnwind(d)
	}
	if err == nil && f.Kind == program.Linked && f.isGo() {
		err = f.addGoTable(d)
	}
	if err == nil && len(d.Funcs) == 0 && cfi.Damaged {
		err = fmt.Errorf("no function's CFI can be read: %s", cfi.Warnings[0])
	}
	return d, err
}

// addCompactUnwind puts the compact table first, as Apple's unwinder does.
func (f *File) addCompactUnwind(d *Described) error {
	table, err := compact.Read(f.Program, d.Funcs)
	if err != nil || table.Size == 0 {
		return err
	}
	d.Sections = compact.SectionName + " + " + d.Sections
	d.Size += table.Size
	d.Unencoded = table.Unencoded
	d.Warnings = slices.Concat(d.Warnings, table.Warnings)
	d.List, err = rows.Merge(&rows.List{}, table, d.DWARF)
	return err
}

// addGoTable adds the Go code. A table that cannot be used costs only its own rows.
func (f *File) addGoTable(d *Described) error {
	table, err := gopcln.Read(f.Program)
	if err != nil {
		d.Warnings = append(slices.Clip(d.Warnings), fmt.Sprintf("the Go code gets no rows, because of its %s: %v", gopcln.Name, err))
		return nil
	}
	d.Sections += " + " + gopcln.Name
	if len(d.Funcs) == 0 {
		d.Sections = gopcln.Name
	}
	d.Go = table
	d.Size += table.Size
	d.List, err = rows.Merge(d.List, table)
	return err
}

func (f *File) takeSurvey() (*gaps.Survey, error) {
	d, err := f.Described()
	if err != nil {
		return nil, err
	}
	// The result is kept for all callers, so no one caller's context may cut it short.
	return gaps.Take(context.Background(), f.Pool, f.Program, d.Funcs)
}

func (f *File) mergeRows() (*Rows, error) {
	d, err := f.Described()
	if err != nil {
		return nil, err
	}
	stubs := plt.New(f.Program)
	list, err := rows.Merge(d.List, stubs)
	if err != nil {
		return nil, err
	}
	r := &Rows{List: list}
	for _, span := range stubs.Unknown {
		r.Unknown = append(r.Unknown, Unknown{span, reason.UnknownStub})
	}
	for _, code := range d.Unencoded {
		r.Unknown = append(r.Unknown, Unknown{program.Span{Start: code.Start, End: code.End}, reason.NoEncoding})
	}
	return r, nil
}

// CodeBytes returns the size of the code without its padding, or with it if the CFI cannot be read.
func (f *File) CodeBytes() uint64 {
	survey, err := f.Survey()
	if err != nil {
		return f.Text.Size()
	}
	return survey.CodeBytes
}

// CallSitesOnly reports whether some rows hold at calls, and not at every instruction.
func (f *File) CallSitesOnly() bool { return f.Kind == program.MachO }

func (f *File) isGo() bool { return f.ELF != nil && f.ELF.HasGoCode() }

// CheckDescribed returns a refusal if the file's tables describe no function. A
// table of nothing but PLT stubs would be of no use.
func (f *File) CheckDescribed() error {
	d, err := f.Described()
	if err != nil || len(d.Funcs) != 0 {
		return err
	}
	hint := ""
	if f.CheckProvable() == nil {
		hint = "; Options.Infer makes rows from the instructions"
	}
	isBytecode := func(s elffile.Section) bool { return strings.HasPrefix(s.Name, ".gnu.lto_") }
	switch {
	case len(d.Warnings) != 0 && f.isGo():
		return reason.Refuse(reason.GoProgram, "%s", d.Warnings[len(d.Warnings)-1])
	case len(d.Warnings) != 0:
		return reason.Refuse(reason.NoCFI, "no CFI: %s", d.Warnings[0])
	case f.Kind == program.MachO:
		return reason.Refuse(reason.NoCFI, "no CFI: neither __unwind_info nor __eh_frame describes a function")
	case f.isGo():
		return reason.Refuse(reason.GoProgram, "Go's table is read only in a linked file, and Go's .debug_frame omits the saved frame pointer")
	case f.Kind == program.Object && slices.ContainsFunc(f.ELF.Sections, isBytecode):
		return program.ErrLTO
	case len(f.ELF.Sections) == 0:
		return reason.Refuse(reason.NoCFI, "no CFI: there are no section headers, and PT_GNU_EH_FRAME leads to no function")
	}
	return reason.Refuse(reason.NoCFI, "no CFI: neither .eh_frame nor .debug_frame describes a function%s", hint)
}
