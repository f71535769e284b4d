//go:build !amd64

package bytepair

func skip([]byte, byte, byte) int { return 0 }
