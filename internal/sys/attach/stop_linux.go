package attach

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Threads are stopped with PTRACE_SEIZE and PTRACE_INTERRUPT, which send no signal. So
// nothing is left to undo if we are killed: the kernel then lets them run again. A process
// that was stopped by a signal before stays stopped.

// patience is how long a thread may take to stop. One that waits for a disk does not until that answers.
const patience = 2 * time.Second

// While calls read while all threads of the process are stopped. extraSet is the number of
// a further register set to fetch, or 0.
func While(pid int, extraSet uint32, read func(*Process) error) error {
	done := make(chan error)
	go func() {
		// Only the thread that has seized another may control it. It is never unlocked, so
		// it ends with this goroutine, which also frees any thread that has not stopped in time.
		runtime.LockOSThread()
		t := &tracer{pid: pid, pending: map[int]unix.Signal{}}
		err := t.run(extraSet, read)
		t.release()
		done <- err
	}()
	return <-done
}

type tracer struct {
	pid     int
	stopped []int
	pending map[int]unix.Signal // for each thread that has been seen, the signal that it was about to take
}

func (t *tracer) run(extraSet uint32, read func(*Process) error) error {
	const generalSet = 1
	err := t.stopAll()
	if err != nil {
		return err
	}
	p := &Process{}
	for _, id := range t.stopped {
		p.Threads = append(p.Threads, Thread{id, registerSet(id, generalSet), registerSet(id, extraSet)})
	}
	// The first thread may have ended, and then shows no memory.
	p.Memory, err = OpenMemory(strconv.Itoa(t.stopped[0]))
	if err != nil {
		return err
	}
	return errors.Join(read(p), p.Memory.Close())
}

// stopAll goes on until no thread is left that could start another.
func (t *tracer) stopAll() error {
	for seen := -1; seen != len(t.pending); {
		seen = len(t.pending)
		tasks, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", t.pid))
		if err != nil {
			return errors.New("there is no such process")
		}
		for _, task := range tasks {
			id, _ := strconv.Atoi(task.Name())
			err = t.stop(id)
			if err != nil {
				return err
			}
		}
	}
	if len(t.stopped) == 0 {
		return errors.New("it has ended")
	}
	slices.Sort(t.stopped)
	return nil
}

func (t *tracer) stop(id int) error {
	if _, isSeen := t.pending[id]; isSeen {
		return nil
	}
	t.pending[id] = 0
	err := unix.PtraceSeize(id)
	if err == nil {
		err = unix.PtraceInterrupt(id)
	}
	switch {
	case err == nil:
		return t.awaitStop(id)
	case errors.Is(err, unix.ESRCH) || hasEnded(id):
		return nil
	}
	return fmt.Errorf("thread %d cannot be stopped: %w; that takes the right to debug it (see kernel.yama.ptrace_scope), and no other debugger", id, err)
}

func hasEnded(id int) bool {
	_, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", id))
	return errors.Is(err, os.ErrNotExist)
}

func (t *tracer) awaitStop(id int) error {
	for start := time.Now(); time.Since(start) < patience; time.Sleep(time.Since(start) / 4) {
		var status unix.WaitStatus
		changed, err := unix.Wait4(id, &status, unix.WALL|unix.WNOHANG, nil)
		switch {
		case errors.Is(err, unix.EINTR) || err == nil && changed == 0:
			continue
		case err != nil || !status.Stopped():
			return nil //nolint:nilerr // the thread has ended
		case status>>16 != unix.PTRACE_EVENT_STOP:
			t.pending[id] = status.StopSignal()
		}
		t.stopped = append(t.stopped, id)
		return nil
	}
	return fmt.Errorf("thread %d has not stopped in %v; it may be waiting for a device", id, patience)
}

func (t *tracer) release() {
	for _, id := range t.stopped {
		// This fails only for a thread that has been killed meanwhile.
		_, _, _ = unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_DETACH, uintptr(id), 0, uintptr(t.pending[id]), 0, 0)
	}
}

func registerSet(id int, set uint32) []byte {
	const room = 1024
	b := make([]byte, room)
	vector := unix.Iovec{Base: &b[0]}
	vector.SetLen(room)
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GETREGSET, uintptr(id), uintptr(set), uintptr(unsafe.Pointer(&vector)), 0, 0)
	if errno != 0 {
		return nil
	}
	return b[:vector.Len]
}
