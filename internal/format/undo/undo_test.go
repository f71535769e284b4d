package undo_test

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/sframegen/sframegen/internal/format/undo"
	"github.com/sframegen/sframegen/internal/sys/splice"
)

func restore(r *undo.Record, edited []byte) []byte {
	var out splice.Buffer
	w := splice.NewWriter(&out)
	r.WriteRanges(w, bytes.NewReader(edited))
	r.WritePatches(w)
	return out.Bytes
}

// The bytes follow from the package's description of the format.
func TestEncoding(t *testing.T) {
	encoded := []byte("\x06" + "\x01\x01\x03\x02" + "\x01\x02\x01Z" + "\x04\x03\x02\x01\x19\x00\x00\x00SFundo\x00\x01")
	r, err := undo.Decode(encoded)
	if err != nil || string(restore(r, []byte("abcdef"))) != "\x00cZe\x00\x00" || r.Checksum != 0x01020304 || !bytes.Equal(r.Encode(), encoded) {
		t.Errorf("%+v, %v", r, err)
	}
}

func TestAnyDifferencesAreUndone(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 7))
	for range 500 {
		original, edited := make([]byte, 1+random.IntN(40)), make([]byte, 40)
		for i := range original {
			original[i], edited[i] = byte(random.IntN(2)), byte(random.IntN(2))
		}
		r := &undo.Record{Size: uint64(len(original))}
		for at := 0; at < len(original); {
			end := min(at+1+random.IntN(9), len(original))
			r.AddRange(undo.Range{Off: uint64(at), Size: uint64(end - at), From: uint64(at)})
			r.AddDifferences(uint64(at), original[at:end], edited[at:end])
			at = end
		}
		decoded, err := undo.Decode(r.Encode())
		if err != nil || !bytes.Equal(restore(decoded, edited), original) {
			t.Fatalf("%x from %x: %+v, %v", original, edited, decoded, err)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add((&undo.Record{Size: 9, Ranges: []undo.Range{{Off: 1, Size: 4}}, Patches: []undo.Patch{{Off: 2, Bytes: []byte("ab")}}}).Encode())
	f.Fuzz(func(t *testing.T, b []byte) {
		r, err := undo.Decode(b)
		if err == nil && r.Size < 1<<16 && len(restore(r, b)) != int(r.Size) {
			t.Errorf("%+v does not give its size", r)
		}
	})
}
