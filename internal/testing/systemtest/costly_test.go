//go:build tools

package systemtest

import (
	"bytes"
	"compress/zlib"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/format/elffile"
	"github.com/sframegen/sframegen/internal/format/wire"
	"github.com/sframegen/sframegen/internal/testing/fixture"
	"github.com/sframegen/sframegen/internal/testing/synth"
)

var (
	x86    = arch.ForABI(3)
	little = binary.LittleEndian
)

const megabyte = 1 << 20

// costlyInputs are small files in which a few bytes stand for many.
var costlyInputs = map[string]func() []byte{
	"compressed CIEs": func() []byte { return withSections(library(16, nil), rememberingCIEs(60000)) },
	"CIEs that remember": func() []byte {
		return withSections(library(megabyte, nil), rememberingCIEs(15000))
	},
	"many compressed sections": func() []byte {
		return withSections(library(16, nil), slices.Repeat([]extraSection{rememberingCIEs(100)}, 5000)...)
	},
	"sections that share bytes": func() []byte {
		shared := extraSection{name: ".eh_frame", header: elffile.Section{Type: elf.SHT_PROGBITS, Size: megabyte}}
		return withSections(library(megabyte, nil), slices.Repeat([]extraSection{shared}, 15000)...)
	},
	"many old tables": func() []byte {
		table := extraSection{name: ".sframe", header: elffile.Section{Type: elf.SHT_PROGBITS, Flags: elf.SHF_ALLOC, Size: 1}}
		return withSections(library(16, nil), slices.Repeat([]extraSection{table}, 30000)...)
	},
	"huge alignment": func() []byte {
		file := library(16, nil)
		return withSections(file, extraSection{name: ".x", header: elffile.Section{Type: elf.SHT_PROGBITS, Size: uint64(len(file)), Align: 1 << 33}})
	},
	"equal copies": func() []byte {
		return library(16, append([]synth.Code{make(synth.Code, megabyte)}, make([]synth.Code, 30000)...)...)
	},
	"a gap in every other byte": func() []byte {
		return library(megabyte/2, bytes.Repeat([]byte{0x41, 0x0d, 3, 0x41, 0x0d, 7}, megabyte/4))
	},
	"a gap in every other byte, by expression": func() []byte { return library(2*megabyte, varyingCFA(1, 32, 0)) },
	"long expressions that vary":               func() []byte { return library(2*megabyte, varyingCFA(1, 3, 100)) },
	"long expressions in every row": func() []byte {
		long := append(synth.Code{0x77, 8}, bytes.Repeat([]byte{0x96}, 120)...)
		code := synth.Code{0x0f}.Block(long).Op(0x10, 6).Block(long).Op(0x10, 16).Block(long).Op(0x16, 7).Block(long)
		return library(600000, append(code, bytes.Repeat([]byte{0x41, 0x2e, 0}, 500000)...))
	},
	"one function with all the rows": func() []byte {
		return library(500000, bytes.Repeat([]byte{0x41, 0x0e, 16, 0x41, 0x0e, 8}, 250000))
	},
	"a finding in every byte": func() []byte {
		return withSections(library(2*megabyte, nil), table(1, 2*megabyte, 0x10, []byte{0, 3, 16, 1, 3, 24}, 2))
	},
	"findings under a long name": func() []byte {
		file := withSections(library(megabyte, nil), table(1, megabyte, 0x10, []byte{0, 3, 16, 1, 3, 24}, 2))
		return withSymbols(file, 1, megabyte)
	},
	"symbols that share a long name": func() []byte { return withSymbols(library(80000, varyingCFA(1, 32, 0)), 80000, 1) },
	"FDEs that share their rows": func() []byte {
		return withSections(library(16, nil), table(50000, 16, 0, bytes.Repeat([]byte{0, 3, 8}, 5000), 5000))
	},
	"unsorted FDEs without rows": func() []byte { return withSections(library(100000, nil), table(90000, 1, 0, nil, 0)) },
	"Mach-O symbols that share a long name": func() []byte {
		const header, command, symbols = 32, 24, 60000
		file := words(0xfeedfacf, 0x01000007, 3, 6, 1, command, 0, 0, 2, command, header+command, symbols, header+command+16*symbols, megabyte)
		return slices.Concat(file, bytes.Repeat(words(0, 0x10f, 0, 0), symbols), bytes.Repeat([]byte{'a'}, megabyte-1), []byte{0})
	},
	"an archive of small bombs": func() []byte {
		member := withSections(library(16, nil), rememberingCIEs(4000))
		little.PutUint16(member[16:], uint16(elf.ET_REL))
		head := fmt.Sprintf("%-48s%-10d`\n", "a.o/", len(member))
		return append([]byte("!<arch>\n"), bytes.Repeat(append([]byte(head), member...), 150)...)
	},
	"threads that share a stack without end": func() []byte {
		// The stack holds a signal trampoline, and a signal frame that returns to it.
		const base, threads, threadSize, registersAt = 0x10000, 5000, 336, 112
		memory, thread := make([]byte, 4096), make([]byte, threadSize)
		trampoline := x86.SigReturns[0]
		copy(memory, trampoline.Code)
		for block, b := range map[*arch.RegisterBlock][]byte{&trampoline.Saved: memory, &x86.Thread: thread[registersAt:]} {
			little.PutUint64(b[block.PC:], base)
			little.PutUint64(b[block.Slots[x86.SP]:], base)
		}
		notes := bytes.Repeat(elffile.Note{Owner: "CORE", Type: uint32(elf.NT_PRSTATUS), Desc: thread}.Append(nil, 4, x86.Order), threads)
		const at = elffile.HeaderSize + 2*elffile.ProgSize
		h := synth.Header(x86, elf.ET_CORE, 2)
		progs := []elffile.Prog{{Type: elf.PT_LOAD, Off: at, Vaddr: base, Filesz: 4096}, {Type: elf.PT_NOTE, Off: at + 4096, Filesz: uint64(len(notes))}}
		return slices.Concat(elffile.EncodeHeader(&h, x86.Order), elffile.EncodeProgs(progs, x86.Order), memory, notes)
	},
}

func words(values ...uint32) (b []byte) {
	for _, v := range values {
		b = little.AppendUint32(b, v)
	}
	return b
}

// library has this much code, and FDEs that each describe all of it.
func library(size int, fdes ...synth.Code) []byte {
	e := synth.EHFrame{Arch: x86}
	cie := e.CIE("", x86.RA, synth.Entry(x86))
	for _, code := range fdes {
		e.FDE(cie, synth.TextAddr, uint64(size), code)
	}
	return synth.Library(x86, bytes.Repeat([]byte{0x90}, size), e.Bytes, 2)
}

// varyingCFA is sp + 8 + (pc & mask) << shift, followed by no-ops.
func varyingCFA(mask, shift byte, nops int) synth.Code {
	expression := synth.Code{0x77, 8, 0x80, 0, 0x30 + mask, 0x1a, 0x08, shift, 0x24, 0x22}
	return synth.Code{0x0f}.Block(append(expression, bytes.Repeat([]byte{0x96}, nops)...))
}

// extraSection has content of its own, or else the offset and size in its header.
type extraSection struct {
	name    string
	header  elffile.Section
	content []byte
}

func withSections(file []byte, extra ...extraSection) []byte {
	f := fixture.Must(elffile.Open(bytes.NewReader(file), int64(len(file))))
	sections, names := f.Sections, string(fixture.Must(f.Strings(uint32(f.NamesIndex))))
	file = file[:f.Header.Shoff]
	for _, s := range extra {
		if !strings.Contains(names, s.name+"\x00") {
			names += s.name + "\x00"
		}
		s.header.NameOff = uint32(strings.Index(names, s.name+"\x00"))
		if s.content != nil {
			s.header.Off, s.header.Size = uint64(len(file)), uint64(len(s.content))
			file = append(file, s.content...)
		}
		sections = append(sections, s.header)
	}
	sections[f.NamesIndex].Off, sections[f.NamesIndex].Size = uint64(len(file)), uint64(len(names))
	file = append(file, names...)
	file = append(file, make([]byte, -len(file)&7)...)
	f.Header.Shoff, f.Header.Shnum = uint64(len(file)), uint16(len(sections))
	copy(file, elffile.EncodeHeader(&f.Header, f.Order))
	for _, s := range sections {
		file = s.Append(file, f.Order)
	}
	return file
}

// withSymbols adds functions of one size from the start of the code on, all with one long name.
func withSymbols(file []byte, count int, size uint64) []byte {
	var symbols []byte
	for i := range uint64(count) {
		symbols = little.AppendUint64(little.AppendUint64(append(symbols, 0, 0, 0, 0, 0x12, 0, 1, 0), synth.TextAddr+i*size), size)
	}
	next := uint32(little.Uint16(file[60:]))
	return withSections(file,
		extraSection{".symtab", elffile.Section{Type: elf.SHT_SYMTAB, Link: next + 1}, symbols},
		extraSection{".strtab", elffile.Section{Type: elf.SHT_STRTAB}, append(bytes.Repeat([]byte{'_'}, 60000), 0)})
}

// rememberingCIEs is a compressed .debug_frame whose CIEs each leave 255 states remembered.
func rememberingCIEs(count int) extraSection {
	cie := slices.Concat(words(264, 0xffffffff), []byte{1, 0, 1, 0x78, 16}, bytes.Repeat([]byte{0x0a}, 255))
	packed := bytes.NewBuffer(words(uint32(elf.COMPRESS_ZLIB), 0, uint32(count*len(cie)), 0, 1, 0))
	w := zlib.NewWriter(packed)
	fixture.Must(w.Write(bytes.Repeat(cie, count)))
	fixture.Must(0, w.Close())
	return extraSection{".debug_frame", elffile.Section{Type: elf.SHT_PROGBITS, Flags: elf.SHF_COMPRESSED}, packed.Bytes()}
}

// table is an unsorted v2 or, without rows, v3 table whose FDEs follow each other and share one list of rows.
func table(fdes int, size uint32, info byte, rows []byte, rowCount uint32) extraSection {
	layout, fde := wire.ForVersion(2), wire.FDE{Size: size, NumRows: rowCount, Info: info, Repeat: 2}
	if rows == nil {
		layout = wire.ForVersion(3)
		rows = layout.AppendAttr(nil, x86.Order, &fde)
	}
	h := wire.Header{
		Version: layout.Version, Flags: wire.FlagPCRelative, ABI: x86.ABI, FixedRA: x86.FixedRA,
		NumFDEs: uint32(fdes), NumRows: rowCount, RowsLen: uint32(len(rows)), RowsOff: uint32(fdes * layout.FDESize),
	}
	content := h.Append(nil)
	for i := range int64(fdes) {
		content = layout.AppendFDE(content, x86.Order, synth.TextAddr+i*int64(size)-int64(len(content)), 0, &fde)
	}
	return extraSection{".sframe", elffile.Section{Type: wire.SectionType}, append(content, rows...)}
}
