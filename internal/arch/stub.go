package arch

import (
	"encoding/binary"
	"strconv"
	"strings"
)

// Stub is a sequence of instructions that a linker writes into a PLT, without its padding.
type Stub struct {
	Code pattern
	Head bool // the first stub, through which lazy entries reach the loader
	Rows []StubRow
}

// StubRow gives the frame from Offset on. No stub touches FP.
type StubRow struct {
	Offset uint32
	CFA    int32 // from SP
	RA     int32 // from the CFA; 0 if RA is where it was on entry
}

// MatchStub returns the stub at the start of code and its size with padding.
// A head is recognised only if first is set.
func (a *Arch) MatchStub(code []byte, first bool) (*Stub, int) {
	for i := range a.Stubs {
		if s := &a.Stubs[i]; (first || !s.Head) && s.Code.matches(code) {
			return s, len(s.Code) + a.Padding(code[len(s.Code):min(len(code), maxStubSize)])
		}
	}
	return nil, 0
}

const maxStubSize = 64

type maskedByte struct{ value, mask byte }

type pattern []maskedByte

func (p pattern) matches(code []byte) bool {
	if len(code) < len(p) {
		return false
	}
	for i, b := range p {
		if code[i]&b.mask != b.value {
			return false
		}
	}
	return true
}

// hexPattern reads bytes in hex; ".." matches any byte and spaces are ignored.
func hexPattern(text string) pattern {
	text = strings.ReplaceAll(text, " ", "")
	p := make(pattern, len(text)/2)
	for i := range p {
		if v, err := strconv.ParseUint(text[2*i:2*i+2], 16, 8); err == nil {
			p[i] = maskedByte{byte(v), 0xff}
		}
	}
	return p
}

// word is a 32-bit instruction with the bits that identify it.
type word struct{ value, mask uint32 }

func (w word) is(instruction uint32) bool { return instruction&w.mask == w.value }

func wordPattern(instructions ...word) pattern {
	p := make(pattern, 0, 4*len(instructions))
	for _, w := range instructions {
		var value, mask [4]byte
		binary.LittleEndian.PutUint32(value[:], w.value)
		binary.LittleEndian.PutUint32(mask[:], w.mask)
		for i := range value {
			p = append(p, maskedByte{value[i], mask[i]})
		}
	}
	return p
}
