package main

import (
	"encoding/binary"
	"hash/fnv"
	"os"
	"runtime"
	"strconv"
	"unsafe"
)

func main() {
	runtime.GC()
	if os.Getenv("SFCHECK") == "" {
		return
	}
	le := binary.LittleEndian
	at := func(a, n uint64) []byte { return unsafe.Slice((*byte)(unsafe.Pointer(uintptr(a))), n) }
	a, _ := os.ReadFile("/proc/self/auxv")
	aux := map[uint64]uint64{}
	for ; len(a) >= 16; a = a[16:] {
		aux[le.Uint64(a)] = le.Uint64(a[8:])
	}
	var bias uint64
	for i := uint64(0); i < aux[5]; i++ {
		p := at(aux[3]+56*i, 56)
		if le.Uint32(p) == 6 {
			bias = aux[3] - le.Uint64(p[16:])
		}
		if le.Uint32(p) == 0x6474e554 {
			h := fnv.New32a()
			h.Write(at(bias+le.Uint64(p[16:]), le.Uint64(p[40:])))
			if w := os.Getenv("SFSUM"); w == "" || w == strconv.Itoa(int(h.Sum32())) {
				return
			}
		}
	}
	os.Exit(42)
}
