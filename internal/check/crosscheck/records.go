package crosscheck

import (
	"bytes"
	"encoding/binary"
	"strings"

	"github.com/go-delve/delve/pkg/dwarf/frame"
	"github.com/go-delve/delve/pkg/dwarf/leb128"

	"github.com/sframegen/sframegen/internal/source/dwarf"
)

// delve's own parser reads no big-endian file and gives up on a whole section
// at one augmentation that it does not know, so records are split here. This
// code is kept apart from package cfi on purpose.

// maxCIESize bounds what delve replays for every question.
const maxCIESize = 1024

type codeRange struct{ start, size uint64 }

type record struct {
	cie          *commonEntry
	instructions []byte
}

type commonEntry struct {
	frame.CommonInformationEntry
	encoding byte
}

// attempt runs work, which may panic on a record that is cut or that delve mishandles.
func attempt(work func()) {
	defer func() { _ = recover() }()
	work()
}

func (c *Checker) split(section dwarf.RawSection) {
	data := section.Data
	cies := map[uint64]*commonEntry{}
	for at := uint64(0); at+8 <= uint64(len(data)); {
		start, end := at, at+4+uint64(c.order.Uint32(data[at:]))
		at = end
		if end == start+4 {
			continue
		}
		if end < start+8 || end > uint64(len(data)) { // also a 64-bit length
			return
		}
		id := uint64(c.order.Uint32(data[start+4:]))
		body := bytes.NewBuffer(data[start+8 : end : end])
		isCIE := id == 0
		cieAt := start + 4 - id
		if section.DebugFrame {
			isCIE = id == 0xffffffff
			cieAt = id
		}
		attempt(func() {
			if isCIE {
				cies[start] = c.readCIE(body)
			} else if cie := cies[cieAt]; cie != nil {
				c.readFDE(cie, body, section.Addr+start+8)
			}
		})
	}
}

func uleb(b *bytes.Buffer) uint64 {
	v, _ := leb128.DecodeUnsigned(b)
	return v
}

func (c *Checker) readCIE(b *bytes.Buffer) *commonEntry {
	if b.Len() > maxCIESize {
		return nil
	}
	e := &commonEntry{}
	e.Version = b.Next(1)[0]
	augmentation, _ := b.ReadString(0)
	if e.Version >= 4 {
		b.Next(2)
	}
	e.CodeAlignmentFactor = uleb(b)
	e.DataAlignmentFactor, _ = leb128.DecodeSigned(b)
	if e.Version == 1 {
		e.ReturnAddressRegister = uint64(b.Next(1)[0])
	} else {
		e.ReturnAddressRegister = uleb(b)
	}
	e.Augmentation = strings.TrimSuffix(augmentation, "\x00")
	if strings.HasPrefix(e.Augmentation, "z") {
		data := bytes.NewBuffer(b.Next(int(uleb(b))))
		for _, letter := range e.Augmentation {
			switch letter {
			case 'R':
				e.encoding = data.Next(1)[0]
			case 'L':
				data.Next(1)
			case 'P':
				c.number(data, data.Next(1)[0])
			case 'z', 'S', 'B', 'G':
			default:
				return nil
			}
		}
	} else if strings.Trim(e.Augmentation, "SBG") != "" {
		return nil
	}
	e.InitialInstructions = b.Bytes()
	return e
}

func (c *Checker) number(b *bytes.Buffer, encoding byte) uint64 {
	switch encoding & 0x0f {
	case 0x00, 0x04, 0x0c:
		return c.order.Uint64(b.Next(8))
	case 0x03:
		return uint64(c.order.Uint32(b.Next(4)))
	case 0x0b:
		return uint64(int32(c.order.Uint32(b.Next(4))))
	}
	panic("a pointer format that no toolchain writes") // caught by attempt
}

func (c *Checker) readFDE(cie *commonEntry, b *bytes.Buffer, addr uint64) {
	const absolute, pcRelative = 0x00, 0x10
	r := codeRange{c.number(b, cie.encoding), c.number(b, cie.encoding)}
	switch cie.encoding & 0xf0 {
	case pcRelative:
		r.start += addr
	case absolute:
	default:
		return
	}
	if strings.HasPrefix(cie.Augmentation, "z") {
		b.Next(int(uleb(b)))
	}
	if _, seen := c.records[r]; !seen {
		c.records[r] = record{cie, b.Bytes()}
	}
}

// blankFDE returns an FDE at address 0 whose private fields have the byte order.
func blankFDE(order binary.ByteOrder) (fde frame.FrameDescriptionEntry) {
	const cie = "\x0c\x00\x00\x00\xff\xff\xff\xff\x03\x00\x01\x01\x00\x00\x00\x00"
	section := append([]byte(cie+"\x14\x00\x00\x00"), make([]byte, 20)...)
	if fdes, err := frame.Parse(section, order, 0, 8, 0); err == nil && len(fdes) == 1 {
		fde = *fdes[0]
	}
	return fde
}
