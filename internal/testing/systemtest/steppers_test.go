//go:build tools

package systemtest

import (
	"bufio"
	"encoding/hex"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/testing/fixture"
	"github.com/sframegen/sframegen/sframe"
)

// stepper controls a process that has stopped itself with SIGUSR2.
type stepper interface {
	// step runs one instruction, or enters the handler of a signal that is
	// pending. It reports whether a signal is pending now.
	step(deliver bool) (pending bool)
	// runFor lets the process run freely, and stops it again.
	runFor(d time.Duration)
	processID() int
	registers() sframe.Registers
	ReadMemory(b []byte, addr uint64) bool
}

// Both ptrace and the gdb stub lay the registers out as a core does.
func decodeRegisters(a *arch.Arch, b []byte) sframe.Registers {
	regs := sframe.Registers{PC: a.Order.U64(b[a.Thread.PC:])}
	for n, slot := range a.Thread.Slots {
		regs.Set(uint16(n), a.Order.U64(b[slot:]))
	}
	return regs
}

type native struct {
	arch   *arch.Arch
	pid    int
	thread int // that is being stepped
	memory *os.File
}

// stopAfter sends a signal to a thread. With no delay it leaves that to the process.
func stopAfter(pid, thread int, signal syscall.Signal, d time.Duration) {
	if d != 0 {
		time.AfterFunc(d, func() { _ = syscall.Tgkill(pid, thread, signal) })
	}
}

// busiestThread returns the thread of a process that has used most CPU time.
func busiestThread(pid int) (busiest int) {
	most := -1
	for _, task := range fixture.Must(os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))) {
		times := fixture.Must(os.ReadFile(fmt.Sprintf("/proc/%d/task/%s/schedstat", pid, task.Name())))
		used := fixture.Must(strconv.Atoi(strings.Fields(string(times))[0]))
		if used > most {
			most = used
			busiest = fixture.Must(strconv.Atoi(task.Name()))
		}
	}
	return busiest
}

func startNative(t *testing.T, a *arch.Arch, args []string, delay time.Duration) stepper {
	runtime.LockOSThread() // only the thread that started the process may trace it
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env, cmd.SysProcAttr = []string{}, &syscall.SysProcAttr{Ptrace: true}
	fixture.Must(0, cmd.Start())
	n := &native{arch: a, pid: cmd.Process.Pid, thread: cmd.Process.Pid}
	t.Cleanup(func() { _ = cmd.Process.Kill() })
	n.wait()
	n.runFor(delay)
	if delay != 0 && busiestThread(n.pid) != n.pid {
		fixture.Must(0, syscall.PtraceDetach(n.pid))
		n.thread = busiestThread(n.pid)
		fixture.Must(0, syscall.PtraceAttach(n.thread))
		n.wait()
	}
	n.memory = fixture.Must(os.Open(fmt.Sprintf("/proc/%d/mem", n.pid)))
	return n
}

func (n *native) processID() int { return n.pid }

func (n *native) runFor(d time.Duration) {
	stopAfter(n.pid, n.thread, syscall.SIGUSR2, d)
	for signal := syscall.Signal(0); signal != syscall.SIGUSR2; signal = n.wait() {
		if signal != syscall.SIGSEGV { // without its handler, a fault would repeat for ever
			signal = 0
		}
		fixture.Must(0, syscall.PtraceCont(n.thread, int(signal)))
	}
}

func (n *native) wait() syscall.Signal {
	var status syscall.WaitStatus
	if fixture.Must(syscall.Wait4(n.thread, &status, syscall.WALL, nil)); !status.Stopped() {
		panic(fmt.Sprintf("the process ended with status %#x", status))
	}
	return status.StopSignal()
}

func (n *native) step(deliver bool) bool {
	signal := map[bool]syscall.Signal{true: syscall.SIGUSR1}[deliver]
	if _, _, errno := syscall.Syscall6(syscall.SYS_PTRACE, syscall.PTRACE_SINGLESTEP, uintptr(n.thread), 0, uintptr(signal), 0, 0); errno != 0 {
		panic(errno)
	}
	return n.wait() == syscall.SIGUSR1
}

func (n *native) registers() sframe.Registers {
	var regs syscall.PtraceRegs
	fixture.Must(0, syscall.PtraceGetRegs(n.thread, &regs))
	return decodeRegisters(n.arch, unsafe.Slice((*byte)(unsafe.Pointer(&regs)), unsafe.Sizeof(regs)))
}

func (n *native) ReadMemory(b []byte, addr uint64) bool {
	_, err := n.memory.ReadAt(b, int64(addr))
	return err == nil
}

// emulated speaks gdb's remote protocol to qemu-user.
type emulated struct {
	arch   *arch.Arch
	pid    int
	thread string // that stopped
	conn   net.Conn
	reader *bufio.Reader
	memory *os.File
}

// gdb's own numbers for the signals.
const gdbQUIT, gdbSEGV, gdbUSR1, gdbUSR2 = "03", "0b", "1e", "1f"

func startEmulated(t *testing.T, a *arch.Arch, root string, args []string, delay time.Duration) stepper {
	dir := fixture.Must(os.MkdirTemp("", "gdb")) // a socket's path must be short
	socket := filepath.Join(dir, "s")
	cmd := exec.Command("qemu-"+a.Name, append([]string{"-L", root, "-g", socket}, args...)...)
	cmd.Env = []string{}
	cmd.Stderr = os.Stderr
	fixture.Must(0, cmd.Start())
	t.Cleanup(func() { _, _, _ = cmd.Process.Kill(), cmd.Wait(), os.RemoveAll(dir) })
	e := &emulated{arch: a, pid: cmd.Process.Pid}
	for tries := 0; e.conn == nil; tries++ {
		var err error
		if e.conn, err = net.Dial("unix", socket); err != nil && tries > 3000 {
			t.Fatal(err)
		}
		time.Sleep(10 * time.Millisecond)
	}
	e.memory = fixture.Must(os.Open(fmt.Sprintf("/proc/%d/mem", e.pid)))
	e.reader = bufio.NewReader(e.conn)
	e.ask("qXfer:features:read:target.xml:0,100") // unlocks single registers
	e.runFor(delay)
	return e
}

func (e *emulated) processID() int { return e.pid }

func (e *emulated) runFor(d time.Duration) {
	stopAfter(e.pid, e.pid, syscall.SIGQUIT, d) // newer versions of qemu just die of an unhandled SIGUSR2
	reply := ""
	for !strings.HasPrefix(reply, "T"+gdbUSR2) && !strings.HasPrefix(reply, "T"+gdbQUIT) {
		command := "c"
		if strings.HasPrefix(reply, "T"+gdbSEGV) {
			command = "C" + gdbSEGV
		}
		reply = e.ask(command)
		if !strings.HasPrefix(reply, "T") {
			panic("the process ended with " + reply)
		}
	}
	_, thread, _ := strings.Cut(strings.TrimSuffix(reply, ";"), "thread:")
	e.thread = thread
}

func (e *emulated) ask(packet string) string {
	sum := byte(0)
	for _, b := range []byte(packet) {
		sum += b
	}
	fixture.Must(fmt.Fprintf(e.conn, "$%s#%02x", packet, sum))
	fixture.Must(e.reader.ReadString('$'))
	reply := fixture.Must(e.reader.ReadString('#'))
	fixture.Must(e.reader.Discard(2))
	fixture.Must(e.conn.Write([]byte("+")))
	return strings.TrimSuffix(reply, "#")
}

func (e *emulated) step(deliver bool) bool {
	reply := e.ask(map[bool]string{false: "vCont;s", true: "vCont;S" + gdbUSR1}[deliver] + ":" + e.thread)
	if !strings.HasPrefix(reply, "T") {
		panic("the process ended with " + reply)
	}
	return strings.HasPrefix(reply, "T"+gdbUSR1)
}

func (e *emulated) registers() sframe.Registers {
	return decodeRegisters(e.arch, fixture.Must(hex.DecodeString(e.ask("g"))))
}

// addFloating adds the registers in which s390x leaf functions keep FP and RA.
func (e *emulated) addFloating(regs *sframe.Registers) {
	const f0 = 35
	for i, slot := range e.arch.ExtraNote.Slots {
		regs.Set(uint16(e.arch.ExtraNote.FirstReg+i), e.arch.Order.U64(fixture.Must(hex.DecodeString(e.ask(fmt.Sprintf("p%x", f0+slot/8-1))))))
	}
}

// ReadMemory asks the kernel, which is much faster than asking qemu. A guest has the addresses of its host.
func (e *emulated) ReadMemory(b []byte, addr uint64) bool {
	_, err := e.memory.ReadAt(b, int64(addr))
	return err == nil
}
