package ar

import (
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/sframegen/sframegen/internal/format/wire"
	"github.com/sframegen/sframegen/internal/sys/splice"
)

// An archive starts with an index that gives, for each symbol, the offset of the
// member that defines it. When members grow, those offsets change, and past 4 GiB so
// does the index's own size. So the members are written first, and the index last.

// Edit returns the new content of Members[i], or nil to keep it byte for byte.
// The new content must define the same symbols.
type Edit func(i int) (*io.SectionReader, error)

const maxMemberSize = 9_999_999_999 // its header has ten digits

var errIndexOverflow = errors.New("a member lies beyond the reach of a 32-bit index")

// maxNarrowOffset is a variable so that a test need not write 4 GiB.
var maxNarrowOffset int64 = math.MaxUint32

// Rewrite writes the archive with edited members to dst, which may be nil, and
// returns its size. Names, dates, owners and order stay, so the result depends
// on the input alone. The index gets the new offsets, in 64 bits if it must;
// then edit is called twice for some members.
func (a *Archive) Rewrite(dst io.WriterAt, edit Edit) (int64, error) {
	index, err := a.readIndex()
	if err != nil {
		return 0, fmt.Errorf("archive index: %w", err)
	}
	size, err := a.rewrite(dst, edit, index)
	if errors.Is(err, errIndexOverflow) {
		index.width = 8
		return a.rewrite(dst, edit, index)
	}
	return size, err
}

// symbolIndex maps each symbol to the offset of its member's header.
type symbolIndex struct {
	width   int
	offsets []int64
	names   []byte
}

var bigEndian = wire.Order{Big: true}

func (a *Archive) readIndex() (*symbolIndex, error) {
	if a.index == nil {
		return nil, nil
	}
	b, err := a.index.table()
	if err != nil {
		return nil, err
	}
	x := &symbolIndex{width: 4}
	if a.index.Name == wideIndexName {
		x.width = 8
	}
	if len(b) < x.width || bigEndian.Uint(b, x.width) >= uint64(len(b)/x.width) {
		return nil, errors.New("it is shorter than its count of symbols")
	}
	x.offsets = make([]int64, bigEndian.Uint(b, x.width))
	for i := range x.offsets {
		x.offsets[i] = int64(bigEndian.Uint(b[(1+i)*x.width:], x.width))
	}
	x.names = b[(1+len(x.offsets))*x.width:]
	return x, nil
}

func (x *symbolIndex) size() int64 { return int64((1+len(x.offsets))*x.width + len(x.names)) }

func (x *symbolIndex) encode(moved map[int64]int64) ([]byte, error) {
	b := bigEndian.Append(make([]byte, 0, x.size()), x.width, uint64(len(x.offsets)))
	for _, old := range x.offsets {
		off, ok := moved[old]
		if !ok {
			return nil, fmt.Errorf("archive index: no member starts at offset %#x; run ranlib", old)
		}
		if x.width == 4 && off > maxNarrowOffset {
			return nil, errIndexOverflow
		}
		b = bigEndian.Append(b, x.width, uint64(off))
	}
	return append(b, x.names...), nil
}

func (a *Archive) rewrite(dst io.WriterAt, edit Edit, index *symbolIndex) (int64, error) {
	w := splice.NewWriter(dst)
	w.Put(0, []byte(magic))
	off := int64(len(magic))
	members := a.all
	if index != nil {
		off += headerSize + padded(index.size())
		members = members[1:]
	}
	moved := make(map[int64]int64, len(members))
	files := 0
	for _, m := range members {
		var content *io.SectionReader
		if m.isFile {
			var err error
			content, err = edit(files)
			if err != nil {
				return 0, fmt.Errorf("member %s: %w", m.Name, err)
			}
			if content != nil && content.Size() > maxMemberSize {
				return 0, fmt.Errorf("member %s: %d bytes are more than an archive can hold", m.Name, content.Size())
			}
			files++
		}
		moved[m.off] = off
		off = writeMember(w, off, m, content)
	}
	if index != nil {
		content, err := index.encode(moved)
		if err != nil {
			return 0, err
		}
		m := *a.index
		if index.width == 8 {
			copy(m.header[:], wideIndexName)
		}
		writeMember(w, int64(len(magic)), m, (&splice.Buffer{Bytes: content}).Reader())
	}
	return off, w.Err()
}

// writeMember returns the offset behind the member.
func writeMember(w *splice.Writer, off int64, m Member, content *io.SectionReader) int64 {
	if content == nil {
		content = m.SectionReader
	} else {
		copy(m.header[sizeAt:], fmt.Sprintf("%-*d", sizeSize, content.Size()))
	}
	size := content.Size()
	w.Copy(uint64(off+headerSize), content, 0, uint64(size))
	w.Put(uint64(off), m.header[:])
	if size != padded(size) {
		w.Put(uint64(off+headerSize+size), []byte{'\n'})
	}
	return off + headerSize + padded(size)
}
