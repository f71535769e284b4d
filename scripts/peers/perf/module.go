package main

import (
	"debug/elf"
	"encoding/binary"
	"sort"
)

// module is an x86-64 file, read without any of sframegen's code.
type module struct {
	*elf.File
	starts  []uint64          // of its FDEs, sorted
	imports map[uint64]string // by the address of the GOT slot
}

var modules = map[string]*module{}

// openModule returns nil for what is no ELF file.
func openModule(path string) *module {
	m, isKnown := modules[path]
	if isKnown {
		return m
	}
	file, err := elf.Open(path)
	if err == nil {
		m = &module{File: file, imports: map[uint64]string{}}
		m.readStarts()
		m.readImports()
	}
	modules[path] = m
	return m
}

func (m *module) sectionData(name string) (data []byte, addr uint64) {
	section := m.Section(name)
	if section == nil {
		return nil, 0
	}
	data, _ = section.Data() // what cannot be read shows nothing
	return data, section.Addr
}

func signed32(b []byte) uint64 { return uint64(int32(binary.LittleEndian.Uint32(b))) }

// readStarts reads the search table, in the one encoding that linkers write.
func (m *module) readStarts() {
	const headerSize, entrySize = 12, 8
	table, addr := m.sectionData(".eh_frame_hdr")
	for at := headerSize; at+entrySize <= len(table); at += entrySize {
		m.starts = append(m.starts, addr+signed32(table[at:]))
	}
}

func (m *module) readImports() {
	const relaSize = 24
	symbols, _ := m.DynamicSymbols() // without the first, which is empty
	for _, name := range []string{".rela.plt", ".rela.dyn"} {
		table, _ := m.sectionData(name)
		for ; len(table) >= relaSize; table = table[relaSize:] {
			symbol := int(elf.R_SYM64(binary.LittleEndian.Uint64(table[8:])))
			if symbol > 0 && symbol <= len(symbols) {
				m.imports[binary.LittleEndian.Uint64(table)] = symbols[symbol-1].Name
			}
		}
	}
}

// startOf returns the start of the last FDE at or before addr, or 0.
func (m *module) startOf(addr uint64) uint64 {
	i := sort.Search(len(m.starts), func(i int) bool { return m.starts[i] > addr })
	if i == 0 {
		return 0
	}
	return m.starts[i-1]
}

// read returns zeros for what is not in the file.
func (m *module) read(addr uint64, size int) []byte {
	code := make([]byte, size)
	for _, segment := range m.Progs {
		if segment.Type == elf.PT_LOAD && addr-segment.Vaddr < segment.Filesz {
			_, _ = segment.ReadAt(code, int64(addr-segment.Vaddr))
		}
	}
	return code
}

// operandAfter returns where the instruction at addr points, if it is that opcode and a 32-bit distance.
func (m *module) operandAfter(opcode string, addr uint64) (target uint64, isThere bool) {
	code := m.read(addr, len(opcode)+4)
	return addr + uint64(len(code)) + signed32(code[len(opcode):]), string(code[:len(opcode)]) == opcode
}

// calledBefore returns the target of the direct call before a return address, or 0,
// and the function's name if that target is a PLT stub.
func (m *module) calledBefore(returnAddress uint64) (target uint64, imported string) {
	const directCall, callSize, jumpThroughSlot = "\xe8", 5, "\xff\x25"
	target, isCall := m.operandAfter(directCall, returnAddress-callSize)
	if !isCall {
		return 0, ""
	}
	slot, isStub := m.operandAfter(jumpThroughSlot, target)
	if !isStub {
		return target, ""
	}
	return target, m.imports[slot]
}
