//go:build tools

package systemtest

import (
	"bufio"
	"debug/elf"
	"flag"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/arch/decode"
	"github.com/sframegen/sframegen/internal/format/wire"
	"github.com/sframegen/sframegen/internal/testing/fixture"
)

var moreLibraries = flag.String("libraries", "", "more files to hold the decoder against objdump on, separated by spaces")

// listed is an instruction as objdump shows it.
type listed struct {
	addr               uint64
	length             int
	mnemonic, operands string
}

// Every instruction of real libraries has objdump's length, flow and target, and
// writes the general register that objdump shows as its destination.
func TestDecoderAgainstObjdump(t *testing.T) {
	paths := append(strings.Fields(*moreLibraries),
		"/usr/lib/x86_64-linux-gnu/libc.so.6", "/usr/lib/x86_64-linux-gnu/libm.so.6", "/usr/lib/x86_64-linux-gnu/libdav1d.so.6",
		"/usr/aarch64-linux-gnu/lib/libc.so.6", "/usr/aarch64-linux-gnu/lib/libm.so.6")
	for _, path := range paths {
		t.Run(path, func(t *testing.T) {
			t.Parallel()
			f := fixture.Must(elf.Open(path))
			defer f.Close()
			text := f.Section(".text")
			code, machine := fixture.Must(text.Data()), decode.For(arch.ForELF(f.Machine, wire.Order{}))
			var in decode.Inst
			total, unknown, wrong := 0, 0, 0
			for l := range disassemble(t, f.Machine, path) {
				total++
				machine.Decode(&in, code[l.addr-text.Addr:], l.addr)
				if in.Flow == decode.Invalid {
					unknown++
				} else if problem := disagreement(machine, &in, l); problem != "" {
					wrong++
					if wrong <= 10 {
						t.Errorf("%#x %s %s: %s", l.addr, l.mnemonic, l.operands, problem)
					}
				}
			}
			t.Logf("%d instructions, %d unknown, %d wrong", total, unknown, wrong)
			if total < 10000 || unknown > total/1000 {
				t.Errorf("%d of %d instructions are unknown", unknown, total)
			}
		})
	}
}

var prefixes = regexp.MustCompile(`^((lock|rep\w*|bnd|notrack|data16|addr32|[c-gs]s|rex[.A-Z]*|\{\w+\})(\s+|$))+`)

func disassemble(t *testing.T, machine elf.Machine, path string) func(yield func(listed) bool) {
	cmd := exec.Command("objdump", "-dzj.text", "--insn-width=15", "-Mintel", path)
	if machine == elf.EM_AARCH64 {
		cmd = exec.Command("aarch64-linux-gnu-objdump", "-dzj.text", path)
	}
	lines := bufio.NewScanner(fixture.Must(cmd.StdoutPipe()))
	fixture.Must(0, cmd.Start())
	return func(yield func(listed) bool) {
		for lines.Scan() {
			fields := strings.SplitN(lines.Text(), "\t", 3)
			if len(fields) != 3 {
				continue
			}
			words := strings.Fields(prefixes.ReplaceAllString(fields[2], ""))
			if len(words) == 0 || strings.Contains(fields[2], "bad") || words[0][0] == '.' {
				continue
			}
			addr := fixture.Must(strconv.ParseUint(strings.Trim(fields[0], " :"), 16, 64))
			yield(listed{addr, len(strings.ReplaceAll(fields[1], " ", "")) / 2, words[0], strings.Join(words[1:], " ")})
		}
		if err := cmd.Wait(); err != nil {
			t.Error(err)
		}
	}
}

var (
	flows = map[decode.Flow]*regexp.Regexp{
		decode.Jump: regexp.MustCompile(`^(jmp|b)$`), decode.IndirectJump: regexp.MustCompile(`^(jmp|br\w*)$`),
		decode.Call: regexp.MustCompile(`^(call|bl)$`), decode.IndirectCall: regexp.MustCompile(`^(call|blr\w*)$`),
		decode.Branch: regexp.MustCompile(`^(j\w+|loop\w*|xbegin|bc?\.\w+|[ct]bn?z)$`), decode.Return: regexp.MustCompile(`^ret(a[ab])?$`),
		decode.Trap: regexp.MustCompile(`^(ud[012f]|int3|hlt|brk)$`), decode.SystemCall: regexp.MustCompile(`^(syscall|svc)$`),
	}
	anyFlow = regexp.MustCompile(`^(j\w+|loop\w*|call|ret\w*|b|bl|br|blr|b\.\w+|[ct]bn?z|syscall|svc|ud2|int3|hlt|brk)$`)
	// onlyReads are the instructions whose first operand is no destination.
	onlyReads = regexp.MustCompile(`^(c?cm[pn]|te?st|bt|push|i?div|i?mul|nop|outs?|scas|wr[fg]sbase|incssp.|xchg|umonitor|umwait|tpause|` +
		`st(r|p|ur|np|l?lr|gp|lur|tr|z?2?g|add|clr|set|eor)[bhl]?|swp\w*|ld(add|clr|set|eor|[su]m)\w*|ctermeq|ctermne)$`)
	x86Names = map[string]decode.Reg{"a": 0, "d": 1, "c": 2, "b": 3, "si": 4, "di": 5, "bp": 6, "sp": 7}
	x86Name  = regexp.MustCompile(`^(?:[re]?([abcd])[xlh]|[re]?(si|di|bp|sp)l?|r(\d+)[dwb]?)$`)
	a64Name  = regexp.MustCompile(`^(?:[wx](\d+)|w?(sp))$`)
)

// generalRegister returns the number of an operand that is one.
func generalRegister(m *decode.Machine, operand string) (decode.Reg, bool) {
	if m.HasLinkRegister {
		match := a64Name.FindStringSubmatch(operand)
		if match == nil {
			return 0, false
		}
		number, _ := strconv.Atoi(match[1])
		return map[bool]decode.Reg{false: decode.Reg(number), true: 31}[match[2] != ""], true
	}
	match := x86Name.FindStringSubmatch(operand)
	if match == nil {
		return 0, false
	}
	number, _ := strconv.Atoi(match[3])
	return x86Names[match[1]+match[2]] + decode.Reg(number), true
}

func disagreement(m *decode.Machine, in *decode.Inst, l listed) string {
	isWaitingX87 := l.mnemonic[0] == 'f' && in.Length == 1 // objdump joins fwait to what follows
	switch pattern := flows[in.Flow]; {
	case isWaitingX87:
		return ""
	case int(in.Length) != l.length:
		return "length " + strconv.Itoa(int(in.Length))
	case pattern == nil && anyFlow.MatchString(l.mnemonic), pattern != nil && !pattern.MatchString(l.mnemonic):
		return "flow " + strconv.Itoa(int(in.Flow))
	case in.Flow == decode.Jump || in.Flow == decode.Call || in.Flow == decode.Branch:
		if !strings.Contains(l.operands, strconv.FormatUint(in.Target, 16)) {
			return "target " + strconv.FormatUint(in.Target, 16)
		}
		return ""
	case in.Flow != decode.Next:
		return ""
	}
	first, _, _ := strings.Cut(l.operands, ",")
	if r, ok := generalRegister(m, first); ok && !onlyReads.MatchString(l.mnemonic) && !in.Writes(r) && !strings.HasSuffix(l.operands, ",0x0") {
		return "it does not write " + first
	}
	// The reverse matters for the registers that a frame depends on.
	for _, r := range []decode.Reg{decode.Reg(m.SP), decode.Reg(m.FP)} {
		names := func(word string) bool {
			number, ok := generalRegister(m, word)
			return ok && number == r
		}
		isNamed := slices.ContainsFunc(strings.FieldsFunc(l.operands, func(c rune) bool { return strings.ContainsRune(", []!+-", c) }), names)
		if in.Writes(r) && !isNamed && !strings.HasPrefix(l.mnemonic, "p") && l.mnemonic != "leave" {
			return "it writes " + m.RegisterName(uint16(r))
		}
	}
	return ""
}
