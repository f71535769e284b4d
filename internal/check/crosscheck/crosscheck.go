// Package crosscheck holds a table against a second evaluator of CFI, delve's.
//
// Nothing here reduces rules to a common form. Both the CFI and the row are run
// on a made-up machine whose registers and memory are all distinct, and must
// give the same CFA, return address and frame pointer.
package crosscheck

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/go-delve/delve/pkg/dwarf/frame"
	"github.com/go-delve/delve/pkg/dwarf/op"

	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/budget"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/rows"
	"github.com/sframegen/sframegen/internal/source/dwarf"
	"github.com/sframegen/sframegen/sframe"
)

// delve replays a function from its start for every question. A function gets
// this many replayed bytes for each of its own; a longer one is sampled.
const replaysPerByte = 256

const longestStub = 32

// What one question to delve, one expression and keeping one mismatch cost, in replayed bytes.
const questionCost, expressionCost, mismatchCost = 16, 8, 1024

// Result counts functions.
type Result struct {
	Judged     int // at every row
	Sampled    int // at some rows only
	Unjudged   int // delve cannot evaluate them, or not within the file's allowance
	Mismatches []Mismatch

	allowance int64              // of replayed bytes that is left
	registers *op.DwarfRegisters // of the made-up machine, built once
}

// Mismatch is a range in which delve and the table differ.
type Mismatch struct {
	Start, End uint64
	What       string        // "CFA", "RA", "FP", "SP", "signing", or "FDE" for one that only the second reader finds
	Table      *sframe.Frame // nil for "FDE"
}

// Add adds other to r.
func (r *Result) Add(other *Result) {
	r.Judged += other.Judged
	r.Sampled += other.Sampled
	r.Unjudged += other.Unjudged
	r.Mismatches = append(r.Mismatches, other.Mismatches...)
}

// Checker holds a file's CFI. It is safe for concurrent use.
type Checker struct {
	arch    *arch.Arch
	order   binary.ByteOrder
	blank   frame.FrameDescriptionEntry
	records map[codeRange]record
	program *program.Program
	source  *dwarf.CFI
	funcs   []rows.Func // all that the first reader has made

	goFrames func() frame.FrameDescriptionEntries
}

// New splits the sections of source into records.
func New(p *program.Program, source *dwarf.CFI, funcs []rows.Func) *Checker {
	order := p.Arch.Order.Binary()
	c := &Checker{arch: p.Arch, order: order, blank: blankFDE(order), records: map[codeRange]record{}, program: p, source: source, funcs: funcs}
	c.goFrames = sync.OnceValue(c.readGoFrames)
	for _, s := range source.Raw {
		c.split(s)
	}
	return c
}

// Overlooked returns the FDEs in executable code that the first reader has
// neither made a function of nor dismissed. Check could never notice those.
func (c *Checker) Overlooked() *Result {
	// Joined, the functions answer for any range with one search.
	var known program.Ranges
	for _, f := range c.funcs {
		known = known.Joined(f.Start, f.End)
	}
	r := &Result{}
	for code := range c.records {
		start, end := code.start, code.start+code.size
		if start < end && c.program.Segments.Holds(start, end) && !known.Holds(start, end) && !c.source.Dismissed[program.Span{Start: start, End: end}] {
			r.Mismatches = append(r.Mismatches, Mismatch{Start: start, End: end, What: "FDE"})
		}
	}
	slices.SortFunc(r.Mismatches, func(a, b Mismatch) int { return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.End, b.End)) })
	return r
}

// Table returns the frame at pc, or nil, and where that stops being so. It is asked in ascending order.
type Table func(pc uint64) (*sframe.Frame, uint64)

// Check judges the table within funcs.
func (c *Checker) Check(funcs []rows.Func, table Table) *Result {
	share := float64(len(funcs)) / float64(max(len(c.funcs), 1))
	r := &Result{allowance: int64(share * float64(budget.ReplayedBytes.For(c.program.FileSize)))}
	for _, f := range funcs {
		counter := &r.Unjudged
		switch {
		case r.allowance <= 0:
		case f.Origin == rows.Go:
			attempt(func() { counter = c.goFunction(r, f, table) })
		case f.Origin == rows.CFI && c.source.FDE(f) != nil:
			attempt(func() { counter = c.function(r, f, table) })
		}
		*counter++
	}
	return r
}

// function returns the counter that f belongs to.
func (c *Checker) function(r *Result, f rows.Func, table Table) *int {
	described := c.source.FDE(f)
	rec, found := c.records[codeRange{described.Start, described.Size}]
	if !found {
		return &r.Unjudged
	}
	a := adapter{Checker: c, codeAlign: rec.cie.CodeAlignmentFactor}
	cie := rec.cie.CommonInformationEntry
	fde := c.blank
	replayCost := int64(questionCost + len(cie.InitialInstructions) + len(rec.instructions))
	r.allowance -= replayCost
	var cieOK, fdeOK bool
	cie.InitialInstructions, cieOK = a.adapt(cie.InitialInstructions)
	fde.CIE = &cie
	initial, err := fde.EstablishFrame(0)
	fde.Instructions, fdeOK = a.adapt(rec.instructions)
	if !cieOK || !fdeOK || err != nil {
		return &r.Unjudged
	}
	a.stops = append(a.stops, stop{math.MaxUint64, a.state.signed})
	stops := a.stops
	counter := &r.Judged
	// No function may take more than a part of what is left for all.
	affordable := max(r.allowance/4/replayCost, 1)
	stride := 1 + len(stops)/int(min(replaysPerByte, affordable))
	if stride > 1 {
		counter = &r.Sampled
	}
	from := uint64(0)
	for i, s := range stops {
		start, end := max(described.Start+from, f.Start), min(described.Start+min(s.end, described.Size), f.End)
		from = min(s.end, described.Size)
		if i%stride != 0 || start >= end {
			continue
		}
		r.allowance -= replayCost
		if r.allowance < 0 {
			return &r.Unjudged
		}
		rules, err := fde.EstablishFrame(start - described.Start)
		m := machine{Checker: c, result: r, rules: rules, initial: initial, signed: s.signed}
		if err != nil || !m.compare(r, start, end, table) {
			return &r.Unjudged
		}
	}
	return counter
}

// machine runs one row of the CFI.
type machine struct {
	*Checker
	result         *Result
	rules, initial *frame.FrameContext
	signed         bool
	pc             uint64
	err            error
}

// compare reports false if delve cannot evaluate the row.
func (m *machine) compare(r *Result, start, end uint64, table Table) bool {
	for pc := start; pc < end; {
		r.allowance -= questionCost
		if r.allowance < 0 {
			return false
		}
		claim, until := table(pc)
		until = min(until, end)
		tries := uint64(1)
		if m.rules.CFA.Rule == frame.RuleExpression && m.arch.PC != 0 {
			tries = min(until-pc, longestStub) // it may depend on the PC
		}
		for m.pc = pc; claim != nil && m.pc < pc+tries; m.pc++ {
			if what := m.difference(claim); m.err != nil {
				return false
			} else if what != "" {
				r.allowance -= mismatchCost
				r.Mismatches = append(r.Mismatches, Mismatch{pc, until, what, new(*claim)})
				break
			}
		}
		pc = until
	}
	return true
}

func scramble(v uint64) uint64 {
	v = (v ^ v>>31 + 1) * 0x9e3779b97f4a7c15
	return v ^ v>>29
}

func load(addr uint64) uint64 { return scramble(^addr) }

func (m *machine) register(n uint64) uint64 {
	if n != 0 && n == uint64(m.arch.PC) {
		return m.pc
	}
	return scramble(n)
}

func (m *machine) rule(column uint64) frame.DWRule {
	rule := m.rules.Regs[column]
	if rule.Rule == frame.RuleUndefined {
		return m.initial.Regs[column]
	}
	return rule
}

func (m *machine) difference(claim *sframe.Frame) string {
	ra := m.rule(m.rules.RetAddrReg)
	if outermost := ra.Rule == frame.RuleRegister && ra.Reg == undefinedMarker; outermost || claim.Outermost() {
		if outermost != claim.Outermost() {
			return "RA"
		}
		return ""
	}
	cfa := m.register(m.rules.CFA.Reg) + uint64(m.rules.CFA.Offset)
	if m.rules.CFA.Rule == frame.RuleExpression {
		cfa = m.evaluate(m.rules.CFA.Expression, 0)
	}
	a := m.arch
	sp := m.rule(uint64(m.arch.SP))
	spMatters := sp.Rule == frame.RuleValOffset || !a.SavesSP && sp.Rule != frame.RuleUndefined && sp.Rule != frame.RuleSameVal
	switch {
	case m.apply(claim.CFA, 0, 0) != cfa:
		return "CFA"
	case m.apply(claim.RA, cfa, a.RA) != m.restored(m.rules.RetAddrReg, cfa):
		return "RA"
	case m.apply(claim.FP, cfa, a.FP) != m.restored(uint64(a.FP), cfa):
		return "FP"
	case spMatters && m.restored(uint64(a.SP), cfa) != cfa-uint64(a.CFABias):
		return "SP"
	case claim.SignedRA != m.signed:
		return "signing"
	}
	return ""
}

// apply runs a rule of the table.
func (m *machine) apply(r sframe.Rule, cfa uint64, own uint16) uint64 {
	v := cfa + uint64(r.Offset)
	switch r.Base {
	case sframe.Same:
		return m.register(uint64(own))
	case sframe.Register:
		v = m.register(uint64(r.Reg)) + uint64(r.Offset)
	}
	if r.Deref {
		return load(v)
	}
	return v
}

// restored runs the CFI's rule for a column.
func (m *machine) restored(column, cfa uint64) uint64 {
	switch r := m.rule(column); r.Rule {
	case frame.RuleOffset:
		return load(cfa + uint64(r.Offset))
	case frame.RuleValOffset:
		return cfa + uint64(r.Offset)
	case frame.RuleRegister:
		return m.register(r.Reg)
	case frame.RuleExpression:
		return load(m.evaluate(r.Expression, cfa))
	case frame.RuleValExpression:
		return m.evaluate(r.Expression, cfa)
	}
	return m.register(column)
}

func (m *machine) evaluate(expression []byte, cfa uint64) uint64 {
	const registers, maxSize, wideConstants = 64, 256, "\x0a\x0b\x0c\x0d\x0e\x0f"
	if len(expression) > maxSize || m.arch.Order.Big && bytes.ContainsAny(expression, wideConstants) {
		m.err = fmt.Errorf("delve cannot evaluate %x", expression) // it reads constants as little-endian
		return 0
	}
	m.result.allowance -= int64(expressionCost + len(expression))
	regs := m.result.registers
	if regs == nil {
		regs = op.NewDwarfRegisters(0, nil, binary.LittleEndian, 0, 0, 0, 0)
		for n := range uint64(registers) {
			regs.AddReg(registers-1-n, op.DwarfRegisterFromUint64(m.register(registers-1-n)))
		}
		m.result.registers = regs
	}
	if m.arch.PC != 0 {
		regs.AddReg(uint64(m.arch.PC), op.DwarfRegisterFromUint64(m.pc))
	}
	pushCFA := binary.LittleEndian.AppendUint64([]byte{byte(op.DW_OP_const8u)}, cfa)
	v, _, err := op.ExecuteStackProgram(*regs, append(pushCFA, expression...), 8, func(b []byte, addr uint64) (int, error) {
		return copy(b, binary.LittleEndian.AppendUint64(nil, load(addr))), nil
	})
	if err != nil {
		m.err = err
	}
	return uint64(v)
}
