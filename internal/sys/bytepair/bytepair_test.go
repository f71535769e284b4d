package bytepair

import (
	"bytes"
	"testing"
)

// The filling is all the first byte or all the second, so that half a pair is everywhere.
func TestEveryPlaceInEveryLength(t *testing.T) {
	for _, pair := range [][]byte{{0x35, 0xfa}, {0xff, 0}, {0, 0x80}} {
		for _, filling := range pair {
			for size := range 200 {
				for at := range size + 1 {
					b := bytes.Repeat([]byte{filling}, size+2)
					copy(b[at:], pair) // at the last two places it is cut off
					if got, want := Index(b[:size], pair[0], pair[1]), bytes.Index(b[:size], pair); got != want {
						t.Fatalf("%x in %x: got %d, want %d", pair, b[:size], got, want)
					}
				}
			}
		}
	}
}
