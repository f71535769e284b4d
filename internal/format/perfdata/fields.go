package perfdata

import (
	"bytes"

	"github.com/sframegen/sframegen/internal/format/wire"
)

const wordSize = 8

// fields reads the values of one record in turn. Past its end it gives zeros, and remembers that.
type fields struct {
	rest    []byte
	order   wire.Order
	isShort bool
}

func (r *Recording) fieldsOf(b []byte) fields { return fields{rest: b, order: r.order} }

func (f *fields) take(size uint64) []byte {
	if size > uint64(len(f.rest)) {
		f.isShort = true
		f.rest = nil
		return nil
	}
	taken := f.rest[:size]
	f.rest = f.rest[size:]
	return taken
}

// takeWords is take for a count that comes from the input, and whose size in bytes could overflow.
func (f *fields) takeWords(count, wordsEach uint64) []byte {
	return f.take(min(count, uint64(len(f.rest))+1) * wordsEach * wordSize)
}

func (f *fields) u64() uint64 {
	b := f.take(wordSize)
	if b == nil {
		return 0
	}
	return f.order.U64(b)
}

func (f *fields) u32() uint32 {
	b := f.take(4)
	if b == nil {
		return 0
	}
	return f.order.U32(b)
}

func (f *fields) id() int32 { return int32(f.u32()) }

// text reads the rest as a string that ends at a zero.
func (f *fields) text() string { return upToZero(f.rest) }

// sizedText reads a string with its length in front.
func (f *fields) sizedText() string { return upToZero(f.take(uint64(f.u32()))) }

func upToZero(b []byte) string {
	text, _, _ := bytes.Cut(b, []byte{0})
	return string(text)
}
