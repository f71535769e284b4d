//go:build !linux

package splice

import "io"

func copyInKernel(io.WriterAt, uint64, io.ReaderAt, uint64, uint64) uint64 { return 0 }

func preallocate(io.WriterAt, uint64, uint64) {}
