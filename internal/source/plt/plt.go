// Package plt makes rows for the stubs that linkers write into a PLT without CFI.
// It knows them by their instructions, which package arch lists for each machine
// and linker. A run of equal stubs becomes one function whose rows repeat.
package plt

import (
	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/format/elffile"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/rows"
	"github.com/sframegen/sframegen/internal/sys/splice"
	"github.com/sframegen/sframegen/sframe"
)

// Stubs is a rows.Source.
type Stubs struct {
	// Unknown are the parts of a PLT whose instructions are not ones that we know.
	// Funcs fills it in.
	Unknown []program.Span

	program *program.Program
	runs    []run
}

// run is stubs of one kind and size, one behind the other.
type run struct {
	program.Span
	kind *arch.Stub
	each uint64 // bytes in a stub
}

// New returns the source for one file.
func New(p *program.Program) *Stubs { return &Stubs{program: p} }

// Funcs implements rows.Source.
func (s *Stubs) Funcs(known *rows.List) ([]rows.Func, error) {
	p := s.program
	if p.Kind != program.Linked {
		return nil, nil
	}
	for _, text := range p.Text {
		if !text.IsPLT() && len(p.ELF.Sections) != 0 || !p.Segments.Holds(text.Start, text.End) {
			continue
		}
		for start, end := range known.Gaps(text.Start, text.End) {
			var err error
			if text.IsPLT() {
				err = s.readSection(start, end, start == text.Start)
			} else {
				err = s.search(start, end, text)
			}
			if err != nil {
				return nil, err
			}
		}
	}
	funcs := make([]rows.Func, len(s.runs))
	for i, r := range s.runs {
		funcs[i] = rows.Func{Start: r.Start, End: r.End, Index: int32(i), Origin: rows.PLT}
	}
	return funcs, nil
}

// readSection stops at the first stub that it does not know: what follows might
// be the tail of that stub, with something on the stack.
func (s *Stubs) readSection(start, end uint64, first bool) error {
	code := make([]byte, min(end-start, elffile.MaxUnwindSize))
	if err := s.program.ReadCode(code, start); err != nil {
		return err
	}
	known := s.program.Arch.Padding(code)
	known += s.match(code[known:], start+uint64(known), first)
	if at := start + uint64(known); at < end {
		s.Unknown = append(s.Unknown, program.Span{Start: at, End: end})
	}
	return nil
}

// search finds a PLT in a file without section headers, by a head with an entry behind it.
func (s *Stubs) search(start, end uint64, text program.Range) error {
	const pltAlign, lookAhead = 4, 128
	window := splice.Window{R: s.program.ELF.R}
	offset := func(addr uint64) uint64 { return text.Off + addr - text.Start }
	for at := elffile.AlignUp(start, pltAlign); at+lookAhead/4 <= end; at += pltAlign {
		code, err := window.At(offset(at), min(end-at, lookAhead), offset(end))
		if err != nil {
			return err
		}
		if head, size := s.program.Arch.MatchStub(code, true); head != nil && head.Head {
			if entry, _ := s.program.Arch.MatchStub(code[size:], false); entry != nil {
				code = make([]byte, min(end-at, elffile.MaxUnwindSize))
				err = s.program.ReadCode(code, at)
				s.match(code, at, true)
				return err
			}
		}
	}
	return nil
}

// match adds the stubs at the start of code and returns their size.
func (s *Stubs) match(code []byte, addr uint64, first bool) (known int) {
	for known < len(code) {
		kind, size := s.program.Arch.MatchStub(code[known:], first && known == 0)
		if kind == nil {
			break
		}
		stub := run{program.Span{Start: addr + uint64(known), End: addr + uint64(known+size)}, kind, uint64(size)}
		if n := len(s.runs) - 1; n >= 0 && s.runs[n].End == stub.Start && s.runs[n].kind == kind && s.runs[n].each == stub.each {
			s.runs[n].End = stub.End
		} else {
			s.runs = append(s.runs, stub)
		}
		known += size
	}
	return known
}

// NewReader implements rows.Source. Reading needs no state.
func (s *Stubs) NewReader() rows.Reader { return s }

// Read implements rows.Reader. Readers disagree on where blocks count from, so a
// block must divide the run's address wherever the file is loaded. Stubs with one
// row can take any such block; others only their own size.
func (s *Stubs) Read(body *rows.Body, f rows.Func) {
	r := &s.runs[f.Index]
	both := r.Start | r.each
	block := both & -both // the largest power of two that divides both
	span, repeat := r.End-r.Start, uint64(0)
	if len(r.kind.Rows) == 1 || block == r.each {
		span = r.each
		if !r.kind.Head {
			repeat = block
		}
	}
	var list []sframe.Row
	for base := uint64(0); base < span; base += r.each {
		for _, row := range r.kind.Rows {
			list = append(list, sframe.Row{Offset: uint32(base) + row.Offset, Frame: frameOf(s.program.Arch, row)})
		}
	}
	body.CoverRepeating(r.Start, r.End, uint8(repeat), list)
}

func frameOf(a *arch.Arch, row arch.StubRow) sframe.Frame {
	frame := sframe.Frame{CFA: sframe.Rule{Base: sframe.Register, Reg: a.SP, Offset: row.CFA}}
	if slot := row.RA + int32(a.FixedRA); slot != 0 {
		frame.RA = sframe.Rule{Base: sframe.CFA, Deref: true, Offset: slot}
	}
	return frame
}
