// Package reason names why bytes stay uncovered and why files are left alone.
// The names appear in JSON output, so they never change.
package reason

import (
	"errors"
	"fmt"
)

// Why a range of code has no row.
const (
	Outermost     = "outermost"
	CFARegister   = "cfa-register"
	CFAIndirect   = "cfa-indirect"
	CFAExpression = "cfa-expression"
	CFAUndefined  = "cfa-undefined"
	RARule        = "ra-rule"
	FPRule        = "fp-rule"
	SPRule        = "sp-rule"
	OffsetRange   = "offset-range"
	SignedWithPC  = "signed-with-pc"
	BadCFI        = "bad-cfi"
	Overlap       = "overlap"
	UnknownStub   = "unknown-stub"
	NoEncoding    = "no-encoding"
	Unproved      = "unproved"
	Data          = "data"
	WrongCFI      = "wrong-cfi"
)

// Why a sound file is left alone.
const (
	NotELF       = "not-elf"
	OtherMachine = "other-machine"
	Bits32       = "32-bit"
	DebugFile    = "debug-file"
	Core         = "core"
	KernelModule = "kernel-module"
	NotAProgram  = "not-a-program"
	NoCFI        = "no-cfi"
	GoProgram    = "go-program"
	LTO          = "lto"
	AppendedData = "appended-data"
	Signed       = "signed"
	Checksummed  = "checksummed"
	DumpedImage  = "dumped-image"
	NoRoom       = "no-room"
	Format       = "format"
	Object       = "object"
	Package      = "package"
	ThinArchive  = "thin-archive"
	Unsupported  = "unsupported"
	MachO        = "mach-o"
	HasTable     = "has-table"
	NoTable      = "no-table"
)

// Refusal is the error for a sound file that is not one to work on.
// Every other error means damage or a failure of the system.
type Refusal struct {
	Reason  string // stable name, such as "no-cfi"
	Message string // the cause in words, and the way out if there is one
}

func (r *Refusal) Error() string { return r.Message }

// Refuse returns a *Refusal.
func Refuse(reason, format string, args ...any) error {
	return &Refusal{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// Of returns the reason of the Refusal in err's chain, or "".
func Of(err error) string {
	if r, ok := errors.AsType[*Refusal](err); ok {
		return r.Reason
	}
	return ""
}
