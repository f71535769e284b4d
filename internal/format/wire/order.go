package wire

import (
	"encoding/binary"
	"math/bits"
)

// Order is a byte order. Unlike binary.ByteOrder its calls are inlined, which
// the loops over rows and instructions depend on.
type Order struct{ Big bool }

// Binary returns the same order for encoding/binary.
func (o Order) Binary() binary.ByteOrder {
	if o.Big {
		return binary.BigEndian
	}
	return binary.LittleEndian
}

// U16 reads two bytes.
func (o Order) U16(b []byte) uint16 {
	v := binary.LittleEndian.Uint16(b)
	if o.Big {
		return bits.ReverseBytes16(v)
	}
	return v
}

// U32 reads four bytes.
func (o Order) U32(b []byte) uint32 {
	v := binary.LittleEndian.Uint32(b)
	if o.Big {
		return bits.ReverseBytes32(v)
	}
	return v
}

// U64 reads eight bytes.
func (o Order) U64(b []byte) uint64 {
	v := binary.LittleEndian.Uint64(b)
	if o.Big {
		return bits.ReverseBytes64(v)
	}
	return v
}

// Uint reads an unsigned number of 1, 2, 4 or 8 bytes.
func (o Order) Uint(b []byte, size int) uint64 {
	switch size {
	case 1:
		return uint64(b[0])
	case 2:
		return uint64(o.U16(b))
	case 4:
		return uint64(o.U32(b))
	}
	return o.U64(b)
}

// Int reads a signed number of 1, 2, 4 or 8 bytes.
func (o Order) Int(b []byte, size int) int64 {
	shift := 64 - 8*size
	return int64(o.Uint(b, size)) << shift >> shift
}

// Put stores the low size bytes of v.
func (o Order) Put(b []byte, size int, v uint64) { o.Append(b[:0:size], size, v) }

// Append appends the low size bytes of v; size is 1, 2, 4 or 8.
func (o Order) Append(b []byte, size int, v uint64) []byte {
	if o.Big {
		v = bits.ReverseBytes64(v) >> (64 - 8*size)
	}
	switch size {
	case 1:
		return append(b, byte(v))
	case 2:
		return binary.LittleEndian.AppendUint16(b, uint16(v))
	case 4:
		return binary.LittleEndian.AppendUint32(b, uint32(v))
	}
	return binary.LittleEndian.AppendUint64(b, v)
}
