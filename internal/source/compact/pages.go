package compact

import (
	"encoding/binary"
	"fmt"
)

// __unwind_info has two levels. An index lists pages, and each page lists the
// functions of a stretch of code: in full, or compressed to a 24-bit offset and
// the number of an encoding.

// encoded is an entry of __unwind_info. It reaches to the next one.
type encoded struct {
	offset   uint32 // from the Mach-O header
	encoding uint32
}

const (
	pageRegular    = 2
	pageCompressed = 3
	indexEntrySize = 12
)

// table reads __unwind_info. After the first error every read returns zero.
type table struct {
	data []byte
	err  error
}

func (t *table) fail(at uint64, format string, args ...any) {
	if t.err == nil {
		t.err = fmt.Errorf("__unwind_info: offset %#x: %s", at, fmt.Sprintf(format, args...))
	}
}

func (t *table) u32(at uint64) uint64 {
	if t.err != nil || at+4 > uint64(len(t.data)) {
		t.fail(at, "past the end of the section")
		return 0
	}
	return uint64(binary.LittleEndian.Uint32(t.data[at:]))
}

// array reads a 16-bit offset from the page's start and a 16-bit count.
func (t *table) array(page, at uint64) (start, count uint64) {
	both := t.u32(at)
	return page + both&0xffff, both >> 16
}

// readEntries returns the entries in ascending order, and a last one that only marks the end.
func readEntries(data []byte) ([]encoded, error) {
	t := &table{data: data}
	if version := t.u32(0); version != 1 {
		t.fail(0, "unknown version %d", version)
	}
	index := t.u32(20)
	pages := t.u32(24)
	var entries []encoded
	for i := uint64(0); i < pages && t.err == nil; i++ {
		at := index + i*indexEntrySize
		if i == pages-1 {
			entries = append(entries, encoded{offset: uint32(t.u32(at))})
		} else {
			entries = t.appendPage(entries, t.u32(at+4), t.u32(at))
		}
		if len(entries) > len(data)/4 {
			t.fail(at, "pages overlap")
		}
	}
	for i := 1; i < len(entries); i++ {
		if entries[i].offset < entries[i-1].offset {
			t.fail(index, "the entry for function offset %#x is out of order", entries[i].offset)
		}
	}
	return entries, t.err
}

func (t *table) appendPage(entries []encoded, page, firstFunction uint64) []encoded {
	start, count := t.array(page, page+4)
	switch kind := t.u32(page); kind {
	case pageRegular:
		for i := range count {
			entries = append(entries, encoded{uint32(t.u32(start + 8*i)), uint32(t.u32(start + 8*i + 4))})
		}
	case pageCompressed:
		common := t.u32(4)
		commonCount := t.u32(8)
		own, ownCount := t.array(page, page+8)
		for i := range count {
			entry := t.u32(start + 4*i)
			n := entry >> 24
			at := common + 4*n
			if n >= commonCount+ownCount {
				t.fail(start+4*i, "there is no encoding %d", n)
			} else if n >= commonCount {
				at = own + 4*(n-commonCount)
			}
			entries = append(entries, encoded{uint32(firstFunction + entry&0xffffff), uint32(t.u32(at))})
		}
	default:
		t.fail(page, "unknown page kind %d", kind)
	}
	return entries
}
