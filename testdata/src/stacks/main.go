// Stacks prints the return addresses that the runtime finds, stops itself, and then
// keeps prologues, epilogues, assembly and the allocator busy.
package main

import (
	"crypto/sha256"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"sort"
	"strings"
	"syscall"
)

func init() { runtime.LockOSThread() }

var sink int

//go:noinline
func largeFrame(n int) int {
	var words [9001]int
	words[n%len(words)] = n
	return words[n%7] + len(fmt.Sprint(n))
}

// withoutInlining leaves out the addresses that the runtime makes up for the callers of inlined functions.
func withoutInlining(callers []uintptr) (real []uintptr) {
	isMadeUp := false
	for _, pc := range callers {
		if !isMadeUp {
			real = append(real, pc)
		}
		frame, _ := runtime.CallersFrames([]uintptr{pc}).Next()
		isMadeUp = frame.Func == nil
	}
	return real
}

//go:noinline
func stopAt(depth int) {
	if depth > 0 {
		stopAt(depth - 1)
		sink++
		return
	}
	callers := make([]uintptr, 32)
	callers = withoutInlining(callers[:runtime.Callers(2, callers)])
	_ = os.WriteFile(os.Args[1], []byte(strings.Trim(fmt.Sprintf("%x", callers), "[]")), 0o600)
	_ = syscall.Tgkill(syscall.Getpid(), syscall.Gettid(), syscall.SIGUSR2)
}

var nowhere *int

// faults stops in a deferred function, below the call of sigpanic that the runtime fakes.
//
//go:noinline
func faults() {
	defer func() {
		stopAt(3)
		_ = recover()
	}()
	sink += largeFrame(1) + *nowhere
}

//go:noinline
func work(n int) {
	defer func() { sink += len(fmt.Sprint(recover())) }()
	words := strings.Fields(fmt.Sprintf("%d %x %v", n, sha256.Sum256([]byte{byte(n)}), map[int]bool{n: true}))
	sort.Strings(words)
	if n%8 == 0 {
		sink += largeFrame(n)
	}
	panic(words[0])
}

func main() {
	runtime.MemProfileRate = 4096
	debug.SetGCPercent(-1)
	sink += largeFrame(0) // grows the stack
	faults()
	for n := 0; n < 1000; n++ {
		work(n)
	}
	if profile, err := os.Create("heap.pprof"); err == nil {
		// Older versions of Go may not have taken a single sample so far.
		runtime.MemProfileRate = 1
		work(1)
		runtime.GC()
		_ = pprof.Lookup("allocs").WriteTo(profile, 0)
	}
	fmt.Println("done")
}
