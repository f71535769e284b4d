package compactunwind

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sort"

	"github.com/sframegen/sframegen/cfi"
	"github.com/sframegen/sframegen/internal/budget"
	"github.com/sframegen/sframegen/internal/reason"
)

// Table is the unwind information of an image.
type Table struct {
	Entries  []Entry // sorted, without overlaps, each within a code section
	Size     uint64  // of __unwind_info and __eh_frame
	Source   string  // the sections that it came from
	Warnings []string
	// MayOverlap is set if the entries are the FDEs of __eh_frame as they are.
	MayOverlap bool
}

// Entry is one function.
type Entry struct {
	Start, End uint64
	FDE        *cfi.FDE // nil if the table has no information on it
}

const maxWarnings = 100

// Read decodes __unwind_info.
func (m *Image) Read() (*Table, error) {
	if m.isObject {
		return nil, reason.Refuse(reason.NoCFI, "a Mach-O object: only linked Mach-O files can be read")
	}
	section := m.section("__unwind_info")
	if section == nil {
		return m.readDWARFAlone()
	}
	data, err := m.read(section.name, section.place)
	if err != nil {
		return nil, err
	}
	entries, err := readEntries(data)
	if err != nil {
		return nil, err
	}
	if err := budget.Functions.Check(uint64(len(entries)), m.slice.Size()); err != nil {
		return nil, err
	}
	starts, err := m.functionStarts()
	if err != nil {
		return nil, err
	}
	t := translator{Image: m, table: &Table{Size: section.size, Source: "__unwind_info + __eh_frame"}}
	if err := t.readDWARF(); err != nil {
		return nil, err
	}
	// Linkers fold neighbours with equal encodings into one entry.
	for i := 0; i+1 < len(entries); i++ {
		start, end := m.Base+uint64(entries[i].offset), m.Base+uint64(entries[i+1].offset)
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
	return t.finish()
}

// readDWARFAlone is for files that were linked with -no_compact_unwind.
func (m *Image) readDWARFAlone() (*Table, error) {
	t := translator{Image: m, table: &Table{Source: "__eh_frame", MayOverlap: true}}
	if err := t.readDWARF(); err != nil {
		return nil, err
	}
	for i := range t.dwarf {
		f := &t.dwarf[i]
		if section := m.sectionAt(f.Start); section != nil && f.Size <= section.Addr+section.Size-f.Start {
			t.table.Entries = append(t.table.Entries, Entry{Start: f.Start, End: f.Start + f.Size, FDE: f})
		}
	}
	return t.table, nil
}

func (m *Image) sectionAt(addr uint64) *Section {
	above := sort.Search(len(m.Code), func(i int) bool { return m.Code[i].Addr > addr })
	if above == 0 || addr-m.Code[above-1].Addr >= m.Code[above-1].Size {
		return nil
	}
	return &m.Code[above-1]
}

func (m *Image) cfiConfig() cfi.Config {
	return cfi.Config{SP: m.Arch.SP, FP: m.Arch.FP, PC: m.Arch.PC, SignsRA: m.Arch.SignsRA}
}

type translator struct {
	*Image
	table      *Table
	dwarf      []cfi.FDE // by address
	frames     []byte    // a .debug_frame section for the compact encodings
	translated []int     // the entry that each of its FDEs belongs to
}

func (t *translator) readDWARF() error {
	section := t.section("__eh_frame")
	if section == nil {
		return nil
	}
	data, err := t.read(section.name, section.place)
	if err != nil {
		return err
	}
	config := t.cfiConfig()
	config.Addr = section.addr
	parsed, err := cfi.Parse(data, config)
	if err != nil {
		return err
	}
	t.table.Size += section.size
	t.dwarf = slices.DeleteFunc(parsed.FDEs, func(f cfi.FDE) bool { return f.Size == 0 })
	slices.SortStableFunc(t.dwarf, func(a, b cfi.FDE) int { return cmp.Compare(a.Start, b.Start) })
	return nil
}

func (t *translator) add(start, end uint64, encoding uint32) {
	section := t.sectionAt(start)
	if section == nil {
		return
	}
	e := Entry{Start: start, End: min(end, section.Addr+section.Size)}
	var err error
	switch last := len(t.table.Entries) - 1; {
	case encoding&modeMask == 0:
	case t.isDWARF(encoding):
		// The encoding's 24-bit offset is only a hint, so go by address.
		if i, found := slices.BinarySearchFunc(t.dwarf, start, func(f cfi.FDE, addr uint64) int { return cmp.Compare(f.Start, addr) }); found {
			e.FDE, e.End = &t.dwarf[i], min(e.End, start+t.dwarf[i].Size)
		} else if previous := t.table.Entries[max(last, 0):]; last >= 0 && previous[0].reachesOver(start) {
			previous[0].End = min(e.End, previous[0].FDE.Start+previous[0].FDE.Size) // a second entry point
			return
		} else {
			err = errors.New("__eh_frame has no FDE for it")
		}
	default:
		var b body
		if b, err = t.decode(encoding, e.Start, e.End); err == nil {
			t.appendFDE(e, b)
		}
	}
	if err != nil && len(t.table.Warnings) < maxWarnings {
		t.table.Warnings = append(t.table.Warnings, fmt.Sprintf("__unwind_info: encoding %#08x of the function at %#x: %v", encoding, start, err))
	}
	t.table.Entries = append(t.table.Entries, e)
}

func (e *Entry) reachesOver(addr uint64) bool {
	return e.FDE != nil && e.End == addr && addr < e.FDE.Start+e.FDE.Size
}

func (t *translator) appendRecord(id uint32, content []byte) {
	t.frames = binary.LittleEndian.AppendUint32(t.frames, uint32(4+len(content)))
	t.frames = append(binary.LittleEndian.AppendUint32(t.frames, id), content...)
}

func (t *translator) appendFDE(e Entry, b body) {
	const cieID, version, minusEight, defCFA, offset = 0xffffffff, 1, 0x78, 0x0c, 0x80
	if t.frames == nil {
		t.appendRecord(cieID, []byte{version, 0, 1, minusEight, byte(t.Arch.RA)})
	}
	fde := binary.LittleEndian.AppendUint64(make([]byte, 0, 32), e.Start)
	fde = binary.LittleEndian.AppendUint64(fde, e.End-e.Start)
	fde = binary.AppendUvarint(append(fde, defCFA, byte(b.cfaReg)), b.cfaOffset)
	if b.raSlot != 0 {
		fde = append(fde, offset|byte(t.Arch.RA), byte(b.raSlot))
	}
	if b.fpSlot != 0 {
		fde = append(fde, offset|byte(t.Arch.FP), byte(b.fpSlot))
	}
	t.appendRecord(0, fde)
	t.translated = append(t.translated, len(t.table.Entries))
}

func (t *translator) finish() (*Table, error) {
	config := t.cfiConfig()
	config.DebugFrame = true
	parsed, err := cfi.Parse(t.frames, config)
	if err != nil {
		return nil, err
	}
	if len(parsed.FDEs) != len(t.translated) {
		return nil, errors.New("__unwind_info: function addresses wrap around")
	}
	for i, entry := range t.translated {
		t.table.Entries[entry].FDE = &parsed.FDEs[i]
	}
	return t.table, nil
}
