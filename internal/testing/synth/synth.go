// Package synth assembles CFI and small ELF files for tests and benchmarks, in
// forms that no toolchain writes.
package synth

import (
	"debug/elf"
	"encoding/binary"

	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/format/elffile"
)

// TextAddr is where Library loads the code.
const TextAddr = 0x1000

// Code is CFI instructions or any other bytes.
type Code []byte

// Op appends a byte and unsigned LEB128 operands.
func (c Code) Op(op byte, operands ...uint64) Code {
	c = append(c, op)
	for _, v := range operands {
		c = binary.AppendUvarint(c, v)
	}
	return c
}

// Signed appends a signed LEB128 number.
func (c Code) Signed(v int64) Code {
	for ; v < -64 || v > 63; v >>= 7 {
		c = append(c, byte(v)|0x80)
	}
	return append(c, byte(v)&0x7f)
}

// Block appends bytes with their length in front.
func (c Code) Block(b Code) Code { return append(binary.AppendUvarint(c, uint64(len(b))), b...) }

// EHFrame builds a section with absolute 64-bit pointers, and factors of 1.
type EHFrame struct {
	Arch  *arch.Arch
	Bytes []byte
}

// Record appends a CIE or an FDE and returns its offset.
func (e *EHFrame) Record(id int, body Code) int {
	at := len(e.Bytes)
	body = append(body, make([]byte, -len(body)&3)...)
	e.Bytes = e.Arch.Order.Append(e.Bytes, 4, uint64(4+len(body)))
	e.Bytes = append(e.Arch.Order.Append(e.Bytes, 4, uint64(id)), body...)
	return at
}

// CIE appends a CIE. flags are augmentation letters that take no data.
func (e *EHFrame) CIE(flags string, returnColumn uint16, initial Code) int {
	return e.Record(0, append(Code("\x01z"+flags+"\x00\x01\x01").Op(byte(returnColumn), 0), initial...))
}

// FDE appends an FDE.
func (e *EHFrame) FDE(cie int, start, size uint64, code Code) int {
	body := e.Arch.Order.Append(e.Arch.Order.Append(nil, 8, start), 8, size)
	return e.Record(len(e.Bytes)+4-cie, append(append(body, 0), code...))
}

// Entry returns the rules at the start of every function of a machine.
func Entry(a *arch.Arch) Code {
	code := Code{}.Op(0x0c, uint64(a.SP), uint64(a.CFABias-int32(a.FixedRA)))
	if a.FixedRA != 0 {
		code = code.Op(0x11, uint64(a.RA)).Signed(int64(a.FixedRA))
	}
	return code
}

// Library returns a shared library of nothing but code and CFI, with spare
// program headers of type PT_NULL.
func Library(a *arch.Arch, text, ehFrame []byte, spare int) []byte {
	const names = "\x00.text\x00.eh_frame\x00.shstrtab\x00"
	textSize := uint64(len(text))
	ehSize := uint64(len(ehFrame))
	textAt := elffile.AlignUp(elffile.HeaderSize+uint64(2+spare)*elffile.ProgSize, TextAddr)
	ehAt := elffile.AlignUp(textAt+textSize, TextAddr)
	ehAddr := ehAt - textAt + TextAddr
	load := func(flags elf.ProgFlag, off, addr, size uint64) elffile.Prog {
		return elffile.Prog{Type: elf.PT_LOAD, Flags: flags, Off: off, Vaddr: addr, Paddr: addr, Filesz: size, Memsz: size, Align: TextAddr}
	}
	progs := append([]elffile.Prog{load(elf.PF_R|elf.PF_X, textAt, TextAddr, textSize), load(elf.PF_R, ehAt, ehAddr, ehSize)}, make([]elffile.Prog, spare)...)
	sections := []elffile.Section{
		{},
		{NameOff: 1, Type: elf.SHT_PROGBITS, Flags: elf.SHF_ALLOC | elf.SHF_EXECINSTR, Addr: TextAddr, Off: textAt, Size: textSize},
		{NameOff: 7, Type: elf.SHT_PROGBITS, Flags: elf.SHF_ALLOC, Addr: ehAddr, Off: ehAt, Size: ehSize},
		{NameOff: 17, Type: elf.SHT_STRTAB, Off: ehAt + ehSize, Size: uint64(len(names))},
	}
	h := Header(a, elf.ET_DYN, min(len(progs), elffile.ManyProgs))
	h.Shoff = elffile.AlignUp(ehAt+ehSize+uint64(len(names)), 8)
	h.Shentsize = elffile.SectionSize
	h.Shnum = 4
	h.Shstrndx = 3
	if h.Phnum == elffile.ManyProgs {
		sections[0].Info = uint32(len(progs))
	}
	file := make([]byte, h.Shoff)
	copy(file, append(elffile.EncodeHeader(&h, a.Order), elffile.EncodeProgs(progs, a.Order)...))
	copy(file[textAt:], text)
	copy(file[ehAt:], ehFrame)
	copy(file[ehAt+ehSize:], names)
	for _, s := range sections {
		file = s.Append(file, a.Order)
	}
	return file
}

// Header returns an ELF header with program headers behind it.
func Header(a *arch.Arch, t elf.Type, progs int) elf.Header64 {
	h := elf.Header64{
		Type: uint16(t), Machine: uint16(a.Machine), Version: 1,
		Phoff: elffile.HeaderSize, Ehsize: elffile.HeaderSize, Phentsize: elffile.ProgSize, Phnum: uint16(progs),
	}
	copy(h.Ident[:], elf.ELFMAG+"\x02\x01\x01")
	if a.Order.Big {
		h.Ident[elf.EI_DATA] = byte(elf.ELFDATA2MSB)
	}
	return h
}
