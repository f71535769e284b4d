//go:build !linux

package large

func prepare([]byte) {}
