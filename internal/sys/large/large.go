// Package large allocates big slices that will be filled at once.
package large

import (
	"sync/atomic"
	"unsafe"
)

var advises atomic.Bool

// AdviseKernel lets Make have its memory mapped in one go, and in huge pages: a
// fault for every 4 KiB is otherwise up to a tenth of a large conversion's time.
// The advice outlives the slice, so only the owner of the heap, a main package, may call this.
func AdviseKernel() { advises.Store(true) }

// Make returns an empty slice with this capacity.
func Make[T any](capacity int) []T {
	const worthACall = 32 << 10
	s := make([]T, 0, capacity)
	if size := uintptr(capacity) * unsafe.Sizeof(*new(T)); size >= worthACall && advises.Load() {
		prepare(unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), size))
	}
	return s
}
