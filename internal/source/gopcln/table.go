// Package gopcln makes rows from the table that Go's runtime walks its own stacks
// with. That gives the size of the frame at every instruction. Where the return
// address and the frame pointer lie follows from Go's conventions, and in
// prologues, epilogues and assembly from the instructions.
package gopcln

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/sframegen/sframegen/internal/budget"
	"github.com/sframegen/sframegen/internal/format/elffile"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/rows"
)

// Name is what the table is called in messages.
const Name = ".gopclntab"

// flagsAt is where a function's record has its flags, by the table's magic number.
var flagsAt = map[uint32]uint64{
	0xfffffff0: 37, // Go 1.18 and 1.19
	0xfffffff1: 41, // Go 1.20 to 1.26
}

// Offsets in the table's header and in a function's record.
const (
	quantumAt, countAt, namesAt, valuesAt, functionsAt, headerSize = 6, 8, 32, 56, 64, 72
	nameAt, frameSizesAt                                           = 4, 16
)

// The flags of a function.
const (
	isTopFrame = 1
	isAssembly = 4
)

// Table is a program's Go table. It is a rows.Source.
type Table struct {
	Size uint64 // in the file

	program   *program.Program
	quantum   uint64 // of instruction sizes
	names     []byte
	values    []byte
	functions []function
	funcs     []rows.Func
}

type function struct {
	start, end       uint64
	name, frameSizes uint32 // offsets in names and values
	flags            byte
}

// Read finds and checks the table. The error says why there are no Go rows.
func Read(p *program.Program) (*Table, error) {
	m, err := findModule(p)
	if err != nil {
		return nil, err
	}
	if m.tableEnd < m.header+headerSize || m.tableEnd-m.header > elffile.MaxUnwindSize {
		return nil, errors.New("its size is impossible")
	}
	data, err := p.ELF.ReadMapped(m.header, m.tableEnd-m.header)
	if err != nil {
		return nil, err
	}
	t := &Table{Size: uint64(len(data)), program: p, quantum: uint64(data[quantumAt])}
	order := p.Arch.Order
	part := func(at int) []byte { return data[min(order.U64(data[at:]), t.Size):] }
	t.names = part(namesAt)
	t.values = part(valuesAt)
	return t, t.readFunctions(m, part(functionsAt), order.U64(data[countAt:]), flagsAt[order.U32(data)])
}

// readFunctions reads the index, which has a start and the place of a record for each function, and a last start.
func (t *Table) readFunctions(m *module, index []byte, count, flagsAt uint64) error {
	const entrySize = 8
	p := t.program
	order := t.program.Arch.Order
	if count >= uint64(len(index))/entrySize || t.quantum != uint64(p.Arch.CodeAlign) {
		return errors.New("its header is damaged")
	}
	startOf := func(i uint64) uint64 { return m.text + uint64(order.U32(index[i*entrySize:])) }
	if startOf(count) != m.maxPC {
		return errors.New("its code is split into several sections")
	}
	work := uint64(0)
	var sizes []frameSize
	for i := range count {
		at := uint64(order.U32(index[i*entrySize+4:]))
		if at+flagsAt >= uint64(len(index)) || startOf(i) > startOf(i+1) {
			return fmt.Errorf("the entry of function %d is damaged", i)
		}
		record := index[at:]
		f := function{start: startOf(i), end: startOf(i + 1), name: order.U32(record[nameAt:]), frameSizes: order.U32(record[frameSizesAt:]), flags: record[flagsAt]}
		sizes = t.appendFrameSizes(sizes[:0], &f)
		work += uint64(len(sizes))
		if err := budget.TableRows.Check(work, p.FileSize); err != nil {
			return err
		}
		// C functions that Go's linker has listed have no sizes.
		if len(sizes) == 0 || !p.Segments.Holds(f.start, sizes[len(sizes)-1].end) {
			continue
		}
		f.end = sizes[len(sizes)-1].end
		t.funcs = append(t.funcs, rows.Func{Start: f.start, End: f.end, Index: int32(len(t.functions)), Origin: rows.Go})
		t.functions = append(t.functions, f)
	}
	return nil
}

// Funcs implements rows.Source.
func (t *Table) Funcs(*rows.List) ([]rows.Func, error) { return t.funcs, nil }

// nameOf returns the start of a function's name, which is enough for those of the runtime.
func (t *Table) nameOf(f *function) string {
	const longest = 40
	return t.nameUpTo(f, longest)
}

func (t *Table) nameUpTo(f *function, longest int) string {
	rest := t.names[min(uint64(f.name), uint64(len(t.names))):]
	name, _, _ := bytes.Cut(rest[:min(longest, len(rest))], []byte{0})
	return string(name)
}

// NameAt returns the name of the function that holds addr and the offset into it, or "".
func (t *Table) NameAt(addr uint64) (name string, offset uint64) {
	const longest = 4096
	holder := rows.Find(t.funcs, addr)
	if holder == nil {
		return "", 0
	}
	f := &t.functions[holder.Index]
	return t.nameUpTo(f, longest), addr - f.start
}

// frameSize says that in [start, end) SP is this far below where it was on entry.
type frameSize struct {
	start, end uint64
	size       int32
}

// appendFrameSizes decodes a function's pairs of a change in size and a length. It stops at damage.
func (t *Table) appendFrameSizes(sizes []frameSize, f *function) []frameSize {
	const largest = 1 << 30
	if f.frameSizes == 0 || uint64(f.frameSizes) >= uint64(len(t.values)) {
		return sizes
	}
	data := t.values[f.frameSizes:]
	size := int64(-1)
	for pc := f.start; pc < f.end; {
		change, n := binary.Varint(data)
		if n <= 0 || change == 0 {
			break
		}
		length, m := binary.Uvarint(data[n:])
		size += change
		if m <= 0 || length == 0 || length > (f.end-pc)/t.quantum || size < 0 || size > largest {
			break
		}
		data = data[n+m:]
		sizes = append(sizes, frameSize{pc, pc + length*t.quantum, int32(size)})
		pc += length * t.quantum
	}
	return sizes
}
