package crosscheck

import (
	"bytes"
	"encoding/binary"

	"github.com/go-delve/delve/pkg/dwarf/frame"
	"github.com/go-delve/delve/pkg/dwarf/leb128"
)

// delve's evaluator has a few defects, and does not know AArch64's signing. We do not
// patch it. Instead each FDE is rewritten into instructions that it runs correctly,
// and a function for which that cannot be done is not judged.

// delve reports a restored register as undefined. A register that really is
// undefined is therefore rewritten to lie in this one.
const undefinedMarker = 0xffffff

const (
	setRAState          = 0x2b
	negateRAStateWithPC = 0x2c
	negateRAState       = 0x2d
	raSignState         = 34
)

// maxRemembered bounds delve's copies of all rules.
const maxRemembered = 256

// operands gives each extended opcode's operands: u is a LEB128 number, b a
// block, and a digit that many bytes. delve cannot run the opcodes left out.
var operands = map[byte]string{
	frame.DW_CFA_nop: "", frame.DW_CFA_advance_loc1: "1", frame.DW_CFA_advance_loc2: "2", frame.DW_CFA_advance_loc4: "4",
	frame.DW_CFA_offset_extended: "uu", frame.DW_CFA_restore_extended: "u", frame.DW_CFA_undefined: "u",
	frame.DW_CFA_same_value: "u", frame.DW_CFA_register: "uu", frame.DW_CFA_remember_state: "", frame.DW_CFA_restore_state: "",
	frame.DW_CFA_def_cfa: "uu", frame.DW_CFA_def_cfa_register: "u", frame.DW_CFA_def_cfa_offset: "u",
	frame.DW_CFA_def_cfa_expression: "b", frame.DW_CFA_expression: "ub", frame.DW_CFA_offset_extended_sf: "uu",
	frame.DW_CFA_def_cfa_sf: "uu", frame.DW_CFA_def_cfa_offset_sf: "u", frame.DW_CFA_val_offset: "uu",
	frame.DW_CFA_val_offset_sf: "uu", frame.DW_CFA_val_expression: "ub", frame.DW_CFA_GNU_args_size: "u",
	negateRAState: "", negateRAStateWithPC: "", setRAState: "uu",
}

// adapter rewrites instructions around delve's defects, and notes where rows
// start, which delve does not tell.
type adapter struct {
	*Checker
	codeAlign uint64
	location  uint64
	state     adapterState
	stack     []adapterState
	stops     []stop
}

// adapterState is what delve does not track.
type adapterState struct{ signed, cfaIsExpression bool }

// stop is a row that ends at an offset.
type stop struct {
	end    uint64
	signed bool
}

// adapt returns instructions that delve runs correctly, or false.
func (a *adapter) adapt(in []byte) (out []byte, ok bool) {
	out = make([]byte, 0, len(in))
	for b := bytes.NewBuffer(in); b.Len() != 0; {
		whole := b.Bytes()
		op := b.Next(1)[0]
		shape, known := operands[op]
		switch op & 0xc0 {
		case frame.DW_CFA_advance_loc:
			a.advance(uint64(op & 0x3f))
		case frame.DW_CFA_offset:
			shape = "u"
		case 0:
			if !known {
				return nil, false
			}
		}
		args := a.readOperands(b, shape)
		out, ok = a.rewrite(out, whole[:len(whole)-b.Len()], args)
		if !ok {
			return nil, false
		}
	}
	return out, true
}

func (a *adapter) readOperands(b *bytes.Buffer, shape string) (args [2]uint64) {
	for i, kind := range shape {
		switch kind {
		case 'u':
			args[i] = uleb(b)
		case 'b':
			b.Next(int(uleb(b)))
		default:
			size := int(kind - '0')
			a.advance(a.arch.Order.Uint(b.Next(size), size))
		}
	}
	return args
}

func (a *adapter) advance(delta uint64) {
	a.location += delta * a.codeAlign
	a.stops = append(a.stops, stop{a.location, a.state.signed})
}

func (a *adapter) rewrite(out, instruction []byte, args [2]uint64) ([]byte, bool) {
	switch op := instruction[0]; op {
	case negateRAState, negateRAStateWithPC:
		a.state.signed = !a.state.signed
		return out, true
	case setRAState:
		a.state.signed = args[0] != 0
		return out, true
	case frame.DW_CFA_undefined:
		return binary.AppendUvarint(binary.AppendUvarint(append(out, frame.DW_CFA_register), args[0]), undefinedMarker), true
	case frame.DW_CFA_val_offset: // delve forgets the factor here, but not in the signed form
		b := bytes.NewBuffer(binary.AppendUvarint(append(out, frame.DW_CFA_val_offset_sf), args[0]))
		leb128.EncodeSigned(b, int64(args[1]))
		return b.Bytes(), true
	case frame.DW_CFA_remember_state:
		if len(a.stack) == maxRemembered {
			return nil, false
		}
		a.stack = append(a.stack, a.state)
	case frame.DW_CFA_restore_state:
		a.state = a.stack[len(a.stack)-1]
		a.stack = a.stack[:len(a.stack)-1]
	case frame.DW_CFA_def_cfa, frame.DW_CFA_def_cfa_sf, frame.DW_CFA_def_cfa_expression:
		a.state.cfaIsExpression = op == frame.DW_CFA_def_cfa_expression
	case frame.DW_CFA_def_cfa_register:
		if a.state.cfaIsExpression { // delve would stay with the expression
			return nil, false
		}
	case frame.DW_CFA_val_expression, frame.DW_CFA_same_value, frame.DW_CFA_restore_extended, frame.DW_CFA_restore | raSignState:
		if a.arch.SignsRA && (args[0] == raSignState || op == frame.DW_CFA_restore|raSignState) {
			return nil, false
		}
	}
	return append(out, instruction...), true
}
