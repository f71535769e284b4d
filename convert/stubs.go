package convert

import (
	"strings"

	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/elffile"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/splice"
	"github.com/sframegen/sframegen/sframe"
)

// stubRun is one FDE for PLT stubs of one kind and size.
type stubRun struct {
	sframe.Func
	rows []sframe.Row
	kind *arch.Stub
	each int // bytes in a stub
}

type stubFinder struct {
	*program.Program
	runs  []stubRun
	skips []Skip
}

// findStubs recognises the PLT stubs that have no CFI, in address order.
func findStubs(p *program.Program, source *program.CFI) ([]stubRun, []Skip, error) {
	if p.Kind != program.Linked {
		return nil, nil, nil
	}
	f := stubFinder{Program: p}
	for _, text := range p.Text {
		isPLT := text.Name == ".plt" || text.Name == ".iplt" || strings.HasPrefix(text.Name, ".plt.")
		if !isPLT && len(p.ELF.Sections) != 0 || !p.Segments.Holds(text.Start, text.End) {
			continue
		}
		for start, end := range source.Gaps(text.Start, text.End) {
			var err error
			if isPLT {
				err = f.readSection(start, end, start == text.Start)
			} else {
				err = f.search(start, end, text)
			}
			if err != nil {
				return nil, nil, err
			}
		}
	}
	for i := range f.runs {
		f.runs[i].finish(p.Arch)
	}
	return f.runs, f.skips, nil
}

// readSection stops at the first stub that it does not know: what follows might
// be the tail of that stub, with something on the stack.
func (f *stubFinder) readSection(start, end uint64, first bool) error {
	code := make([]byte, min(end-start, elffile.MaxUnwindSize))
	if err := f.ReadCode(code, start); err != nil {
		return err
	}
	known := f.Arch.Padding(code)
	known += f.match(code[known:], start+uint64(known), first)
	if at := start + uint64(known); at < end {
		f.skips = append(f.skips, Skip{Start: at, End: end, FuncStart: at, Reason: reason.UnknownStub})
	}
	return nil
}

// search finds a PLT in a file without section headers, by a head with an entry behind it.
func (f *stubFinder) search(start, end uint64, text program.Range) error {
	const pltAlign, lookAhead = 4, 128
	window := splice.Window{R: f.ELF.R}
	offset := func(addr uint64) uint64 { return text.Off + addr - text.Start }
	for at := elffile.AlignUp(start, pltAlign); at+lookAhead/4 <= end; at += pltAlign {
		code, err := window.At(offset(at), min(end-at, lookAhead), offset(end))
		if err != nil {
			return err
		}
		if head, size := f.Arch.MatchStub(code, true); head != nil && head.Head {
			if entry, _ := f.Arch.MatchStub(code[size:], false); entry != nil {
				code = make([]byte, min(end-at, elffile.MaxUnwindSize))
				err = f.ReadCode(code, at)
				f.match(code, at, true)
				return err
			}
		}
	}
	return nil
}

// match adds the stubs at the start of code and returns their size.
func (f *stubFinder) match(code []byte, addr uint64, first bool) (known int) {
	for known < len(code) {
		kind, size := f.Arch.MatchStub(code[known:], first && known == 0)
		if kind == nil {
			break
		}
		start := addr + uint64(known)
		if n := len(f.runs) - 1; n >= 0 && f.runs[n].End() == start && f.runs[n].kind == kind && f.runs[n].each == size {
			f.runs[n].Size += uint32(size)
		} else {
			f.runs = append(f.runs, stubRun{Func: sframe.Func{Start: start, Size: uint32(size)}, kind: kind, each: size})
		}
		known += size
	}
	return known
}

// finish gives the run its rows. Readers disagree on where blocks count from, so
// a block must divide the run's address wherever the file is loaded. Stubs with
// one row can take any such block; others only their own size.
func (r *stubRun) finish(a *arch.Arch) {
	both, span := r.Start|uint64(r.each), r.Size
	block := both & -both
	if len(r.kind.Rows) == 1 || block == uint64(r.each) {
		if span = uint32(r.each); !r.kind.Head {
			r.Repeat = uint8(block)
		}
	}
	for base := uint32(0); base < span; base += uint32(r.each) {
		for _, row := range r.kind.Rows {
			frame := sframe.Frame{CFA: sframe.Rule{Base: sframe.Register, Reg: a.SP, Offset: row.CFA}}
			if slot := row.RA + int32(a.FixedRA); slot != 0 {
				frame.RA = sframe.Rule{Base: sframe.CFA, Deref: true, Offset: slot}
			}
			r.rows = append(r.rows, sframe.Row{Offset: base + row.Offset, Frame: frame})
		}
	}
}
