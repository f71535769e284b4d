// Package emit encodes SFrame tables of versions 1, 2 and 3.
//
// A [Builder] takes functions in address order and refuses whatever its version
// cannot say exactly. It picks the narrowest widths, and its output meets the
// rules of the Linux unwinder. The size does not depend on the table's address,
// so a caller can place the table before it is encoded.
package emit

import (
	"errors"
	"fmt"
	"slices"

	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/format/wire"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/sys/large"
	"github.com/sframegen/sframegen/sframe"
)

// Builder collects one table. It belongs to one goroutine; fill several and
// Merge them to work in parallel.
type Builder struct {
	arch   *arch.Arch
	layout *wire.Layout
	parts  []*part // merged builders stay apart, so that nothing is copied
	end    uint64
	bridge bool
}

type part struct {
	entries  []entry
	lists    []byte               // each entry's attribute and rows, encoded
	flexible map[int][]sframe.Row // by entry: Compact may encode these again
}

type entry struct {
	start    uint64
	wire.FDE        // RowsOff counts from the start of part.lists
	listLen  uint32 // of the attribute and the rows
	bridged  bool   // it may be joined to the entry before it
	signal   bool   // even if the version cannot say so
}

func (e *entry) end() uint64 { return e.start + uint64(e.Size) }

// NewBuilder returns an empty table. It fails if the version lacks the machine.
func NewBuilder(abi sframe.ABI, version sframe.Version) (*Builder, error) {
	b := &Builder{arch: arch.ForABI(uint8(abi)), layout: wire.ForVersion(uint8(version))}
	switch {
	case b.layout == nil:
		return nil, fmt.Errorf("unknown SFrame version %d", version)
	case b.arch == nil:
		return nil, fmt.Errorf("unknown SFrame ABI %d", abi)
	case b.layout.Version < b.arch.Since:
		return nil, reason.Refuse(reason.Format, "SFrame %s does not know %s; use %s or later", version, abi, sframe.Version(b.arch.Since))
	}
	return b, nil
}

// Add appends a function, which must not start before the last one ends. Its
// rows start at 0 and ascend, and none has an Obstacle. The function is made
// flexible if a row needs it, and split if it has too many rows. A version
// without a signal flag drops that.
func (b *Builder) Add(f sframe.Func, rows []sframe.Row) error {
	if err := b.checkBounds(&f, rows); err != nil {
		return fmt.Errorf("function at %#x: %w", f.Start, err)
	}
	if f.Repeat == 0 && uint64(len(rows)) <= uint64(b.layout.MaxRows) && b.encode(&f, rows) {
		return nil
	}
	if err := b.checkRows(&f, rows); err != nil {
		return fmt.Errorf("function at %#x: %w", f.Start, err)
	}
	if implied := b.layout.ImpliedRepeat; f.Repeat != 0 && implied != 0 && f.Repeat != implied {
		f, rows = unroll(f, rows)
	}
	for uint64(len(rows)) > uint64(b.layout.MaxRows) {
		n := int(b.layout.MaxRows)
		b.encodeSlice(f, rows, 0, n)
		f, rows = slice(f, rows, n, len(rows))
		b.Bridge()
	}
	b.encode(&f, rows)
	return nil
}

func (b *Builder) checkBounds(f *sframe.Func, rows []sframe.Row) error {
	limit := f.Size
	if f.Repeat != 0 {
		limit = min(limit, uint32(f.Repeat))
	}
	switch {
	case f.Start < b.end || f.Start+uint64(f.Size) < f.Start:
		return errors.New("it overlaps the function before it")
	case len(rows) == 0 || rows[0].Offset != 0:
		return errors.New("it has no row at offset 0")
	case rows[len(rows)-1].Offset >= limit:
		return errors.New("a row lies past its end")
	case f.Flexible && !b.layout.Flexible:
		return errors.New("this version has no flexible functions")
	}
	return nil
}

// checkRows also sets f.Flexible if a row needs it.
func (b *Builder) checkRows(f *sframe.Func, rows []sframe.Row) error {
	for i := range rows {
		if i > 0 && rows[i].Offset <= rows[i-1].Offset {
			return errors.New("its rows do not ascend")
		}
		if b.defaultObstacle(&rows[i].Frame) == "" {
			continue
		}
		if obstacle := b.Obstacle(&rows[i].Frame); obstacle != "" {
			return fmt.Errorf("the row at +%d cannot be expressed: %s", rows[i].Offset, obstacle)
		}
		f.Flexible = true
	}
	return nil
}

// slice returns rows[from:to] of f as a function of its own.
func slice(f sframe.Func, rows []sframe.Row, from, to int) (sframe.Func, []sframe.Row) {
	base := rows[from].Offset
	if to < len(rows) {
		f.Size = rows[to].Offset
	}
	f.Start, f.Size = f.Start+uint64(base), f.Size-base
	rows = slices.Clone(rows[from:to])
	for i := range rows {
		rows[i].Offset -= base
	}
	return f, rows
}

func (b *Builder) encodeSlice(f sframe.Func, rows []sframe.Row, from, to int) {
	f, rows = slice(f, rows, from, to)
	b.encode(&f, rows)
}

// unroll writes a repeating function's rows out for every block.
func unroll(f sframe.Func, block []sframe.Row) (sframe.Func, []sframe.Row) {
	var rows []sframe.Row
	for base := uint64(0); base < uint64(f.Size); base += uint64(f.Repeat) {
		for _, row := range block {
			at := base + uint64(row.Offset)
			if at < uint64(f.Size) && (len(rows) == 0 || rows[len(rows)-1].Frame != row.Frame) {
				rows = append(rows, sframe.Row{Offset: uint32(at), Frame: row.Frame})
			}
		}
	}
	f.Repeat = 0
	return f, rows
}

// Grow makes room for this many more functions of ordinary size.
func (b *Builder) Grow(funcs int) {
	const ordinaryList = 56
	b.parts = append(b.parts, &part{entries: large.Make[entry](funcs), lists: large.Make[byte](funcs * ordinaryList)})
}

// encode adds nothing and reports false if the rows do not ascend, or do not fit f's kind.
func (b *Builder) encode(f *sframe.Func, rows []sframe.Row) bool {
	if len(b.parts) == 0 {
		b.Grow(1)
	}
	p := b.parts[len(b.parts)-1]
	code := widthCode(rows[len(rows)-1].Offset)
	// The entry is filled in place: copying one that was just written stalls the processor.
	index := len(p.entries)
	p.entries = append(p.entries, entry{})
	e := &p.entries[index]
	e.start = f.Start
	e.signal = f.Signal
	e.bridged = b.bridge
	e.Size = f.Size
	e.RowsOff = uint32(len(p.lists))
	e.NumRows = uint32(len(rows))
	e.Info = code
	e.Repeat = f.Repeat
	if f.Repeat != 0 {
		e.Info |= wire.FuncPCMask
	}
	if f.KeyB && b.arch.SignsRA {
		e.Info |= wire.FuncKeyB
	}
	if f.Signal && b.layout.Signal {
		e.Info |= wire.FuncSignal
	}
	if f.Flexible {
		e.Info2 = wire.FuncFlexible
	}
	list, ok := b.appendRows(b.layout.AppendAttr(p.lists, b.arch.Order, &e.FDE), rows, 1<<code, f.Flexible)
	if !ok {
		p.entries = p.entries[:index]
		return false
	}
	if f.Flexible {
		if p.flexible == nil {
			p.flexible = map[int][]sframe.Row{}
		}
		p.flexible[index] = slices.Clone(rows)
	}
	e.listLen = uint32(len(list) - len(p.lists))
	p.lists = list
	b.end = e.end()
	b.bridge = false
	return true
}

// Merge moves the functions of other, which must all lie behind b's, into b.
func (b *Builder) Merge(other *Builder) error {
	if other.arch != b.arch || other.layout != b.layout {
		return errors.New("the tables differ in machine or version")
	}
	for _, p := range other.parts {
		if len(p.entries) == 0 {
			continue
		}
		if p.entries[0].start < b.end {
			return fmt.Errorf("function at %#x: it overlaps the function before it", p.entries[0].start)
		}
		b.parts = append(b.parts, p)
		b.end = p.entries[len(p.entries)-1].end()
	}
	other.parts = nil
	return nil
}

// NumFuncs returns the number of FDEs.
func (b *Builder) NumFuncs() int {
	n := 0
	for _, p := range b.parts {
		n += len(p.entries)
	}
	return n
}
