package flow

import (
	"slices"

	"github.com/sframegen/sframegen/internal/arch/decode"
)

// table is the jump table of a switch. Only one whose index has been compared with
// a limit is read, since nothing else says where it ends.
type table struct {
	addr, count int32
	size, shift uint8 // of an element, and by how much it is scaled afterwards
	signed      bool
}

const (
	maxCases  = 1 << 12
	maxTables = 1 << 8 // in one walk
)

func (it *interpreter) elementOf(t table) value {
	i := slices.Index(it.tables, t)
	if i < 0 && len(it.tables) == maxTables {
		return value{}
	}
	if i < 0 {
		i = len(it.tables)
		it.tables = append(it.tables, t)
	}
	return value{symbol: firstElement + symbol(i)}
}

func (it *interpreter) element(op *decode.Op) value {
	start := it.get(op.Src).plus(op.Imm)
	index := it.get(op.Index)
	if start.symbol != constant || index.symbol != atMost || uint32(index.offset) >= maxCases || 1<<op.Shift != op.Size {
		return value{}
	}
	return it.elementOf(table{addr: start.offset, count: index.offset + 1, size: op.Size, signed: op.Signed})
}

// scaled returns an element as an addition extends and shifts it.
func (it *interpreter) scaled(element value, op *decode.Op) value {
	t := it.tables[element.symbol-firstElement]
	t.shift += op.Shift
	if op.Size == t.size {
		t.signed = op.Signed
	}
	return it.elementOf(t)
}

// cases returns where a jump to target can lead, or nil if that is not known.
func (it *interpreter) cases(target value) (addrs []uint64) {
	if !target.isElement() {
		return nil
	}
	t := it.tables[target.symbol-firstElement]
	it.steps -= int64(t.count)
	data, _ := it.program.ELF.ReadMapped(uint64(t.addr), uint64(t.count)*uint64(t.size))
	unusedBits := 64 - 8*t.size
	for element := range slices.Chunk(data, int(t.size)) {
		var word [8]byte
		copy(word[:], element)
		distance := it.machine.Order.U64(word[:])
		if t.signed {
			distance = uint64(int64(distance<<unusedBits) >> unusedBits)
		}
		addr := distance<<t.shift + uint64(target.offset)
		if it.marksAt(addr)&isStart == 0 {
			return nil
		}
		addrs = append(addrs, addr)
	}
	return addrs
}
