package emit

import (
	"errors"
	"fmt"
	"math"

	"github.com/sframegen/sframegen/internal/format/wire"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/sys/large"
)

// Size returns the bytes that the table takes.
func (b *Builder) Size() int {
	n := wire.HeaderSize + b.NumFuncs()*b.layout.FDESize
	for _, p := range b.parts {
		n += len(p.lists)
	}
	return n
}

// Append appends the table of a linked file, to be loaded at addr. Before
// version 3 it fails if a function is over 2 GiB away.
func (b *Builder) Append(dst []byte, addr uint64) ([]byte, error) {
	var err error
	relative := b.layout.Flags & wire.FlagPCRelative
	dst, sizeErr := b.append(dst, wire.FlagSorted|relative, func(field int, start uint64) int64 {
		distance := int64(start - addr)
		if relative != 0 {
			distance -= int64(field)
		}
		if b.layout.StartSize == 4 && distance != int64(int32(distance)) {
			err = reason.Refuse(reason.Format, "the code at %#x is over 2 GiB from the table at %#x; only v3 reaches that far", start, addr)
		}
		return distance
	})
	return dst, errors.Join(sizeErr, err)
}

// Site is a start field that a PC-relative relocation must fill.
type Site struct {
	Offset int    // in the table
	Size   int    // 4 or 8 bytes
	Target uint64 // the function's start
}

// AppendRelocatable appends the table of an object file, with its start fields
// zero, and returns those fields in order.
func (b *Builder) AppendRelocatable(dst []byte) ([]byte, []Site, error) {
	sites := make([]Site, 0, b.NumFuncs())
	dst, err := b.append(dst, b.layout.Flags&wire.FlagPCRelative, func(field int, start uint64) int64 {
		sites = append(sites, Site{Offset: field, Size: b.layout.StartSize, Target: start})
		return 0
	})
	return dst, sites, err
}

func (b *Builder) append(dst []byte, flags uint8, startField func(field int, start uint64) int64) ([]byte, error) {
	size := b.Size()
	funcs := b.NumFuncs()
	rows := uint64(0)
	for _, p := range b.parts {
		for i := range p.entries {
			rows += uint64(p.entries[i].NumRows)
		}
	}
	if size > math.MaxInt32 || rows > wire.MaxTableRows {
		return dst, fmt.Errorf("a table of %d rows and %d bytes is over the limit of %d rows and 2 GiB", rows, size, wire.MaxTableRows)
	}
	index := funcs * b.layout.FDESize
	header := wire.Header{
		Version: b.layout.Version, Flags: flags, ABI: b.arch.ABI, FixedRA: b.arch.FixedRA, Order: b.arch.Order,
		NumFDEs: uint32(funcs), NumRows: uint32(rows), RowsOff: uint32(index), RowsLen: uint32(size - wire.HeaderSize - index),
	}
	base := len(dst)
	listBase := uint32(0)
	if cap(dst)-base < size {
		dst = append(large.Make[byte](base+size), dst...)
	}
	dst = header.Append(dst)
	for _, p := range b.parts {
		for i := range p.entries {
			e := &p.entries[i]
			dst = b.layout.AppendFDE(dst, b.arch.Order, startField(len(dst)-base, e.start), listBase, &e.FDE)
		}
		listBase += uint32(len(p.lists))
	}
	for _, p := range b.parts {
		dst = append(dst, p.lists...)
	}
	return dst, nil
}
