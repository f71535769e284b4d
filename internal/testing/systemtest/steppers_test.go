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
	memory *os.File
}

// stopAfter sends SIGUSR2 to a process's first thread. With no delay it leaves that to the process.
func stopAfter(pid int, d time.Duration) {
	if d != 0 {
		time.AfterFunc(d, func() { _ = syscall.Tgkill(pid, pid, syscall.SIGUSR2) })
	}
}

func startNative(t *testing.T, a *arch.Arch, args []string, delay time.Duration) stepper {
	runtime.LockOSThread() // only the thread that started the process may trace it
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env, cmd.SysProcAttr = []string{}, &syscall.SysProcAttr{Ptrace: true}
	fixture.Must(0, cmd.Start())
	n := &native{arch: a, pid: cmd.Process.Pid}
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	n.wait()
	n.runFor(delay)
	n.memory = fixture.Must(os.Open(fmt.Sprintf("/proc/%d/mem", n.pid)))
	return n
}

func (n *native) processID() int { return n.pid }

func (n *native) runFor(d time.Duration) {
	stopAfter(n.pid, d)
	for stopped := false; !stopped; stopped = n.wait() == syscall.SIGUSR2 {
		fixture.Must(0, syscall.PtraceCont(n.pid, 0))
	}
}

func (n *native) wait() syscall.Signal {
	var status syscall.WaitStatus
	if fixture.Must(syscall.Wait4(n.pid, &status, 0, nil)); !status.Stopped() {
		panic(fmt.Sprintf("the process ended with status %#x", status))
	}
	return status.StopSignal()
}

func (n *native) step(deliver bool) bool {
	signal := map[bool]syscall.Signal{true: syscall.SIGUSR1}[deliver]
	if _, _, errno := syscall.Syscall6(syscall.SYS_PTRACE, syscall.PTRACE_SINGLESTEP, uintptr(n.pid), 0, uintptr(signal), 0, 0); errno != 0 {
		panic(errno)
	}
	return n.wait() == syscall.SIGUSR1
}

func (n *native) registers() sframe.Registers {
	var regs syscall.PtraceRegs
	fixture.Must(0, syscall.PtraceGetRegs(n.pid, &regs))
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
	sp     uint64
	stack  map[uint64][]byte // forgotten at each step
	code   map[uint64][]byte
}

// gdb's own numbers for SIGUSR1 and SIGUSR2.
const gdbUSR1, gdbUSR2 = "1e", "1f"

func startEmulated(t *testing.T, a *arch.Arch, root string, args []string, delay time.Duration) stepper {
	dir := fixture.Must(os.MkdirTemp("", "gdb")) // a socket's path must be short
	socket := filepath.Join(dir, "s")
	cmd := exec.Command("qemu-"+a.Name, append([]string{"-L", root, "-g", socket}, args...)...)
	cmd.Env = []string{}
	fixture.Must(0, cmd.Start())
	t.Cleanup(func() { _, _, _ = cmd.Process.Kill(), cmd.Wait(), os.RemoveAll(dir) })
	e := &emulated{arch: a, pid: cmd.Process.Pid, code: map[uint64][]byte{}}
	for tries := 0; e.conn == nil; tries++ {
		var err error
		if e.conn, err = net.Dial("unix", socket); err != nil && tries > 3000 {
			t.Fatal(err)
		}
		time.Sleep(10 * time.Millisecond)
	}
	e.reader = bufio.NewReader(e.conn)
	e.ask("qXfer:features:read:target.xml:0,100") // unlocks single registers
	e.runFor(delay)
	return e
}

func (e *emulated) processID() int { return e.pid }

func (e *emulated) runFor(d time.Duration) {
	stopAfter(e.pid, d)
	reply := ""
	for !strings.HasPrefix(reply, "T"+gdbUSR2) {
		if reply = e.ask("c"); !strings.HasPrefix(reply, "T") {
			panic("the process ended with " + reply)
		}
	}
	_, thread, _ := strings.Cut(strings.TrimSuffix(reply, ";"), "thread:")
	e.thread, e.stack, e.code = thread, map[uint64][]byte{}, map[uint64][]byte{}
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
	e.stack = map[uint64][]byte{}
	reply := e.ask(map[bool]string{false: "vCont;s", true: "vCont;S" + gdbUSR1}[deliver] + ":" + e.thread)
	if !strings.HasPrefix(reply, "T") {
		panic("the process ended with " + reply)
	}
	return strings.HasPrefix(reply, "T"+gdbUSR1)
}

func (e *emulated) registers() sframe.Registers {
	regs := decodeRegisters(e.arch, fixture.Must(hex.DecodeString(e.ask("g"))))
	e.sp, _ = regs.Get(e.arch.SP)
	return regs
}

// addFloating adds the registers in which s390x leaf functions keep FP and RA.
func (e *emulated) addFloating(regs *sframe.Registers) {
	const f0 = 35
	for i, slot := range e.arch.ExtraNote.Slots {
		regs.Set(uint16(e.arch.ExtraNote.FirstReg+i), e.arch.Order.U64(fixture.Must(hex.DecodeString(e.ask(fmt.Sprintf("p%x", f0+slot/8-1))))))
	}
}

func (e *emulated) ReadMemory(b []byte, addr uint64) bool {
	const block, nearStack = 512, 1 << 16
	cache := e.code
	if addr-e.sp+nearStack < 2*nearStack {
		cache = e.stack
	}
	for len(b) != 0 {
		base := addr / block * block
		if _, ok := cache[base]; !ok {
			cache[base], _ = hex.DecodeString(e.ask(fmt.Sprintf("m%x,%x", base, block)))
		}
		if len(cache[base]) != block {
			return false
		}
		n := copy(b, cache[base][addr-base:])
		b, addr = b[n:], addr+uint64(n)
	}
	return true
}
