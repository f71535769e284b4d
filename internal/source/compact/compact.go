// Package compact makes rows from Apple's compact unwind table, __unwind_info.
//
// The table gives each function one 32-bit encoding. That describes the
// function's body, so its one row is exact at call sites, and not in the prologue
// or the epilogue. An encoding may also defer to the function's DWARF CFI, which
// this source leaves to the next one.
package compact

import (
	"errors"
	"fmt"

	"github.com/sframegen/sframegen/internal/budget"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/rows"
	"github.com/sframegen/sframegen/sframe"
)

// SectionName is where the table is.
const SectionName = "__unwind_info"

// CallSitesOnly is what every output says about these rows.
const CallSitesOnly = "rows from compact unwind are exact at call sites, not in prologues and epilogues"

// Table is the compact unwind table of a Mach-O file. It is a rows.Source.
type Table struct {
	Size     uint64
	Warnings []string
	// Unencoded are the functions that have no information here, and no FDE in their place.
	Unencoded program.Ranges

	program *program.Program
	dwarf   []rows.Func
	funcs   []rows.Func
	frames  []sframe.Frame // by a function's Index
}

// Read decodes the table. dwarf holds the functions of __eh_frame.
func Read(p *program.Program, dwarf []rows.Func) (*Table, error) {
	data, _, err := p.MachO.SectionData(SectionName)
	if err != nil || data == nil {
		return &Table{}, err
	}
	entries, err := readEntries(data)
	if err != nil {
		return nil, err
	}
	if err := budget.Functions.Check(uint64(len(entries)), p.FileSize); err != nil {
		return nil, err
	}
	starts, err := p.MachO.FunctionStarts()
	if err != nil {
		return nil, err
	}
	t := &Table{Size: uint64(len(data)), program: p, dwarf: dwarf}
	// Linkers fold neighbours with equal encodings into one entry.
	for i := 0; i+1 < len(entries); i++ {
		start, end := p.Base+uint64(entries[i].offset), p.Base+uint64(entries[i+1].offset)
		for start < end {
			for len(starts) > 0 && starts[0] <= start {
				starts = starts[1:]
			}
			next := end
			if len(starts) > 0 {
				next = min(end, starts[0])
			}
			t.add(start, next, entries[i].encoding)
			start = next
		}
	}
	return t, nil
}

func (t *Table) add(start, end uint64, encoding uint32) {
	section := t.program.Segments.Find(start)
	if section == nil {
		return
	}
	end = min(end, section.End)
	// An encoding's 24-bit offset into __eh_frame is only a hint, so go by address.
	hasFDE := rows.Overlaps(t.dwarf, start, start+1)
	var err error
	switch {
	case encoding&modeMask == 0 || t.isDWARF(encoding):
		if hasFDE {
			return
		}
		if encoding&modeMask != 0 {
			err = errors.New("__eh_frame has no FDE for it")
		}
	default:
		var frame sframe.Frame
		frame, err = t.decode(encoding, start, end)
		if err == nil {
			t.funcs = append(t.funcs, rows.Func{Start: start, End: end, Index: int32(len(t.frames)), Origin: rows.CompactUnwind})
			t.frames = append(t.frames, frame)
			return
		}
	}
	const maxWarnings = 100
	if err != nil && len(t.Warnings) < maxWarnings {
		t.Warnings = append(t.Warnings, fmt.Sprintf("%s: encoding %#08x of the function at %#x: %v", SectionName, encoding, start, err))
	}
	if !rows.Overlaps(t.dwarf, start, end) {
		t.Unencoded = append(t.Unencoded, program.Range{Start: start, End: end})
	}
}

// Funcs implements rows.Source.
func (t *Table) Funcs(*rows.List) ([]rows.Func, error) { return t.funcs, nil }

// NewReader implements rows.Source. Reading needs no state.
func (t *Table) NewReader() rows.Reader { return t }

// Read implements rows.Reader.
func (t *Table) Read(body *rows.Body, f rows.Func) { body.Cover(f.Start, f.End, &t.frames[f.Index]) }
