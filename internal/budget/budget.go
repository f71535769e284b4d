// Package budget keeps the cost of a file in proportion to its size.
//
// A few bytes can stand for many: a section may be compressed, many headers may
// name the same bytes, and many FDEs the same rows. Each place where that can
// happen asks here how much a file of its size may bring. The allowances are
// several times what real files need.
package budget

import "fmt"

// Allowance is how much of one thing a file may bring.
type Allowance struct {
	what    string
	base    uint64 // for any file
	per1KiB uint64 // for each KiB of the file
}

// The allowances. docs/commands.md lists them for users.
var (
	SectionBytes = Allowance{"bytes in its sections", 0, 2 << 10}
	CodeBytes    = Allowance{"bytes of code", 0, 2 << 10}
	CFIBytes     = Allowance{"bytes of CFI", 4 << 10, 4 << 10}
	TableRows    = Allowance{"SFrame rows", 0, 2 << 10}
	// A bare table lacks the code that would vouch for rows that its FDEs share.
	BareTableRows = Allowance{"SFrame rows", 1 << 20, 4 << 10}
	Functions     = Allowance{"functions", 64, 128}
	Uncovered     = Allowance{"separate ranges without a row", 64, 64}
	NameBytes     = Allowance{"bytes of names", 4 << 10, 16 << 10}
	// Zeros are written where a layout needs a file offset to follow an address.
	ZeroBytes = Allowance{"bytes of zeros", 64 << 20, 1 << 10}
	// Replayed bytes are the CFI instructions that the second evaluator runs.
	ReplayedBytes = Allowance{"replayed bytes", 64 << 10, 16 << 10}
	// Unpacked bytes are those of all compressed parts of a package.
	UnpackedBytes = Allowance{"unpacked bytes", 256 << 20, 200 << 10}
	// A real frame takes at least sixteen bytes of the stack that a core holds.
	Frames = Allowance{"stack frames", 1 << 16, 64}
)

// The limits that end a walk through a stack which loops.
const (
	WalkDepth     = 1024 // frames, unless the user says otherwise
	StackSwitches = 4    // steps to another stack at a lower address
	SmallestStack = 4096 // a shorter step down stays on the same stack
)

// For returns the allowance of a file of this size.
func (a Allowance) For(fileSize int64) uint64 { return a.base + uint64(fileSize)*a.per1KiB>>10 }

// Check returns an error if amount is more than a file of this size may bring.
func (a Allowance) Check(amount uint64, fileSize int64) error {
	if limit := a.For(fileSize); amount > limit {
		return fmt.Errorf("it has more than %d %s, which is out of proportion to its size of %d bytes", limit, a.what, fileSize)
	}
	return nil
}

// Names hands out names for a listing, in which one long name may stand many times.
type Names struct{ left uint64 }

// NewNames returns the allowance for listing one file.
func NewNames(fileSize int64) *Names { return &Names{left: NameBytes.For(fileSize)} }

// Take returns the name, or only its start once the allowance is spent.
func (n *Names) Take(name string) string {
	const alwaysKept = 32
	switch {
	case len(name) <= alwaysKept:
		return name
	case uint64(len(name)) > n.left:
		return name[:alwaysKept] + "…"
	}
	n.left -= uint64(len(name))
	return name
}

// Findings returns how many findings of one kind are worth keeping for this many
// functions with this much code. The rest are only counted.
func Findings(functions int, codeBytes uint64) int { return 64 + 2*functions + int(codeBytes/64) }

// Steps returns how many instructions may be followed to prove the rows of this
// much code. Compilers' code takes about one for each byte.
func Steps(codeBytes uint64) int64 { return 1<<12 + 16*int64(codeBytes) }
