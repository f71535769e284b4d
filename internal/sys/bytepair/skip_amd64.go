package bytepair

// skip returns a number of bytes at the start of b at which no pair begins.
//
//go:noescape
func skip(b []byte, first, second byte) int
