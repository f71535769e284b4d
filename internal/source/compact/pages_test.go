package compact

import (
	"encoding/binary"
	"slices"
	"testing"
)

func TestBothKindsOfPage(t *testing.T) {
	var data []byte
	for _, word := range []uint32{
		1, 28, 1, 0, 0, 32, 3, // header
		0xc0,                                    // the common encoding
		0x100, 68, 0, 0x200, 92, 0, 0x300, 0, 0, // index
		pageRegular, 2<<16 | 8, 0x100, 0xa1, 0x180, 0xa2,
		pageCompressed, 2<<16 | 12, 1<<16 | 20, 1 << 24, 0x40, 0xb1,
	} {
		data = binary.LittleEndian.AppendUint32(data, word)
	}
	want := []encoded{{0x100, 0xa1}, {0x180, 0xa2}, {0x200, 0xb1}, {0x240, 0xc0}, {0x300, 0}}
	if got, err := readEntries(data); err != nil || !slices.Equal(got, want) {
		t.Errorf("%x, %v", got, err)
	}
	if _, err := readEntries(data[:len(data)-4]); err == nil {
		t.Error("a cut table is accepted")
	}
}
