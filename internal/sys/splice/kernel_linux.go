package splice

import (
	"io"
	"syscall"

	"golang.org/x/sys/unix"
)

// copyInKernel returns how many bytes it copied. It reports no error: the
// caller copies the rest itself, and meets any lasting one again.
func copyInKernel(dst io.WriterAt, off uint64, src io.ReaderAt, srcOff, size uint64) (done uint64) {
	withFD(dst, func(out int) {
		withFD(src, func(in int) {
			for done < size {
				from, to := int64(srcOff+done), int64(off+done)
				n, err := unix.CopyFileRange(in, &from, out, &to, int(min(size-done, 1<<30)), 0)
				if n <= 0 && err != unix.EINTR {
					return
				}
				done += uint64(max(n, 0))
			}
		})
	})
	return done
}

// preallocate spares ext4 its bookkeeping for every block. File systems that can
// share blocks between files must not be given new ones.
func preallocate(dst io.WriterAt, off, size uint64) {
	const worthIt = 256 << 10
	if size < worthIt {
		return
	}
	withFD(dst, func(fd int) {
		var fs unix.Statfs_t
		if unix.Fstatfs(fd, &fs) == nil && fs.Type == unix.EXT4_SUPER_MAGIC {
			_ = unix.Fallocate(fd, 0, int64(off), int64(size)) // the copy meets any real lack of room
		}
	})
}

func withFD(file any, use func(fd int)) {
	if conn, ok := file.(syscall.Conn); ok {
		if raw, err := conn.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { use(int(fd)) })
		}
	}
}
