package cfi

import (
	"fmt"
)

// CFI is a small program for each function. Some instructions change a rule, and
// others move the location on. Running it gives rows: ranges of code over which no
// rule changes. The Evaluator runs it one row at a time.

// state is what DW_CFA_remember_state saves.
type state struct {
	Rules
	// cfaOffset outlives a CFA expression. DWARF forbids going back to a register
	// without a new offset, but real code does, and unwinders keep the last one.
	cfaOffset int64
}

// Evaluator yields the rows of one FDE after another, without allocating for a
// row. The zero value is ready for Reset. It belongs to one goroutine.
type Evaluator struct {
	row        Row // its Rules are the state, and its End the location
	cfaOffset  int64
	cie        *cie
	code       decoder
	remembered []state
	inherited  []state // what the CIE remembered, below our own
	start, end uint64
	rows       int
	err        error
	memos      map[memoKey]memo
}

// Reset starts on f.
func (e *Evaluator) Reset(f *FDE) {
	c := f.cie
	e.cie = c
	e.err = c.runErr
	e.code.data = c.section.data[:f.end]
	e.code.at = int(f.code)
	e.code.order = c.section.order
	e.code.err = nil
	e.row.Rules = c.initial.Rules
	e.cfaOffset = c.initial.cfaOffset
	e.remembered = e.remembered[:0]
	e.inherited = c.remembered
	e.start = f.Start
	e.row.End = f.Start
	e.end = f.Start + f.Size
	e.rows = 0
}

// Next moves to the next row. Rows are not empty, and follow each other without
// a gap from the start of the FDE to its end, or to the place of Err.
func (e *Evaluator) Next() bool {
	if e.row.End >= e.end || e.err != nil {
		return false
	}
	e.rows++
	if e.rows > maxFuncRows {
		e.fail(e.code.at, fmt.Errorf("the function has over %d rows", maxFuncRows))
		return false
	}
	e.row.Start = e.row.End
	if !e.run() && e.err == nil {
		e.row.End = e.end
	}
	e.row.End = min(e.row.End, e.end)
	return e.err == nil
}

// Row returns the current row. It is valid until the next call of Next, and must not be changed.
func (e *Evaluator) Row() *Row { return &e.row }

// Err returns the *Error that ended the rows early, if any.
func (e *Evaluator) Err() error { return e.err }

func (e *Evaluator) fail(at int, err error) {
	if e.err == nil {
		e.err = &Error{Offset: at, Err: err}
	}
}
