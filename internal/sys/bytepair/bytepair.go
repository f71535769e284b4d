// Package bytepair finds two adjacent bytes in machine code. bytes.Index stops at
// every match of the first one, which there makes it several times as slow.
package bytepair

import "bytes"

// Index returns the first i at which b[i] is first and b[i+1] is second, or -1.
func Index(b []byte, first, second byte) int {
	at := skip(b, first, second)
	if i := bytes.Index(b[at:], []byte{first, second}); i >= 0 {
		return at + i
	}
	return -1
}
