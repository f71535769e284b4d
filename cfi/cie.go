package cfi

import (
	"bytes"
	"errors"
	"fmt"
	"math"
)

// Every FDE points to a CIE, which holds what many functions have in common: how
// numbers and pointers are encoded, and the rules at a function's entry. An
// augmentation string in the CIE says, one letter each, which optional fields follow.

// cie is a common information entry. Its instructions run once, however many FDEs share it.
type cie struct {
	section      *Section
	offset       int
	codeAlign    uint64
	dataAlign    int64
	returnColumn uint16
	encoding     byte
	hasAugData   bool
	signal, keyB bool
	ordinary     bool // see parser.ordinaryFDE
	wideID       bool
	tracked      uint64 // a bit for each register below 64 whose rule matters

	initial    state
	remembered []state
	headerErr  error // its FDEs cannot be located
	runErr     error // its FDEs have no rows
}

// parseCIE reads a CIE. scratch is room for remembered states, shared by all CIEs.
func (s *Section) parseCIE(at int, r record, scratch *[]state) *cie {
	c := &cie{section: s, offset: at, wideID: r.body-at == 12+8}
	d := s.decoder(r.body, r.end)
	c.readHeader(&d)
	c.headerErr = d.err
	if c.headerErr != nil {
		return c
	}
	c.ordinary = c.hasAugData && c.encoding == pePCRel|peS32 && !s.config.DebugFrame
	c.tracked = 1<<s.config.SP | 1<<s.config.FP | 1<<c.returnColumn | 1<<raSignState
	e := Evaluator{cie: c, code: d, end: 1, remembered: (*scratch)[:0]}
	e.run()
	if e.row.End != 0 {
		e.fail(d.at, errors.New("the CIE's instructions advance the location"))
	}
	s.cieStates += len(e.remembered)
	if len(e.remembered) != 0 && s.cieStates > maxCIEStates {
		e.fail(d.at, fmt.Errorf("the CIEs leave over %d states remembered", maxCIEStates))
		e.remembered = e.remembered[:0]
	}
	c.initial = state{e.row.Rules, e.cfaOffset}
	c.remembered = append([]state(nil), e.remembered...)
	c.runErr = e.err
	*scratch = e.remembered
	return c
}

func (c *cie) readHeader(d *decoder) {
	version := d.uint(1)
	if version != 1 && version != 3 && version != 4 {
		d.fail(fmt.Errorf("unknown CIE version %d", version))
	}
	augmentation, _, _ := bytes.Cut(d.data[d.at:], []byte{0})
	d.bytes(uint64(len(augmentation)) + 1)
	if rest, old := bytes.CutPrefix(augmentation, []byte("eh")); old {
		augmentation = rest
		d.uint(8)
	}
	if version == 4 && (d.uint(1) != 8 || d.uint(1) != 0) {
		d.fail(errors.New("the CIE is not for flat 64-bit addresses"))
	}
	c.codeAlign, c.dataAlign = d.uleb(), d.sleb()
	var column uint64
	if version == 1 {
		column = d.uint(1)
	} else {
		column = d.uleb()
	}
	if column >= math.MaxUint16 {
		d.fail(fmt.Errorf("return address column %d is no register", column))
	}
	c.returnColumn = uint16(column)

	size := 0
	augmentation, c.hasAugData = bytes.CutPrefix(augmentation, []byte("z"))
	if c.hasAugData {
		size = len(d.bytes(d.uleb()))
	}
	data := c.section.decoder(d.at-size, d.at)
	c.readAugmentation(augmentation, &data)
	if data.err != nil {
		d.fail(data.err)
	}
}

func (c *cie) readAugmentation(letters []byte, d *decoder) {
	for _, letter := range letters {
		switch {
		case letter == 'S':
			c.signal = true
		case letter == 'B':
			c.keyB = true
		case letter == 'G': // tagged stack memory does not change the rules
		case letter == 'R' && c.hasAugData:
			c.encoding = byte(d.uint(1))
		case letter == 'L' && c.hasAugData:
			d.uint(1)
		case letter == 'P' && c.hasAugData:
			if encoding := byte(d.uint(1)); encoding != peOmit {
				c.section.pointer(d, encoding&^peIndirect, 0)
			}
		default:
			// It might change what the rules mean, so it cannot be stepped over.
			d.fail(fmt.Errorf("unknown augmentation %q", letter))
			return
		}
	}
}
