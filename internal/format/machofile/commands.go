package machofile

import (
	"bytes"
	"debug/macho"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/sframegen/sframegen/internal/budget"
	"github.com/sframegen/sframegen/internal/format/elffile"
)

// The load commands are read here and not by debug/macho, which copies every
// symbol's name and every section's relocations up front: a small file that names
// the same bytes many times would cost it gigabytes.

const (
	headerSize, segmentSize, sectionSize, symbolSize = 32, 72, 80, 16

	cmdFunctionStarts = 0x26
	hasInstructions   = 0x80000400 // S_ATTR_PURE_INSTRUCTIONS, S_ATTR_SOME_INSTRUCTIONS
	symbolKindMask    = 0xee       // N_STAB, N_TYPE
	symbolInSection   = 0x0e
)

var le = binary.LittleEndian

// place is a range of bytes in the slice.
type place struct{ off, size uint64 }

func placeAt(b []byte) place { return place{uint64(le.Uint32(b)), uint64(le.Uint32(b[4:]))} }

// commands is what we need of the load commands.
type commands struct {
	cpu                    macho.Cpu
	isObject               bool
	textAddr               uint64
	sections               []sectionHeader
	symbols, names, starts place
}

type sectionHeader struct {
	name string
	place
	addr   uint64
	isCode bool
}

// SectionData returns the content and address of a section, or nil if there is none of this name.
func (m *Image) SectionData(name string) (data []byte, addr uint64, err error) {
	i := slices.IndexFunc(m.sections, func(s sectionHeader) bool { return s.name == name })
	if i < 0 {
		return nil, 0, nil
	}
	data, err = m.read(name, m.sections[i].place)
	return data, m.sections[i].addr, err
}

func (m *Image) readCommands() error {
	header, err := m.read("the header", place{0, headerSize})
	if err != nil {
		return err
	}
	if le.Uint32(header) != macho.Magic64 {
		return errors.New("the header is not that of a little-endian 64-bit file")
	}
	m.cpu = macho.Cpu(le.Uint32(header[4:]))
	m.isObject = macho.Type(le.Uint32(header[12:])) == macho.TypeObj
	rest, err := m.read("their table", place{headerSize, uint64(le.Uint32(header[20:]))})
	if err != nil {
		return err
	}
	for n := range le.Uint32(header[16:]) {
		const commandHead = 8
		if len(rest) < commandHead || le.Uint32(rest[4:]) < commandHead || uint64(le.Uint32(rest[4:])) > uint64(len(rest)) {
			return fmt.Errorf("command %d does not fit their table", n)
		}
		size := le.Uint32(rest[4:])
		m.readCommand(rest[:size])
		rest = rest[size:]
	}
	return nil
}

func (c *commands) readCommand(b []byte) {
	switch kind := macho.LoadCmd(le.Uint32(b)); {
	case kind == macho.LoadCmdSegment64 && len(b) >= segmentSize:
		if fixedName(b[8:]) == "__TEXT" {
			c.textAddr = le.Uint64(b[24:])
		}
		for s := b[segmentSize:]; len(s) >= sectionSize; s = s[sectionSize:] {
			c.sections = append(c.sections, sectionHeader{
				name: fixedName(s), addr: le.Uint64(s[32:]), place: place{uint64(le.Uint32(s[48:])), le.Uint64(s[40:])},
				isCode: le.Uint32(s[64:])&hasInstructions != 0,
			})
		}
	case kind == macho.LoadCmdSymtab && len(b) >= 24:
		c.symbols, c.names = placeAt(b[8:]), placeAt(b[16:])
		c.symbols.size *= symbolSize
	case kind == cmdFunctionStarts && len(b) >= 16:
		c.starts = placeAt(b[8:])
	}
}

func fixedName(b []byte) string {
	const size = 16
	name, _, _ := bytes.Cut(b[:size], []byte{0})
	return string(name)
}

// Symbol is a name in a section.
type Symbol struct {
	Name       string
	Addr, Size uint64
}

// Symbols returns the defined symbols. Mach-O records no sizes, so each reaches
// to the next function, which in a stripped file has no name.
func (m *Image) Symbols() (symbols []Symbol) {
	// Damage costs names or sizes, nothing more.
	entries, _ := m.read("the symbols", m.symbols)
	text, _ := m.read("their names", m.names)
	starts, _ := m.FunctionStarts()
	names := elffile.StringTable(text)
	allowance := budget.NameBytes.For(m.slice.Size())
	used := uint64(0)
	for ; len(entries) >= symbolSize && used <= allowance; entries = entries[symbolSize:] {
		if entries[4]&symbolKindMask != symbolInSection {
			continue
		}
		symbol := Symbol{Name: names.At(le.Uint32(entries)), Addr: le.Uint64(entries[8:])}
		used += uint64(len(symbol.Name))
		if next, _ := slices.BinarySearch(starts, symbol.Addr+1); next < len(starts) {
			symbol.Size = starts[next] - symbol.Addr
		}
		symbols = append(symbols, symbol)
	}
	return symbols
}

func (m *Image) read(what string, p place) ([]byte, error) {
	if err := elffile.CheckUnwindSize(what, p.size); err != nil {
		return nil, err
	}
	if p.off+p.size > uint64(m.slice.Size()) {
		return nil, fmt.Errorf("%s runs past the end of the file", what)
	}
	b := make([]byte, p.size)
	if n, err := m.slice.ReadAt(b, int64(p.off)); n < len(b) {
		return nil, fmt.Errorf("%s: %w", what, err)
	}
	return b, nil
}

// FunctionStarts returns the ascending addresses in LC_FUNCTION_STARTS.
func (m *Image) FunctionStarts() ([]uint64, error) {
	b, err := m.read("LC_FUNCTION_STARTS", m.starts)
	if err != nil {
		return nil, err
	}
	var starts []uint64
	for addr := m.Base; ; {
		delta, n := binary.Uvarint(b)
		if n <= 0 || addr+delta <= addr {
			return starts, budget.Functions.Check(uint64(len(starts)), m.slice.Size())
		}
		addr += delta
		b = b[n:]
		starts = append(starts, addr)
	}
}
