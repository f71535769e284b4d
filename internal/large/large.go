// Package large allocates big slices that will be filled at once.
package large

import "unsafe"

const hugePage = 2 << 20

// Make returns an empty slice with this capacity. Where the system offers huge
// pages on request it asks for them: a fault for every 4 KiB is otherwise a tenth
// of the time that a large conversion takes.
func Make[T any](capacity int) []T {
	s := make([]T, 0, capacity)
	start := unsafe.Pointer(unsafe.SliceData(s))
	size, skip := uintptr(capacity)*unsafe.Sizeof(*new(T)), -uintptr(start)%hugePage
	if size >= skip+hugePage {
		adviseHugePages(unsafe.Slice((*byte)(unsafe.Add(start, skip)), (size-skip)/hugePage*hugePage))
	}
	return s
}
