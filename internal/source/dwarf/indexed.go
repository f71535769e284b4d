package dwarf

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"slices"

	"github.com/sframegen/sframegen/internal/budget"
	"github.com/sframegen/sframegen/internal/format/elffile"
	"github.com/sframegen/sframegen/internal/format/wire"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/sys/splice"
)

// At run time, CFI is found through PT_GNU_EH_FRAME, an index with the address of
// every FDE. So it need not be in a section named .eh_frame: a linker script may
// rename that or fold it into .rodata, and section headers may be gone. Then
// nothing gives its size, and other data may lie right around it. We take the
// records that the index names, and those that follow on from them.

// frameIndex is the content of PT_GNU_EH_FRAME.
type frameIndex struct {
	start   uint64 // of the output section with the CFI
	count   uint64 // of its entries; 0 if the linker wrote none
	entries uint64 // their address
	format  byte   // their pointer encoding
	base    uint64
}

// addIndexedFrames adds the functions that the index leads to and no .eh_frame section holds.
func (c *CFI) addIndexedFrames() error {
	p := c.program
	segment := p.ELF.Prog(elf.PT_GNU_EH_FRAME)
	if segment == nil || segment.Filesz == 0 || p.Kind != program.Linked {
		return nil
	}
	var named program.Ranges
	for _, s := range c.Raw {
		named = append(named, program.Range{Start: s.Addr, End: s.Addr + uint64(len(s.Data))})
	}
	named = named.Disjoint()
	index, err := readFrameIndex(p, segment)
	if err == nil && named.Find(index.start) != nil && index.count <= uint64(len(c.fdes)) {
		return nil
	}
	var records []uint64
	if err == nil {
		records, err = indexedRecords(p, index)
	}
	switch {
	case err != nil && len(p.ELF.Sections) != 0:
		return nil // the sections must do; objcopy leaves the index when it removes .eh_frame
	case err != nil:
		return fmt.Errorf("PT_GNU_EH_FRAME: %w", err)
	}
	if p.ELF.Section(".eh_frame_hdr") == nil {
		c.Size += segment.Filesz
	}
	records = slices.DeleteFunc(records, func(addr uint64) bool { return named.Find(addr) != nil })
	// Beside a real .eh_frame, these are the remains of an older one, as BOLT
	// leaves them. Only the FDEs that the index still names are true.
	onlyIndexed := len(named) != 0
	for total := uint64(0); len(records) != 0; {
		off, size, _ := p.ELF.Mapped(records[0])
		size = min(size, elffile.MaxUnwindSize)
		total += size
		if err := budget.CFIBytes.Check(total, p.FileSize); err != nil {
			return err
		}
		data, err := p.ELF.Read(off, size)
		if err != nil {
			return err
		}
		inSegment, _ := slices.BinarySearch(records, records[0]+size)
		data = keepRecords(data, p.ELF.Order, records[:inSegment], onlyIndexed)
		first := len(c.fdes)
		if err := c.parse(".eh_frame", RawSection{Data: data, Addr: records[0]}); err != nil {
			return err
		}
		c.Size += uint64(len(data))
		c.addFuncs(first, p.Segments)
		records = records[inSegment:]
	}
	return nil
}

// Pointer encodings, DW_EH_PE_*, as far as linkers use them in the index.
const (
	encodingOmitted = 0xff
	baseMask        = 0xf0
	fromField       = 0x10
	fromIndex       = 0x30
)

var (
	pointerSizes = map[byte]int{0x00: 8, 0x03: 4, 0x04: 8, 0x0b: 4, 0x0c: 8}
	errEncoding  = errors.New("unknown version or pointer encoding")
)

// pointer reads the number at the start of b, which is loaded at addr.
func (x *frameIndex) pointer(b []byte, o wire.Order, encoding byte, addr uint64) (value uint64, size int, err error) {
	const signed = 0x08
	size = pointerSizes[encoding&^baseMask]
	if size == 0 || len(b) < size {
		return 0, 0, errEncoding
	}
	value = o.Uint(b, size)
	if encoding&signed != 0 {
		value = uint64(o.Int(b, size))
	}
	switch encoding & baseMask {
	case 0:
		return value, size, nil
	case fromField:
		return addr + value, size, nil
	case fromIndex:
		return x.base + value, size, nil
	}
	return 0, 0, errEncoding
}

func readFrameIndex(p *program.Program, segment *elffile.Prog) (*frameIndex, error) {
	const fixedSize, longestHeader = 4, 4 + 8 + 8
	b, err := p.ELF.Read(segment.Off, min(segment.Filesz, longestHeader))
	if err != nil {
		return nil, err
	}
	if len(b) < fixedSize || b[0] != 1 {
		return nil, errEncoding
	}
	startFormat, countFormat := b[1], b[2]
	x := &frameIndex{base: segment.Vaddr, format: b[3]}
	var size int
	x.start, size, err = x.pointer(b[fixedSize:], p.ELF.Order, startFormat, x.base+fixedSize)
	if err != nil || countFormat == encodingOmitted || x.format == encodingOmitted {
		return x, err
	}
	at := fixedSize + size
	x.count, size, err = x.pointer(b[at:], p.ELF.Order, countFormat, x.base+uint64(at))
	x.entries = x.base + uint64(at+size)
	return x, err
}

// indexedRecords returns the ascending addresses of the FDEs in the index and of
// their CIEs. An index without entries leads to the first record only.
func indexedRecords(p *program.Program, x *frameIndex) ([]uint64, error) {
	if x.count == 0 {
		if _, _, ok := p.ELF.Mapped(x.start); !ok {
			return nil, fmt.Errorf("the CFI at %#x is not in a loaded segment", x.start)
		}
		return []uint64{x.start}, nil
	}
	size := uint64(pointerSizes[x.format&^baseMask])
	if size == 0 || x.count > elffile.MaxUnwindSize/(2*size) {
		return nil, errEncoding
	}
	entries, err := p.ELF.ReadMapped(x.entries, x.count*2*size)
	if err != nil {
		return nil, err
	}
	fdes := make([]uint64, x.count)
	for i := range fdes {
		at := (2*uint64(i) + 1) * size // behind the function's address
		fdes[i], _, err = x.pointer(entries[at:], p.ELF.Order, x.format, x.entries+at)
		if err != nil {
			return nil, err
		}
	}
	slices.Sort(fdes)
	return withCIEs(p, slices.Compact(fdes))
}

func withCIEs(p *program.Program, fdes []uint64) ([]uint64, error) {
	var records []uint64
	window := splice.Window{R: p.ELF.R}
	for _, fde := range fdes {
		off, rest, _ := p.ELF.Mapped(fde)
		if rest < recordHead {
			return nil, fmt.Errorf("the FDE at %#x is not in a loaded segment", fde)
		}
		head, err := window.At(off, recordHead, off+min(rest, 4096))
		if err != nil {
			return nil, err
		}
		cie := fde + 4 - uint64(p.ELF.Order.U32(head[4:]))
		if _, _, ok := p.ELF.Mapped(cie); ok {
			records = append(records, cie)
		}
		records = append(records, fde)
	}
	slices.Sort(records)
	return slices.Compact(records), nil
}

// recordHead is the size of a record's length and its CIE pointer.
const recordHead = 8

// keepRecords clears all of data that is not CFI, which turns it into
// terminators, and cuts it off behind the last record. known are the addresses of
// records that are certain; data starts with the first.
func keepRecords(data []byte, o wire.Order, known []uint64, onlyKnown bool) []byte {
	base := known[0]
	cies := map[uint64]bool{}
	end := uint64(0)
	for at := uint64(0); ; {
		isKnown := len(known) != 0 && known[0]-base == at
		for len(known) != 0 && known[0]-base <= at {
			known = known[1:]
		}
		limit := uint64(len(data))
		if len(known) != 0 {
			limit = known[0] - base
		}
		size, isCIE, isPlausible := recordAt(data[:limit], o, at, cies)
		switch {
		case size != 0 && (isKnown || isPlausible && !onlyKnown):
			if isCIE {
				cies[at] = true
			}
			at += size
			end = at
		case len(known) == 0:
			return data[:end]
		default:
			clear(data[at:limit])
			at = limit
		}
	}
}

// recordAt returns the size of the record at an offset, or 0 if none fits there,
// and whether it looks like a CIE or points to one.
func recordAt(data []byte, o wire.Order, at uint64, cies map[uint64]bool) (size uint64, isCIE, isPlausible bool) {
	const longLength, versionOneWithData = 0xffffffff, "\x01z"
	rest := data[at:]
	if len(rest) < recordHead {
		return 0, false, false
	}
	length := uint64(o.U32(rest))
	idAt := uint64(4)
	if length == longLength && len(rest) >= 16 {
		length = o.U64(rest[4:])
		idAt = 12
	}
	if length < 4 || length > uint64(len(rest))-idAt {
		return 0, false, false
	}
	id := uint64(o.U32(rest[idAt:]))
	if id == 0 {
		return idAt + length, true, bytes.HasPrefix(rest[idAt+4:], []byte(versionOneWithData))
	}
	return idAt + length, false, cies[at+idAt-id]
}
