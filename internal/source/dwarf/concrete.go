package dwarf

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/go-delve/delve/pkg/dwarf/op"

	"github.com/sframegen/sframegen/cfi"
	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/rows"
	"github.com/sframegen/sframegen/sframe"
)

// A tracer has the registers and the memory of a real process, so it can follow any
// rule, also one that no row can say, and it may need other registers than FP. The
// cfi package follows one register besides SP and the return address. For each other
// one, the sections are parsed again with that register in the place of FP.

// Rule is a rule of the CFI together with its expression.
type Rule struct {
	cfi.Rule
	expression []byte
}

// Rules are those in force at one address.
type Rules struct {
	CFA, SP, RA Rule
	Register    Rule // of the one that was asked for
	IsSigned    bool
	IsSignal    bool
}

// RuleFinder finds the rules at single addresses. It belongs to one goroutine.
type RuleFinder struct {
	source    *CFI
	evaluator cfi.Evaluator
	fdes      map[uint16][]locatedFDE // sorted, by the register that they follow
}

type locatedFDE struct {
	*cfi.FDE
	section *RawSection
}

// NewRuleFinder returns a finder for c's functions.
func (c *CFI) NewRuleFinder() *RuleFinder {
	return &RuleFinder{source: c, fdes: map[uint16][]locatedFDE{}}
}

func compareRanges(a, b *cfi.FDE) int {
	return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.Size, b.Size))
}

func (r *RuleFinder) following(register uint16) []locatedFDE {
	fdes, isParsed := r.fdes[register]
	if isParsed {
		return fdes
	}
	for i := range r.source.Raw {
		raw := &r.source.Raw[i]
		config := r.source.configOf(raw)
		config.FP = register
		section, err := cfi.Parse(raw.Data, config)
		if err != nil {
			continue
		}
		for j := range section.FDEs {
			fdes = append(fdes, locatedFDE{&section.FDEs[j], raw})
		}
	}
	slices.SortStableFunc(fdes, func(a, b locatedFDE) int { return compareRanges(a.FDE, b.FDE) })
	r.fdes[register] = fdes
	return fdes
}

// At returns the rules at pc with that of one more register, or nil.
func (r *RuleFinder) At(pc uint64, register uint16) *Rules {
	holder := rows.Find(r.source.funcs, pc)
	if holder == nil || r.source.FDE(*holder) == nil {
		return nil
	}
	fdes := r.following(register)
	i, isFound := slices.BinarySearchFunc(fdes, r.source.FDE(*holder), func(a locatedFDE, b *cfi.FDE) int { return compareRanges(a.FDE, b) })
	if !isFound {
		return nil
	}
	fde := fdes[i]
	r.evaluator.Reset(fde.FDE)
	for r.evaluator.Next() {
		row := r.evaluator.Row()
		if pc >= row.End {
			continue
		}
		rules := &Rules{IsSigned: row.Signing != cfi.Unsigned, IsSignal: fde.Signal()}
		rules.CFA = fde.ruleOf(row.CFA, 0)
		rules.RA = fde.ruleOf(row.RA, fde.ReturnColumn())
		rules.Register = fde.ruleOf(row.FP, register)
		rules.SP = fde.ruleOf(row.SP, 0)
		if isUntouched(row.SP) || r.source.program.Arch.SavesSP && !fde.Signal() {
			rules.SP.Rule = cfi.Rule{Kind: cfi.CFAPlus, Offset: -int64(r.source.program.Arch.CFABias)}
		}
		return rules
	}
	return nil
}

func (f locatedFDE) ruleOf(rule cfi.Rule, own uint16) Rule {
	const longestExpression = 256
	if isUntouched(rule) {
		return Rule{Rule: cfi.Rule{Kind: cfi.Same, Reg: own}}
	}
	if rule.Kind != cfi.AtExpression && rule.Kind != cfi.ValueExpression {
		return Rule{Rule: rule}
	}
	rest := f.section.Data[min(uint64(rule.Offset), uint64(len(f.section.Data))):]
	size, sizeLength := binary.Uvarint(rest)
	if sizeLength <= 0 || size > min(uint64(len(rest)-sizeLength), longestExpression) {
		return Rule{Rule: cfi.Rule{Kind: cfi.Undefined}}
	}
	return Rule{rule, rest[sizeLength:][:size]}
}

// State is the frame in which rules are followed.
type State struct {
	Arch      *arch.Arch
	Registers *sframe.Registers
	Memory    arch.Memory
	CFA       uint64 // once it is known
}

// Value follows a rule. The End says why that has failed.
func (s *State) Value(rule *Rule) (uint64, sframe.End) {
	switch rule.Kind {
	case cfi.Same, cfi.RegisterPlus:
		if value, isKnown := s.Registers.Get(rule.Reg); isKnown {
			return value + uint64(rule.Offset), sframe.NotEnded
		}
	case cfi.CFAPlus:
		return s.CFA + uint64(rule.Offset), sframe.NotEnded
	case cfi.AtCFA:
		return s.load(s.CFA + uint64(rule.Offset))
	case cfi.ValueExpression:
		return s.run(rule.expression)
	case cfi.AtExpression:
		addr, end := s.run(rule.expression)
		if end != sframe.NotEnded {
			return 0, end
		}
		return s.load(addr)
	}
	return 0, sframe.EndRegisterUnknown
}

func (s *State) load(addr uint64) (uint64, sframe.End) {
	word, isRead := s.Arch.ReadWord(s.Memory, addr)
	if !isRead {
		return 0, sframe.EndUnreadableMemory
	}
	return word, sframe.NotEnded
}

func (s *State) run(expression []byte) (value uint64, end sframe.End) {
	end = sframe.EndRegisterUnknown
	defer func() { _ = recover() }() // delve divides by whatever the expression says
	registers := op.NewDwarfRegisters(0, nil, s.Arch.Order.Binary(), 0, 0, 0, 0)
	for n := range s.Arch.Registers {
		if v, isKnown := s.Registers.Get(n); isKnown {
			registers.AddReg(uint64(n), &op.DwarfRegister{Uint64Val: v})
		}
	}
	if s.Arch.PC != 0 {
		registers.AddReg(uint64(s.Arch.PC), &op.DwarfRegister{Uint64Val: s.Registers.PC})
	}
	if s.CFA != 0 { // a register's expression starts with it on the stack
		registers.CFA = int64(s.CFA)
		expression = slices.Concat([]byte{byte(op.DW_OP_call_frame_cfa)}, expression)
	}
	result, pieces, err := op.ExecuteStackProgram(*registers, expression, 8, func(b []byte, addr uint64) (int, error) {
		if !s.Memory.ReadMemory(b, addr) {
			end = sframe.EndUnreadableMemory
			return 0, op.ErrMemoryReadUnavailable
		}
		return len(b), nil
	})
	if err != nil || pieces != nil {
		return 0, end
	}
	return uint64(result), sframe.NotEnded
}
