package arch

import (
	"encoding/hex"
	"testing"
)

// The encodings are llvm-mc's.
func TestEndsInCall(t *testing.T) {
	const end = 0x1000
	isCode := func(addr uint64) bool { return addr < 0x2000 }
	for _, c := range []struct {
		arch        *Arch
		code, words string
		want        bool
	}{
		{&x8664, "50e8f0ffffff", "call .-11", true},
		{&x8664, "e8000000c3", "the end of an operand, and ret", false},
		{&x8664, "ffd0", "call *%rax", true},
		{&x8664, "41ff1424", "call *(%r12)", true},
		{&x8664, "ff5008", "call *8(%rax)", true},
		{&x8664, "ff542408", "call *8(%rsp)", true},
		{&x8664, "ff1578563412", "call *n(%rip)", true},
		{&x8664, "ff14c578563412", "call *n(,%rax,8)", true},
		{&x8664, "ff942478563412", "call *n(%rsp)", true},
		{&x8664, "ff2578563412", "jmp *n(%rip)", false},
		{&x8664, "ffd0c3", "call *%rax; ret", false},
		{&aarch64, "fdffff97", "bl", true},
		{&aarch64, "00003fd6", "blr x0", true},
		{&aarch64, "01083fd7", "blraa x0, x1", true},
		{&aarch64, "fdffff17", "b", false},
		{&aarch64, "00001fd6", "br x0", false},
		{&s390x, "c0e500000010", "brasl %r14", true},
		{&s390x, "0de1", "basr %r14, %r1", true},
		{&s390x, "c0f400000010", "jg", false},
		{&s390x, "07fe", "br %r14", false},
	} {
		code, _ := hex.DecodeString(c.code)
		if got := c.arch.EndsInCall(code, end, isCode); got != c.want {
			t.Errorf("%s: %s: got %v", c.arch.Name, c.words, got)
		}
	}
}
