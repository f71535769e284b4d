package emit

import (
	"bytes"
	"hash/maphash"
	"math/bits"

	"github.com/sframegen/sframegen/internal/sys/large"
)

// Small functions often have the very same rows. An FDE finds its rows by an offset,
// so any number of FDEs can point at one list.

// listSeed is random so that no input can force collisions. No output depends on it.
var listSeed = maphash.MakeSeed()

func (p *part) list(e *entry) []byte { return p.lists[e.RowsOff:][:e.listLen] }

func (p *part) hashLists() []uint32 {
	hashes := make([]uint32, len(p.entries))
	for i := range hashes {
		hashes[i] = uint32(maphash.Bytes(listSeed, p.list(&p.entries[i])))
	}
	return hashes
}

// listSet numbers distinct row lists. Unlike a map it takes hashes that were made
// in parallel, which counts because the set is filled on one core.
type listSet struct {
	slots []struct{ hash, id uint32 } // an id of 0 marks a free one
	lists []listPlace                 // by id
	parts []*part
}

type listPlace struct{ part, off, size uint32 }

func (b *Builder) newListSet() *listSet {
	s := &listSet{parts: b.parts}
	n := 1 << bits.Len(uint(b.NumFuncs()*3/2))
	s.slots = large.Make[struct{ hash, id uint32 }](n)[:n]
	s.lists = make([]listPlace, 1, b.NumFuncs()+1)
	return s
}

// add returns the number of e's list. New lists count up from 1.
func (s *listSet) add(part int, e *entry, hash uint32) uint32 {
	for at := hash; ; at++ {
		switch slot := &s.slots[at&uint32(len(s.slots)-1)]; {
		case slot.id == 0:
			slot.hash = hash
			slot.id = uint32(len(s.lists))
			s.lists = append(s.lists, listPlace{uint32(part), e.RowsOff, e.listLen})
			return slot.id
		case slot.hash == hash && bytes.Equal(s.list(slot.id), s.parts[part].list(e)):
			return slot.id
		}
	}
}

func (s *listSet) list(id uint32) []byte {
	place := s.lists[id]
	return s.parts[place.part].lists[place.off:][:place.size]
}

// countSharers returns, for each function of each part, how many will have its row list.
func (b *Builder) countSharers(hashes [][]uint32) [][]uint32 {
	set := b.newListSet()
	counts := make([]uint32, b.NumFuncs()+1)
	sharers := make([][]uint32, len(b.parts))
	for n, p := range b.parts {
		sharers[n] = make([]uint32, len(p.entries))
		for i := range p.entries {
			id := set.add(n, &p.entries[i], hashes[n][i])
			sharers[n][i] = id
			counts[id]++
		}
	}
	for _, part := range sharers {
		for i, id := range part {
			part[i] = counts[id]
		}
	}
	return sharers
}

// share keeps one copy of each row list, and leaves a single part.
func (b *Builder) share(hashes [][]uint32) {
	funcs := b.NumFuncs()
	whole := &part{entries: large.Make[entry](funcs), lists: large.Make[byte](b.Size() - funcs*b.layout.FDESize)}
	set := b.newListSet()
	offsets := make([]uint32, 1, funcs+1) // by id
	for n, p := range b.parts {
		for i := range p.entries {
			e := &p.entries[i]
			id := set.add(n, e, hashes[n][i])
			if int(id) == len(offsets) {
				offsets = append(offsets, uint32(len(whole.lists)))
				whole.lists = append(whole.lists, p.list(e)...)
			}
			whole.entries = append(whole.entries, *e)
			whole.entries[len(whole.entries)-1].RowsOff = offsets[id]
		}
	}
	b.parts = []*part{whole}
}
