// Package undo encodes how to get a file back from an edited copy of it. Nearly all of
// the original is still somewhere in the copy, so a record lists those ranges, and then
// the few bytes that differ. It knows nothing of ELF.
//
// A record is a list of unsigned LEB128 numbers and bytes, and ends in a trailer:
//
//	size of the original
//	count of ranges;  for each: gap behind the last one, size, offset in the copy
//	count of patches; for each: gap behind the last one, size, the bytes
//	checksum (4 bytes), size of the whole record (4 bytes), "SFundo\0" and the version 1
//
// The trailer's numbers are little-endian. What neither a range nor a patch gives is zero.
package undo

import (
	"encoding/binary"
	"errors"
	"io"

	"github.com/sframegen/sframegen/internal/sys/splice"
)

const magic = "SFundo\x00\x01"

// TrailerSize is the size of a record's end, which starts with its checksum.
const TrailerSize = 4 + 4 + len(magic)

// Record describes an original. Its ranges and its patches are sorted, and do not overlap among themselves.
type Record struct {
	Size     uint64
	Ranges   []Range
	Patches  []Patch
	Checksum uint32 // of whatever its writer has chosen
}

// Range says that Size bytes at Off of the original are at From in the copy.
type Range struct{ Off, Size, From uint64 }

// Patch gives bytes of the original, in place of what any range says.
type Patch struct {
	Off   uint64
	Bytes []byte
}

// AddRange appends a range, or lengthens the last one.
func (r *Record) AddRange(next Range) {
	if n := len(r.Ranges); n != 0 {
		last := &r.Ranges[n-1]
		if last.Off+last.Size == next.Off && last.From+last.Size == next.From {
			last.Size += next.Size
			return
		}
	}
	r.Ranges = append(r.Ranges, next)
}

// AddDifferences appends patches for the bytes at off that are wanted, where a range gives others.
func (r *Record) AddDifferences(off uint64, wanted, given []byte) {
	const cheaperThanAPatch = 2 // equal bytes
	for i := range wanted {
		if wanted[i] == given[i] {
			continue
		}
		at := off + uint64(i)
		var last *Patch
		gap := uint64(0)
		if n := len(r.Patches); n != 0 {
			last = &r.Patches[n-1]
			gap = at - last.Off - uint64(len(last.Bytes))
		}
		if last != nil && gap <= min(cheaperThanAPatch, uint64(i)) {
			last.Bytes = append(last.Bytes, wanted[i-int(gap):i+1]...)
		} else {
			r.Patches = append(r.Patches, Patch{at, []byte{wanted[i]}})
		}
	}
}

// Encode returns the record's bytes.
func (r *Record) Encode() []byte {
	b := binary.AppendUvarint(nil, r.Size)
	b = binary.AppendUvarint(b, uint64(len(r.Ranges)))
	end := uint64(0)
	for _, part := range r.Ranges {
		b = binary.AppendUvarint(b, part.Off-end)
		b = binary.AppendUvarint(b, part.Size)
		b = binary.AppendUvarint(b, part.From)
		end = part.Off + part.Size
	}
	b = binary.AppendUvarint(b, uint64(len(r.Patches)))
	end = 0
	for _, p := range r.Patches {
		b = binary.AppendUvarint(b, p.Off-end)
		b = binary.AppendUvarint(b, uint64(len(p.Bytes)))
		b = append(b, p.Bytes...)
		end = p.Off + uint64(len(p.Bytes))
	}
	size := len(b) + TrailerSize
	b = binary.LittleEndian.AppendUint32(b, r.Checksum)
	b = binary.LittleEndian.AppendUint32(b, uint32(size))
	return append(b, magic...)
}

// SizeOf returns the size of the record that ends in these TrailerSize bytes, or 0 if they end none.
func SizeOf(trailer []byte) uint64 {
	if len(trailer) != TrailerSize || string(trailer[TrailerSize-len(magic):]) != magic {
		return 0
	}
	return uint64(binary.LittleEndian.Uint32(trailer[4:]))
}

var errDamaged = errors.New("the record is damaged, or of a later version")

// decoder keeps the first failure.
type decoder struct {
	rest      []byte
	end, size uint64 // of the last part, and of the original
	isDamaged bool
}

func (d *decoder) number() uint64 {
	n, length := binary.Uvarint(d.rest)
	if length <= 0 {
		d.isDamaged = true
		return 0
	}
	d.rest = d.rest[length:]
	return n
}

func (d *decoder) part() (off, size uint64) {
	gap := d.number()
	size = d.number()
	if gap > d.size-d.end || size > d.size-d.end-gap {
		d.isDamaged = true
		return 0, 0
	}
	off = d.end + gap
	d.end = off + size
	return off, size
}

// Decode reads a record, which keeps b.
func Decode(b []byte) (*Record, error) {
	if len(b) < TrailerSize || SizeOf(b[len(b)-TrailerSize:]) != uint64(len(b)) {
		return nil, errDamaged
	}
	d := &decoder{rest: b[:len(b)-TrailerSize]}
	r := &Record{Size: d.number(), Checksum: binary.LittleEndian.Uint32(b[len(b)-TrailerSize:])}
	d.size = r.Size
	for left := d.number(); left != 0 && !d.isDamaged; left-- {
		off, size := d.part()
		r.Ranges = append(r.Ranges, Range{off, size, d.number()})
	}
	d.end = 0
	for left := d.number(); left != 0 && !d.isDamaged; left-- {
		off, size := d.part()
		if size > uint64(len(d.rest)) {
			return nil, errDamaged
		}
		r.Patches = append(r.Patches, Patch{off, d.rest[:size]})
		d.rest = d.rest[size:]
	}
	if d.isDamaged || len(d.rest) != 0 {
		return nil, errDamaged
	}
	return r, nil
}

// WriteRanges writes the original as far as the ranges give it, to an empty file.
func (r *Record) WriteRanges(to *splice.Writer, edited io.ReaderAt) {
	if r.Size != 0 {
		to.Put(r.Size-1, []byte{0})
	}
	for _, part := range r.Ranges {
		to.Copy(part.Off, edited, part.From, part.Size)
	}
}

// WritePatches completes it.
func (r *Record) WritePatches(to *splice.Writer) {
	for _, p := range r.Patches {
		to.Put(p.Off, p.Bytes)
	}
}
