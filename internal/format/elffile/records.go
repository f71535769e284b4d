package elffile

import (
	"debug/elf"
	"iter"
	"math/bits"

	"github.com/sframegen/sframegen/internal/format/wire"
)

// DecodeHeader reads an ELF header from HeaderSize bytes.
func DecodeHeader(b []byte, o wire.Order) elf.Header64 {
	return elf.Header64{
		Ident: [elf.EI_NIDENT]byte(b), Type: o.U16(b[16:]), Machine: o.U16(b[18:]), Version: o.U32(b[20:]),
		Entry: o.U64(b[24:]), Phoff: o.U64(b[32:]), Shoff: o.U64(b[40:]), Flags: o.U32(b[48:]),
		Ehsize: o.U16(b[52:]), Phentsize: o.U16(b[54:]), Phnum: o.U16(b[56:]),
		Shentsize: o.U16(b[58:]), Shnum: o.U16(b[60:]), Shstrndx: o.U16(b[62:]),
	}
}

// EncodeHeader is the inverse of DecodeHeader.
func EncodeHeader(h *elf.Header64, o wire.Order) []byte {
	b := append(make([]byte, 0, HeaderSize), h.Ident[:]...)
	b = appendAll(b, o, 2, h.Type, h.Machine)
	b = appendAll(b, o, 4, h.Version)
	b = appendAll(b, o, 8, h.Entry, h.Phoff, h.Shoff)
	b = appendAll(b, o, 4, h.Flags)
	return appendAll(b, o, 2, h.Ehsize, h.Phentsize, h.Phnum, h.Shentsize, h.Shnum, h.Shstrndx)
}

func appendAll[T uint16 | uint32 | uint64](b []byte, o wire.Order, size int, values ...T) []byte {
	for _, v := range values {
		b = o.Append(b, size, uint64(v))
	}
	return b
}

// DecodeProgs reads a table of program headers.
func DecodeProgs(b []byte, o wire.Order) []Prog {
	progs := make([]Prog, 0, len(b)/ProgSize)
	for ; len(b) >= ProgSize; b = b[ProgSize:] {
		progs = append(progs, Prog{
			Type: elf.ProgType(o.U32(b)), Flags: elf.ProgFlag(o.U32(b[4:])), Off: o.U64(b[8:]), Vaddr: o.U64(b[16:]),
			Paddr: o.U64(b[24:]), Filesz: o.U64(b[32:]), Memsz: o.U64(b[40:]), Align: o.U64(b[48:]),
		})
	}
	return progs
}

// EncodeProgs is the inverse of DecodeProgs.
func EncodeProgs(progs []Prog, o wire.Order) []byte {
	b := make([]byte, 0, len(progs)*ProgSize)
	for _, p := range progs {
		b = appendAll(b, o, 4, uint32(p.Type), uint32(p.Flags))
		b = appendAll(b, o, 8, p.Off, p.Vaddr, p.Paddr, p.Filesz, p.Memsz, p.Align)
	}
	return b
}

func decodeSection(b []byte, o wire.Order) Section {
	return Section{
		NameOff: o.U32(b), Type: elf.SectionType(o.U32(b[4:])), Flags: elf.SectionFlag(o.U64(b[8:])),
		Addr: o.U64(b[16:]), Off: o.U64(b[24:]), Size: o.U64(b[32:]),
		Link: o.U32(b[40:]), Info: o.U32(b[44:]), Align: o.U64(b[48:]), Entsize: o.U64(b[56:]),
	}
}

// Append encodes the section header.
func (s *Section) Append(b []byte, o wire.Order) []byte {
	b = appendAll(b, o, 4, s.NameOff, uint32(s.Type))
	b = appendAll(b, o, 8, uint64(s.Flags), s.Addr, s.Off, s.Size)
	b = appendAll(b, o, 4, s.Link, s.Info)
	return appendAll(b, o, 8, s.Align, s.Entsize)
}

// Rela is a relocation with an addend.
type Rela struct {
	Off          uint64
	Symbol, Type uint32
	Addend       int64
}

// DecodeRela reads one relocation.
func DecodeRela(b []byte, o wire.Order) Rela {
	info := o.U64(b[8:])
	return Rela{Off: o.U64(b), Symbol: elf.R_SYM64(info), Type: elf.R_TYPE64(info), Addend: int64(o.U64(b[16:]))}
}

// Append encodes the relocation.
func (r Rela) Append(b []byte, o wire.Order) []byte {
	return appendAll(b, o, 8, r.Off, elf.R_INFO(r.Symbol, r.Type), uint64(r.Addend))
}

// PackedPlaces yields the addresses of the words that packed relative relocations (RELR) apply to.
func PackedPlaces(entries []byte, o wire.Order) iter.Seq[uint64] {
	const wordSize, wordsInBitmap = 8, 63
	return func(yield func(uint64) bool) {
		next := uint64(0)
		for at := 0; at+wordSize <= len(entries); at += wordSize {
			// An even entry is an address; an odd one is a bitmap of the words that follow.
			entry := o.U64(entries[at:])
			bitmap := entry >> 1
			words := uint64(wordsInBitmap)
			if entry&1 == 0 {
				next = entry
				bitmap = 1
				words = 1
			}
			for ; bitmap != 0; bitmap &= bitmap - 1 {
				if !yield(next + wordSize*uint64(bits.TrailingZeros64(bitmap))) {
					return
				}
			}
			next += words * wordSize
		}
	}
}

// Note is one ELF note.
type Note struct {
	Owner string
	Type  uint32
	Desc  []byte
}

// DecodeNotes returns the whole notes at the start of b, and whether they fill it.
func DecodeNotes(b []byte, align uint64, o wire.Order) (notes []Note, whole bool) {
	if align != 8 {
		align = 4
	}
	const head = 12
	for len(b) >= head {
		nameSize, descSize := uint64(o.U32(b)), uint64(o.U32(b[4:]))
		descAt := AlignUp(head+nameSize, align)
		if descAt+descSize > uint64(len(b)) {
			return notes, false
		}
		owner := StringTable(b[head : head+nameSize]).At(0)
		notes = append(notes, Note{Owner: owner, Type: o.U32(b[8:]), Desc: b[descAt : descAt+descSize]})
		b = b[min(AlignUp(descAt+descSize, align), uint64(len(b))):]
	}
	return notes, len(b) == 0
}

// Append encodes the note, padded to a multiple of align.
func (n Note) Append(b []byte, align uint64, o wire.Order) []byte {
	pad := func(b []byte) []byte { return append(b, make([]byte, -uint64(len(b))%align)...) }
	b = appendAll(b, o, 4, uint32(len(n.Owner)+1), uint32(len(n.Desc)), n.Type)
	b = pad(append(b, n.Owner+"\x00"...))
	return pad(append(b, n.Desc...))
}

// IsBuildID reports whether the note is NT_GNU_BUILD_ID.
func (n Note) IsBuildID() bool { return n.Owner == "GNU" && n.Type == 3 }

// AlignUp rounds n up to a multiple of align, which may be 0.
func AlignUp(n, align uint64) uint64 {
	if align <= 1 {
		return n
	}
	return (n + align - 1) / align * align
}
