package flow

import (
	"math/bits"
	"math/rand/v2"
)

// addrMap is a map from addresses. Every function needs a few small ones, and Go's
// maps are slow to fill and to empty. The zero value is empty.
type addrMap[V any] struct {
	cells []addrCell[V] // a power of two, of which at most half are in use
	used  int
	shift uint8
	// Only the cells of the current era count, so emptying the map need not touch any.
	era uint32
}

type addrCell[V any] struct {
	addr  uint64
	era   uint32
	value V
}

// scatter is not known in advance, so that no file can be made whose addresses all collide.
var scatter = rand.Uint64() | 1

// cell returns the one that holds addr, or the free one that would.
func (m *addrMap[V]) cell(addr uint64) *addrCell[V] {
	const golden = 0x9e3779b97f4a7c15
	high, low := bits.Mul64(addr*golden, scatter)
	for i := int((high ^ low) >> (m.shift & 63)); ; i = (i + 1) & (len(m.cells) - 1) {
		cell := &m.cells[i]
		if cell.era != m.era || cell.addr == addr {
			return cell
		}
	}
}

func (m *addrMap[V]) get(addr uint64) (value V, isThere bool) {
	if m.used == 0 {
		return value, false
	}
	cell := m.cell(addr)
	if cell.era != m.era {
		return value, false
	}
	return cell.value, true
}

func (m *addrMap[V]) has(addr uint64) bool { return m.used != 0 && m.cell(addr).era == m.era }

// place returns the value of addr, which is zero if it is new. It is valid until the next is added.
func (m *addrMap[V]) place(addr uint64) (value *V, isNew bool) {
	if 2*m.used >= len(m.cells) {
		m.grow()
	}
	cell := m.cell(addr)
	if cell.era == m.era {
		return &cell.value, false
	}
	*cell = addrCell[V]{addr: addr, era: m.era}
	m.used++
	return &cell.value, true
}

func (m *addrMap[V]) set(addr uint64, value V) {
	place, _ := m.place(addr)
	*place = value
}

func (m *addrMap[V]) grow() {
	const fewest = 64
	old := *m
	size := max(fewest, 4*len(old.cells))
	*m = addrMap[V]{cells: make([]addrCell[V], size), shift: uint8(64 - bits.TrailingZeros(uint(size))), era: 1}
	for i := range old.cells {
		if old.cells[i].era == old.era {
			m.set(old.cells[i].addr, old.cells[i].value)
		}
	}
}

func (m *addrMap[V]) empty() {
	m.used = 0
	m.era++
	if m.era == 0 {
		*m = addrMap[V]{}
	}
}

// addrSet is a set of addresses.
type addrSet struct{ addrMap[struct{}] }

func (s *addrSet) add(addr uint64) { s.place(addr) }
