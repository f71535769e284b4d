package source

import (
	"github.com/sframegen/sframegen/internal/budget"
	"github.com/sframegen/sframegen/internal/flow"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/rows"
	"github.com/sframegen/sframegen/internal/source/inferred"
	"github.com/sframegen/sframegen/sframe"
)

// Audit is where the instructions prove the CFI wrong.
type Audit struct {
	Mistakes    []flow.Mistake
	Corrections *inferred.Source
}

// CheckProvable returns a refusal unless rows can be proved from the file's instructions.
func (f *File) CheckProvable() error {
	switch {
	case f.Kind != program.Linked:
		return reason.Refuse(reason.Unsupported, "instructions are followed only in linked ELF files, where every call has its target")
	case !flow.CanRead(f.Program):
		return reason.Refuse(reason.Unsupported, "%s instructions cannot be followed, only those of x86-64 and AArch64", f.Arch.Name)
	}
	return nil
}

func (f *File) infer() (*inferred.Source, error) {
	plain, err := f.Rows()
	if err != nil {
		return nil, err
	}
	survey, err := f.Survey()
	if err != nil {
		return nil, err
	}
	stretches, err := flow.Infer(f.Program, flow.WithoutStubs(f.Program, survey.Bare), plain.NewFinder().Find)
	if err != nil {
		return nil, err
	}
	return inferred.New(stretches, rows.Inferred), budget.TableRows.Check(uint64(len(stretches)), f.FileSize)
}

func (f *File) audit() (*Audit, error) {
	d, err := f.Described()
	if err != nil {
		return nil, err
	}
	// Go's code has conventions of its own, and no CFI.
	cfi, err := rows.Merge(&rows.List{}, d.DWARF)
	if err != nil {
		return nil, err
	}
	starts := make([]uint64, len(cfi.Funcs))
	for i := range cfi.Funcs {
		starts[i] = cfi.Funcs[i].Start
	}
	a := &Audit{}
	if len(starts) != 0 {
		a.Mistakes, err = flow.Audit(f.Program, f.Text, starts, cfi.NewFinder().Find)
	}
	var corrections []flow.Stretch
	for _, m := range a.Mistakes {
		// Where FP is lost for good, the CFI's row still leads to the caller, which has saved it.
		if m.Part != flow.FramePointer || m.Reason == "" {
			corrections = append(corrections, m.Stretch)
		}
	}
	a.Corrections = inferred.New(corrections, rows.Corrected)
	return a, err
}

func (f *File) mergeProvedRows() (*Rows, error) {
	plain, err := f.Rows()
	if err != nil {
		return nil, err
	}
	audit, err := f.Audit()
	if err != nil {
		return nil, err
	}
	gaps, err := f.Inferred()
	if err != nil {
		return nil, err
	}
	list, err := plain.Below(audit.Corrections)
	if err != nil {
		return nil, err
	}
	list, err = rows.Merge(list, gaps)
	return &Rows{List: list, Unknown: plain.Unknown}, err
}

// Provenance tells which rows of a table were proved from instructions. A table does
// not record that, so they are those that only the instructions bear out.
type Provenance struct {
	file   *File
	finder *rows.Finder // nil if no row can have been proved
}

// NewProvenance returns a Provenance for one goroutine.
func (f *File) NewProvenance() *Provenance {
	plain, err := f.Rows()
	if err != nil || f.CheckProvable() != nil {
		return &Provenance{}
	}
	return &Provenance{f, plain.NewFinder()}
}

// IsInferred reports whether the row at pc is one of them.
func (p *Provenance) IsInferred(pc uint64, frame *sframe.Frame) bool {
	if p.finder == nil {
		return false
	}
	var proved *inferred.Source
	described, _ := p.finder.Find(pc)
	survey, err := p.file.Survey()
	switch {
	case err != nil || described != nil && *described == *frame:
	case described != nil:
		if audit, err := p.file.Audit(); err == nil {
			proved = audit.Corrections
		}
	case survey.Bare.Find(pc) != nil:
		proved, _ = p.file.Inferred() // a file that cannot be analysed has no such rows
	}
	if proved == nil {
		return false
	}
	s, _ := proved.At(pc)
	return s != nil && s.Frame == *frame
}

// Inferable returns the code without any table for which the instructions prove a row.
func (f *File) Inferable() (code program.Ranges) {
	if f.CheckProvable() != nil {
		return nil
	}
	gaps, err := f.Inferred()
	if err != nil {
		return nil
	}
	for s := gaps.Next(0); s != nil; s = gaps.Next(s.End) {
		if s.Reason == "" {
			code = append(code, program.Range{Start: s.Start, End: s.End})
		}
	}
	return code
}
