// Stacks prints the return addresses that the runtime finds, stops itself, and then
// keeps prologues, epilogues, assembly and the allocator busy.
package main

import (
	"crypto/sha256"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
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

//go:noinline
func stopAt(depth int) {
	if depth > 0 {
		stopAt(depth - 1)
		sink++
		return
	}
	callers := make([]uintptr, 32)
	callers = callers[:runtime.Callers(2, callers)]
	_ = os.WriteFile(os.Args[1], []byte(strings.Trim(fmt.Sprintf("%x", callers), "[]")), 0o600)
	_ = syscall.Tgkill(syscall.Getpid(), syscall.Gettid(), syscall.SIGUSR2)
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
	debug.SetGCPercent(-1)
	sink += largeFrame(0) // grows the stack
	stopAt(3)
	for n := 0; n < 1000; n++ {
		work(n)
	}
	fmt.Println("done")
}
