package flow

import (
	"slices"
	"strings"

	"github.com/sframegen/sframegen/internal/arch/decode"
)

// The bytes behind a call to a function that never returns belong to something
// else, with another frame. Taking them for the rest of the caller is the main way
// to get a wrong row, so each call is weighed.

// returning is whether a function comes back.
type returning uint8

const (
	never returning = iota
	doubtfully
	probably // nothing speaks against it
	surely   // on some path
)

// callee is what a caller needs to know of a function.
type callee struct {
	returns        returning
	preserved      uint32
	needsAlignment bool // it is, or it calls, code that relies on the ABI's alignment of SP
}

type importedFunction struct {
	name       string
	definition uint64 // in this file, or 0
}

var (
	neverReturn = []string{
		"abort", "exit", "_exit", "_Exit", "quick_exit", "pthread_exit", "thrd_exit", "err", "errx", "verr", "verrx",
		"longjmp", "_longjmp", "siglongjmp", "__longjmp_chk", "__assert_fail", "__assert_perror_fail", "__assert",
		"__stack_chk_fail", "__chk_fail", "__fortify_fail", "__libc_fatal", "__libc_start_main", "__pthread_unwind_next",
		"_Unwind_Resume", "__cxa_throw", "__cxa_rethrow", "__cxa_bad_cast", "__cxa_bad_typeid", "__cxa_call_unexpected",
		"__cxa_throw_bad_array_new_length", "_ZSt9terminatev",
	}
	// A name with one of these may be that of a function that does not return, or not always.
	doubtfulWords = []string{
		"err", "abort", "exit", "fail", "fatal", "panic", "throw", "raise", "die", "croak", "assert", "jmp", "unreach", "terminate", "usage",
	}
)

const maxDepth = 256

func (c *Code) unknownCallee(returns returning) callee {
	return callee{returns: returns, preserved: c.machine.CalleeSaved}
}

// calleeOf returns what is known of the function that a call or a jump leads to.
func (c *Code) calleeOf(target value) callee {
	switch target.symbol {
	case constant:
		return c.calleeAt(uint64(target.offset))
	case global:
		return c.calleeInSlot(uint64(target.offset))
	}
	return c.unknownCallee(probably)
}

func (c *Code) calleeInSlot(addr uint64) callee {
	found, isKnown := c.callees.get(addr)
	if isKnown {
		return found
	}
	imported, isImported := c.imports.get(addr)
	found = c.unknownCallee(probably)
	// Old compilers call __tls_get_addr with any alignment, and profiling hooks come before the prologue.
	found.needsAlignment = isImported && imported.name != "" && !strings.Contains(imported.name, "tls_get") && !strings.Contains(imported.name, "mcount") &&
		imported.name != "__fentry__"
	lower := strings.ReplaceAll(strings.ToLower(imported.name), "errno", "")
	switch {
	case c.sites.seemsFinal(addr), slices.Contains(neverReturn, imported.name) || strings.HasPrefix(imported.name, "_ZSt") && strings.Contains(imported.name, "__throw_"):
		found.returns = never
	case imported.definition != 0 && c.marksAt(imported.definition)&isEntry != 0:
		c.callees.set(addr, found)
		definition := c.calleeAt(imported.definition)
		found.returns = definition.returns
		found.needsAlignment = true // only compilers call through the GOT
	case slices.ContainsFunc(doubtfulWords, func(word string) bool { return strings.Contains(lower, word) }):
		found.returns = doubtfully
	}
	c.callees.set(addr, found)
	return found
}

// calleeAt walks the function at addr, once.
func (c *Code) calleeAt(addr uint64) callee {
	found, isKnown := c.callees.get(addr)
	if isKnown {
		return found
	}
	found = c.unknownCallee(doubtfully)
	if c.depth == maxDepth {
		return found
	}
	c.callees.set(addr, found) // for a function that calls itself
	c.depth++
	switch {
	case isStub(c.program, addr):
		found = c.calleeOf(c.stubTarget(addr))
	case c.marksAt(addr)&isEntry != 0:
		found = c.walkFunction(addr)
	}
	if c.sites.seemsFinal(addr) && found.returns != surely {
		found.returns = never
	}
	c.depth--
	c.callees.set(addr, found)
	return found
}

// stubTarget returns what the PLT stub at addr jumps to.
func (c *Code) stubTarget(addr uint64) value {
	const longestStub = 24
	segment := c.program.Segments.Find(addr)
	if segment == nil {
		return value{}
	}
	code := make([]byte, min(longestStub, segment.End-addr))
	if c.program.ReadCode(code, addr) != nil {
		return value{}
	}
	it := interpreter{Code: c}
	var in decode.Inst
	for at := 0; at < len(code) && (at == 0 || in.Flow == decode.Next); at += int(in.Length) {
		c.machine.Decode(&in, code[at:], addr+uint64(at))
		it.apply(&in, addr)
	}
	if in.Flow != decode.IndirectJump {
		return value{}
	}
	return it.regs[in.Via]
}

// calledBy returns the function that a call instruction leads to.
func (it *interpreter) calledBy(in *decode.Inst) callee {
	if in.Flow == decode.Call {
		return it.calleeAt(in.Target)
	}
	called := it.calleeOf(it.regs[in.Via])
	// Assembly may keep its return address in a scratch register while it calls through a
	// pointer. That counts if it goes on to return there, so the call needs a witness.
	holder, isOnlyCopy := it.scratchHolderOfRA()
	target := it.regs[in.Via]
	isWalked := target.symbol == constant && it.marksAt(uint64(target.offset))&isEntry != 0
	if isOnlyCopy && !isWalked && target.symbol != global {
		called.preserved |= 1 << holder
		called.returns = doubtfully
	}
	return called
}

// scratchHolderOfRA returns the register with the only copy of the return address that
// a call leaves, if the ABI lets a callee overwrite that register.
func (it *interpreter) scratchHolderOfRA() (holder decode.Reg, found bool) {
	holdsRA := func(s slot) bool { return s.content.symbol == returnAddress }
	if !it.machine.HasLinkRegister || slices.ContainsFunc(it.slots[:it.numSlots], holdsRA) {
		return 0, false
	}
	for r := range decode.Scratch {
		if r == it.ra || it.regs[r].symbol != returnAddress {
			continue
		}
		if it.machine.CalleeSaved>>r&1 != 0 {
			return 0, false
		}
		holder, found = r, true
	}
	return holder, found
}

// isMisaligned reports whether the ABI forbids this call, which shows that SP is not what it seems.
func (it *interpreter) isMisaligned(called callee) bool {
	const stackAlign = 16
	sp := it.regs[it.sp]
	// Assembly calls its subroutines with any alignment, but those return.
	return (called.needsAlignment || called.returns == never) && sp.symbol == cfa && sp.offset%stackAlign != 0
}

// comesBack weighs whether control goes from a call to next, the address behind it.
func (c *Code) comesBack(called callee, next uint64) returning {
	behindPadding := c.skipPadding(next)
	m := c.marksAt(behindPadding)
	switch {
	case called.returns == never || m&isStart == 0 || m&isEntry != 0:
		return never
	case behindPadding != next || m&(isTarget|isReferred) != 0:
		return doubtfully
	}
	return called.returns
}

// systemCall applies one, and reports whether control comes back on the same stack.
func (it *interpreter) systemCall(addr, next uint64) returning {
	m := it.machine
	which := it.regs[m.SystemCallNumber]
	it.clobber(m.SystemCallClobbers, addr)
	switch n := int64(which.offset); {
	case which.symbol != constant:
	case slices.Contains(m.Exits, n) || slices.Contains(m.SignalReturns, n):
		return never
	case slices.Contains(m.Clones, n):
		it.shared.add(next)
		return doubtfully
	}
	return surely
}
