package convert_test

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/sframegen/sframegen/convert"
	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/testing/synth"
	"github.com/sframegen/sframegen/sframe"
)

// model is the meaning that the generator intends, kept without any evaluator.
type model struct {
	sframe.Frame
	opaqueCFA, oddSP bool
}

type generator struct {
	*rand.Rand
	arch       *arch.Arch
	entry, now model
	stack      []model
	code       synth.Code
}

func (g *generator) offset() int32 {
	v := g.Int32N([]int32{4, 20, 20, 5000, 1 << 24}[g.IntN(5)]) * 8
	if g.IntN(30) == 0 {
		v += g.Int32N(8)
	}
	return v
}

func (g *generator) register() uint16 {
	return []uint16{g.arch.SP, g.arch.SP, g.arch.FP, 3, 10}[g.IntN(5)]
}

func (g *generator) saved(column uint16, rule *sframe.Rule, entry sframe.Rule) {
	switch n, offset := uint64(column), -g.offset(); g.IntN(12) {
	case 0:
		g.code, *rule = g.code.Op(0x09, n, 3), sframe.Rule{Base: sframe.Register, Reg: 3}
	case 1:
		g.code, *rule = g.code.Op(0x10, n).Block(synth.Code{0x70 + 10}.Signed(int64(offset))), sframe.Rule{Base: sframe.Register, Reg: 10, Deref: true, Offset: offset}
	case 2:
		g.code, *rule = g.code.Op(0x07, n), sframe.Rule{Base: sframe.Undefined}
	case 3, 4, 5, 6, 7:
		g.code, *rule = g.code.Op(0xc0|byte(n)), entry
	default:
		g.code, *rule = g.code.Op(0x11, n).Signed(int64(offset)), sframe.Rule{Base: sframe.CFA, Deref: true, Offset: offset}
	}
}

func (g *generator) instruction() {
	a, m := g.arch, &g.now
	switch choice := g.IntN(24); {
	case choice < 8 && !m.CFA.Deref && !m.opaqueCFA:
		m.CFA.Offset = g.offset()
		g.code = g.code.Op(0x0e, uint64(m.CFA.Offset))
	case choice < 11:
		m.CFA, m.opaqueCFA = sframe.Rule{Base: sframe.Register, Reg: g.register(), Offset: g.offset() - 16}, false
		g.code = g.code.Op(0x12, uint64(m.CFA.Reg)).Signed(int64(m.CFA.Offset))
	case choice == 11:
		m.CFA, m.opaqueCFA = sframe.Rule{Base: sframe.Register, Reg: g.register(), Deref: true, Offset: -g.offset()}, g.IntN(3) == 0
		expression := synth.Code{0x70 + byte(m.CFA.Reg)}.Signed(int64(m.CFA.Offset)).Op(0x06)
		if m.opaqueCFA {
			expression = expression.Op(0x23, 8)
		}
		g.code = g.code.Op(0x0f).Block(expression)
	case choice < 15:
		g.saved(a.FP, &m.FP, g.entry.FP)
	case choice < 17:
		g.saved(a.RA, &m.RA, g.entry.RA)
	case choice == 17:
		m.oddSP = g.IntN(4) == 0
		g.code = g.code.Op(0x15, uint64(a.SP)).Signed(int64(-a.CFABias) + map[bool]int64{true: 16}[m.oddSP])
	case choice == 18 && a.SignsRA:
		g.code, m.SignedRA = g.code.Op(0x2d), !m.SignedRA
	case choice == 19:
		g.code, g.stack = g.code.Op(0x0a), append(g.stack, *m)
	case choice < 22 && len(g.stack) != 0:
		g.code, *m, g.stack = g.code.Op(0x0b), g.stack[len(g.stack)-1], g.stack[:len(g.stack)-1]
	default:
		g.code = g.code.Op(0x80|12, 16)
	}
}

// library returns random functions, and the meaning at each byte of code. Gaps
// have none; padding says which of them are only alignment.
func (g *generator) library() (file []byte, meanings []*model, padding map[int]bool) {
	a, e := g.arch, synth.EHFrame{Arch: g.arch}
	g.entry = model{Frame: sframe.Frame{CFA: sframe.Rule{Base: sframe.Register, Reg: a.SP, Offset: a.CFABias - int32(a.FixedRA)}}}
	if a.FixedRA != 0 {
		g.entry.RA = sframe.Rule{Base: sframe.CFA, Deref: true, Offset: int32(a.FixedRA)}
	}
	var text []byte
	var cies []int
	for _, flags := range []string{"", "", "", "", "", "S", "B"} {
		cies = append(cies, e.CIE(flags, a.RA, synth.Entry(a)))
	}
	padding = map[int]bool{}
	for range 30 {
		g.now, g.stack, g.code = g.entry, nil, nil
		start := len(meanings)
		for range 1 + g.IntN(1+g.IntN(20)) {
			state, size := g.now, 1+g.IntN(1+g.IntN(63))
			for range size {
				meanings = append(meanings, &state)
			}
			g.code = g.code.Op(0x40 | byte(size))
			for range g.IntN(3) {
				g.instruction()
			}
		}
		e.FDE(cies[g.IntN(len(cies))], synth.TextAddr+uint64(start), uint64(len(meanings)-start), g.code)
		gap, filler := 4*g.IntN(3), []byte{0, 0, 0x55}[g.IntN(3)]
		text = append(append(text, make([]byte, len(meanings)-start)...), bytes.Repeat([]byte{filler}, gap)...)
		for range gap {
			padding[len(meanings)], meanings = filler == 0, append(meanings, nil)
		}
	}
	return synth.Library(a, text, e.Bytes, 2), meanings, padding
}

// Random CFI goes through convert, encode, decode and lookup. No row may differ
// from the model; verification, inside converted, finds any that is missing.
func TestRandomPrograms(t *testing.T) {
	for _, a := range arch.All {
		for seed := range uint64(40) {
			g := generator{Rand: rand.New(rand.NewPCG(seed, uint64(a.ABI))), arch: a}
			in, meanings, padding := g.library()
			for version := sframe.Version(a.Since); version <= sframe.V3; version++ {
				_, plain, plainReport := converted(t, in, convert.Options{Version: version})
				_, compact, report := converted(t, in, convert.Options{Version: version, Compact: version != sframe.V1})
				if report.TableSize > plainReport.TableSize || report.CoveredBytes != plainReport.CoveredBytes {
					t.Fatalf("%s %s, seed %d: compact %+v, plain %+v", a.Name, version, seed, report, plainReport)
				}
				for i, m := range meanings {
					pc := synth.TextAddr + uint64(i)
					f, row, found := plain.Lookup(pc)
					joined, same, alsoFound := compact.Lookup(pc)
					ok := found == alsoFound && row.Frame == same.Frame && f.Signal == joined.Signal && f.KeyB == joined.KeyB
					switch {
					case m == nil:
						ok = !found && (!alsoFound || padding[i])
					case m.Outermost():
						ok = ok && found == (version == sframe.V3) && (!found || row.Outermost())
					case found:
						ok = ok && row.Frame == m.Frame && !m.opaqueCFA && !m.oddSP
					}
					if !ok {
						t.Fatalf("%s %s, seed %d, at %#x: meant %+v, plain %v %+v, compact %v %+v", a.Name, version, seed, pc, m, found, row, alsoFound, same)
					}
				}
			}
		}
	}
}
