package large

import (
	"os"
	"syscall"
	"unsafe"
)

func prepare(b []byte) {
	const hugePage, populateWrite = 2 << 20, 23 // MADV_POPULATE_WRITE came with Linux 5.14
	advise(b, hugePage, syscall.MADV_HUGEPAGE)
	advise(b, os.Getpagesize(), populateWrite)
}

// advise applies to the pages of this size that lie wholly in b.
func advise(b []byte, page, advice int) {
	skip := int(-uintptr(unsafe.Pointer(unsafe.SliceData(b))) % uintptr(page))
	if len(b)-skip >= page {
		_ = syscall.Madvise(b[skip:][:(len(b)-skip)/page*page], advice) // only a hint
	}
}
