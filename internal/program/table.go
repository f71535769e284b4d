package program

import (
	"bytes"
	"fmt"

	"github.com/sframegen/sframegen/internal/budget"
	"github.com/sframegen/sframegen/internal/format/elffile"
	"github.com/sframegen/sframegen/internal/format/wire"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/sframe"
)

// Table is the content of an SFrame section.
type Table struct {
	Addr     uint64
	Size     int
	Parts    []Part // several where a linker has concatenated its inputs
	Trailing bool   // bytes that are neither a table nor zero follow the last part
}

// Part is one SFrame header with what it describes.
type Part struct {
	*sframe.Section
	Header wire.Header // as stored
	Data   []byte
	Addr   uint64
}

// Lookup asks each part in turn.
func (t *Table) Lookup(pc uint64) (sframe.Func, sframe.Row, bool) {
	for _, part := range t.Parts {
		if f, row, ok := part.Lookup(pc); ok {
			return f, row, true
		}
	}
	return sframe.Func{}, sframe.Row{}, false
}

// LoadedAt returns the parts as they are in a process that has moved the file by bias.
func (t *Table) LoadedAt(bias uint64) (sections []*sframe.Section, err error) {
	sections = make([]*sframe.Section, len(t.Parts))
	for i, part := range t.Parts {
		sections[i], err = sframe.Parse(part.Data, part.Addr+bias)
		if err != nil {
			return nil, err
		}
	}
	return sections, nil
}

// EmptyTable returns a table of size 0 that covers none of p.
func (p *Program) EmptyTable(version sframe.Version) *Table {
	h := wire.Header{Version: uint8(version), Flags: wire.FlagSorted, ABI: p.Arch.ABI, FixedRA: p.Arch.FixedRA, Order: p.Arch.Order}
	data := h.Append(nil)
	section, _ := sframe.Parse(data, 0) // a bare header always parses
	return &Table{Parts: []Part{{Section: section, Header: h, Data: data}}}
}

// ParseTable reads a bare section that is loaded at addr.
func ParseTable(data []byte, addr uint64) (*Table, error) {
	return parseTable(data, addr, false, budget.BareTableRows.For(int64(len(data))))
}

// ParseTable reads a bare section that describes p's code, and is loaded at addr.
func (p *Program) ParseTable(data []byte, addr uint64) (*Table, error) {
	return parseTable(data, addr, false, budget.TableRows.For(p.FileSize))
}

// If no linker has understood the table (unmerged), its start fields are as the
// relocations left them: relative to themselves, whatever the flags say.
func parseTable(data []byte, addr uint64, unmerged bool, maxRows uint64) (*Table, error) {
	maxRows = min(maxRows, wire.MaxTableRows)
	t := &Table{Addr: addr, Size: len(data)}
	rows := uint64(0)
	for at := 0; ; {
		header, err := wire.ReadHeader(data[at:])
		if err == nil && unmerged && header.Flags&wire.FlagSorted == 0 {
			data[at+wire.FlagsOffset] |= wire.FlagPCRelative
		}
		section, err := sframe.Parse(data[at:], addr+uint64(at))
		if err != nil {
			t.Trailing = true
			if at == 0 {
				return nil, err
			}
			return t, nil
		}
		// Readers decode every row, so the claim of the FDEs is what counts.
		rows += claimedRows(&header, data[at:])
		if rows > maxRows {
			return nil, fmt.Errorf("the FDEs claim more than %d rows, the limit for a file of this size", maxRows)
		}
		t.Parts = append(t.Parts, Part{Section: section, Header: header, Data: data[at:][:section.Size()], Addr: addr + uint64(at)})
		rest := bytes.TrimLeft(data[at+section.Size():], "\x00")
		at = len(data) - len(rest)
		if len(rest) == 0 {
			return t, nil
		}
	}
}

// FDE returns the stored fields of FDE i, and false if they point outside the table.
func (p *Part) FDE(i int) (wire.FDE, bool) { return readFDE(&p.Header, p.Data, i) }

func readFDE(h *wire.Header, data []byte, i int) (f wire.FDE, ok bool) {
	layout := wire.ForVersion(h.Version)
	ok = layout.ReadFDE(&f, h.Order, data[h.FDEsAt()+uint64(i*layout.FDESize):], data[h.RowsAt():][:h.RowsLen])
	return f, ok
}

func claimedRows(h *wire.Header, data []byte) (n uint64) {
	for i := range int(h.NumFDEs) {
		fde, _ := readFDE(h, data, i)
		n += uint64(min(fde.NumRows, h.RowsLen))
	}
	return n
}

// HasTable reports whether the file has an SFrame table, sound or not.
func (p *Program) HasTable() bool { return p.ELF != nil && p.ELF.HasTable() }

// Table reads the file's own SFrame table: its section, or else its segment.
func (p *Program) Table() (*Table, error) {
	if !p.HasTable() {
		return nil, reason.Refuse(reason.NoTable, "no SFrame table")
	}
	segment := p.ELF.Prog(wire.SegmentType)
	data, addr, err := p.tableData(segment)
	if err != nil {
		return nil, err
	}
	t, err := parseTable(data, addr, segment == nil, budget.TableRows.For(p.FileSize))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", wire.SectionName, err)
	}
	return t, nil
}

func (p *Program) tableData(segment *elffile.Prog) (data []byte, addr uint64, err error) {
	if section := p.ELF.TableSection(); section != nil {
		return p.UnwindData(p.ELF, section)
	}
	if err := elffile.CheckUnwindSize("PT_GNU_SFRAME", segment.Filesz); err != nil {
		return nil, 0, err
	}
	data, err = p.ELF.Read(segment.Off, segment.Filesz)
	return data, segment.Vaddr, err
}
