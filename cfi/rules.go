package cfi

// Kind is the form of a Rule.
type Kind uint8

// The forms of a Rule.
const (
	Unspecified     Kind = iota // no instruction has named the register
	Same                        // it holds the caller's value
	Undefined                   // the caller's value is lost
	AtCFA                       // saved at CFA + Offset
	CFAPlus                     // the value is CFA + Offset
	RegisterPlus                // the value is Reg + Offset
	AtExpression                // saved at the address that an expression gives
	ValueExpression             // the value is what an expression gives
)

// Rule says how to find the CFA or the caller's value of a register.
// [Evaluator.Reduce] gives the meaning of an expression.
type Rule struct {
	Kind   Kind
	Reg    uint16 // DWARF number; 65535 stands for any from there up
	Offset int64  // for an expression, its place in the section
}

// Signing is the state of pointer authentication for the return address.
type Signing uint8

// The signing states, as in AArch64's RA_SIGN_STATE.
const (
	Unsigned     Signing = 0
	Signed       Signing = 1
	SignedWithPC Signing = 3
)

// Rules are the rules in force at one address.
type Rules struct {
	CFA, SP, FP, RA Rule
	Signing         Signing
}

// Row is a range of code over which the tracked rules do not change.
// Neighbouring rows may be equal.
type Row struct {
	Start, End uint64
	Rules
}
