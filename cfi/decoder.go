package cfi

import (
	"errors"
	"fmt"

	"github.com/sframegen/sframegen/internal/format/wire"
)

var (
	errCut      = errors.New("the record ends inside a field")
	errOverflow = errors.New("a number does not fit 64 bits")
)

// decoder reads data[at:]. After the first error every read returns zero.
type decoder struct {
	data  []byte
	at    int
	order wire.Order
	err   error
}

func (s *Section) decoder(at, end int) decoder {
	return decoder{data: s.data[:end], at: at, order: s.order}
}

func (d *decoder) fail(err error) {
	if d.err == nil {
		d.err = err
	}
	d.at = len(d.data)
}

func (d *decoder) bytes(n uint64) []byte {
	if n > uint64(len(d.data)-d.at) {
		d.fail(errCut)
		return nil
	}
	d.at += int(n)
	return d.data[d.at-int(n) : d.at]
}

func (d *decoder) uint(size int) uint64 {
	if b := d.bytes(uint64(size)); b != nil {
		return d.order.Uint(b, size)
	}
	return 0
}

func (d *decoder) int(size int) int64 {
	shift := 64 - 8*size
	return int64(d.uint(size)) << shift >> shift
}

func (d *decoder) uleb() uint64 {
	if d.at < len(d.data) && d.data[d.at] < 0x80 {
		d.at++
		return uint64(d.data[d.at-1])
	}
	return d.leb(false)
}

func (d *decoder) sleb() int64 { return int64(d.leb(true)) }

func (d *decoder) leb(signed bool) uint64 {
	var v uint64
	for shift := 0; d.at < len(d.data); shift += 7 {
		b := d.data[d.at]
		d.at++
		bits := uint64(b & 0x7f)
		v |= bits << shift
		if shift >= 63 && overflows(v, bits, shift, signed) {
			d.fail(errOverflow)
			return 0
		}
		if b < 0x80 {
			if signed && b&0x40 != 0 {
				v |= ^uint64(0) << (shift + 7)
			}
			return v
		}
	}
	d.fail(errCut)
	return 0
}

// overflows reports whether seven more bits, at or above bit 63 of v, are anything but padding or the sign.
func overflows(v, bits uint64, shift int, signed bool) bool {
	if signed {
		return bits != uint64(int64(v)>>63)&0x7f
	}
	return bits<<shift>>shift != bits
}

// Pointer encodings, DW_EH_PE_*: a format in the low four bits, a base above.
const (
	peAbsolute = 0x00
	peULEB     = 0x01
	peU16      = 0x02
	peU32      = 0x03
	peU64      = 0x04
	peSigned   = 0x08
	peSLEB     = 0x09
	peS16      = 0x0a
	peS32      = 0x0b
	peS64      = 0x0c

	pePCRel    = 0x10
	peTextRel  = 0x20
	peDataRel  = 0x30
	peFuncRel  = 0x40
	peAligned  = 0x50
	peBaseMask = 0x70
	peIndirect = 0x80
	peOmit     = 0xff
)

// encoded reads a number in an encoding's format and ignores its base.
func (d *decoder) encoded(encoding byte) uint64 {
	switch encoding & 0x0f {
	case peS32:
		return uint64(d.int(4))
	case peAbsolute, peU64, peSigned, peS64:
		return d.uint(8)
	case peULEB:
		return d.uleb()
	case peU16:
		return d.uint(2)
	case peU32:
		return d.uint(4)
	case peSLEB:
		return uint64(d.sleb())
	case peS16:
		return uint64(d.int(2))
	}
	d.fail(fmt.Errorf("unknown pointer encoding %#x", encoding))
	return 0
}

func (s *Section) pointer(d *decoder, encoding byte, funcStart uint64) uint64 {
	var base uint64
	switch here := s.config.Addr + uint64(d.at); encoding & peBaseMask {
	case pePCRel:
		base = here
	case peAbsolute:
	case peTextRel:
		base = s.config.TextAddr
	case peDataRel:
		base = s.config.DataAddr
	case peFuncRel:
		base = funcStart
	case peAligned:
		d.bytes(-here & 7)
	default:
		d.fail(fmt.Errorf("unknown pointer encoding %#x", encoding))
	}
	addr := base + d.encoded(encoding)
	if encoding&peIndirect == 0 || d.err != nil {
		return addr
	}
	if s.config.ReadPointer != nil {
		if target, ok := s.config.ReadPointer(addr); ok {
			return target
		}
	}
	d.fail(fmt.Errorf("cannot read the indirect pointer at %#x", addr))
	return 0
}
