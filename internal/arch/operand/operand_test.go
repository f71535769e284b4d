package operand

import (
	"strings"
	"testing"

	"github.com/sframegen/sframegen/internal/arch"
)

func TestMayBe(t *testing.T) {
	const address = "\x7c\x03\x40\x00"
	for before, want := range map[string]bool{
		"\xbf":             true,  // mov $address,%edi
		"\x8b\x04\x25":     true,  // mov address,%eax
		"\x48\xc7\x45\xf8": true,  // movq $address,-8(%rbp)
		"\x80":             false, // cmpb $0,0x40(%rbx,%rax)
	} {
		code := strings.Repeat("\x48\x89\xc7", 50) + before + address + "\xc3"
		if got := MayBe(arch.ForABI(3), []byte(code), 150+len(before)); got != want {
			t.Errorf("%x: %v", before, got)
		}
	}
}
