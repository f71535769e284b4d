package dwarf

import (
	"crypto/sha256"
	"encoding/binary"
	"hash"

	"github.com/sframegen/sframegen/cfi"
)

// meaning is a digest of what an FDE says at each address. It does not depend
// on how that is said: where in the section an expression lies, or whether a
// row repeats the one before it.
type meaning [sha256.Size]byte

// copyFinder compares FDEs. It evaluates an original once, however many copies it has.
type copyFinder struct {
	evaluator cfi.Evaluator
	original  *cfi.FDE
	meaning   meaning
}

func (c *copyFinder) isCopy(original, other *cfi.FDE) bool {
	if c.original != original {
		c.original = original
		c.meaning = meaningOf(&c.evaluator, original)
	}
	return meaningOf(&c.evaluator, other) == c.meaning
}

// reducedRule is a rule without its place in the section.
type reducedRule struct {
	untouched, undefined, hasValue bool
	value                          cfi.Value
}

type reducedRow struct {
	rules   [4]reducedRule
	signing cfi.Signing
}

func meaningOf(e *cfi.Evaluator, f *cfi.FDE) meaning {
	digest := sha256.New()
	writeWords(digest, bit(f.Signal()), bit(f.KeyB()), uint64(f.ReturnColumn()))
	var previous reducedRow
	end := f.Start
	for e.Reset(f); e.Next(); end = e.Row().End {
		row := e.Row()
		// A rule that varies with the PC says all that it can within one period.
		for pc, period := row.Start, 1; pc < row.End && pc-row.Start < uint64(period); pc++ {
			var reduced reducedRow
			reduced, period = reduceRow(e, &row.Rules, pc)
			if reduced != previous || pc == f.Start || period != 0 {
				reduced.writeTo(digest, pc, period)
			}
			previous = reduced
			if period != 0 {
				previous = reducedRow{}
			}
		}
	}
	writeWords(digest, end) // damage ends the rows early
	return meaning(digest.Sum(nil))
}

func reduceRow(e *cfi.Evaluator, rules *cfi.Rules, pc uint64) (row reducedRow, period int) {
	row.signing = rules.Signing
	for i, rule := range [...]cfi.Rule{rules.CFA, rules.SP, rules.FP, rules.RA} {
		value, ownPeriod, ok := e.Reduce(rule, pc)
		row.rules[i] = reducedRule{isUntouched(rule), rule.Kind == cfi.Undefined, ok, value}
		period = max(period, ownPeriod)
	}
	return row, period
}

func (r *reducedRow) writeTo(digest hash.Hash, pc uint64, period int) {
	writeWords(digest, pc, uint64(period)<<8|uint64(r.signing))
	for _, rule := range r.rules {
		flags := bit(rule.untouched) | bit(rule.undefined)<<1 | bit(rule.hasValue)<<2 | bit(rule.value.FromCFA)<<3 | bit(rule.value.Deref)<<4
		writeWords(digest, flags<<16|uint64(rule.value.Reg), uint64(rule.value.Offset))
	}
}

func writeWords(digest hash.Hash, words ...uint64) {
	var b []byte
	for _, word := range words {
		b = binary.LittleEndian.AppendUint64(b, word)
	}
	digest.Write(b)
}

func bit(set bool) uint64 {
	if set {
		return 1
	}
	return 0
}
