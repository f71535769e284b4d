// Package large allocates big slices that will be filled at once.
package large

import "unsafe"

// Make returns an empty slice with this capacity. Where the system allows, its
// memory is mapped in one go, and in huge pages: a fault for every 4 KiB is
// otherwise a tenth of the time that a large conversion takes.
func Make[T any](capacity int) []T {
	const worthACall = 32 << 10
	s := make([]T, 0, capacity)
	if size := uintptr(capacity) * unsafe.Sizeof(*new(T)); size >= worthACall {
		prepare(unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), size))
	}
	return s
}
