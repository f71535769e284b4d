package cfi

import (
	"errors"
	"fmt"
)

// A section is a chain of records, each of which starts with its length. One wrong
// length would hide all that follows, so where the chain leads to no record, the
// parser reports the fault and searches for the next place that is one.

var (
	errLength = errors.New("the record's length runs past the end of the section")
	errNoCIE  = errors.New("the FDE points to no CIE")
	errStray  = errors.New("the FDE's length does not lead to another record")
)

type parser struct {
	*Section
	cies    map[int]*cie
	lastCIE *cie
	states  []state
}

// record is the frame that CIEs and FDEs have in common.
type record struct {
	body, end int // body is behind the CIE pointer
	cieAt     int
	isCIE     bool
	empty     bool // a terminator
}

func (p *parser) record(at int) (r record, ok bool) {
	rest := p.data[at:]
	if len(rest) < 4 {
		return record{end: len(p.data), empty: true}, true
	}
	length := uint64(p.order.U32(rest))
	idAt := at + 4
	idSize := 4
	if length == 0 {
		return record{end: idAt, empty: true}, true
	}
	if length == 0xffffffff && len(rest) >= 12 {
		length = p.order.U64(rest[4:])
		idAt = at + 12
		if p.config.DebugFrame || p.wideID(idAt) {
			idSize = 8
		}
	}
	if length < uint64(idSize) || length > uint64(len(p.data)-idAt) {
		return r, false
	}
	r = record{body: idAt + idSize, end: idAt + int(length), cieAt: -1}
	id := p.order.Uint(p.data[idAt:], idSize)
	switch {
	case p.config.DebugFrame:
		r.isCIE = p.order.Int(p.data[idAt:], idSize) == -1
		r.cieAt = int(min(id, maxSectionSize))
	case id <= uint64(idAt):
		r.isCIE = id == 0
		r.cieAt = idAt - int(id)
	}
	return r, true
}

// wideID reports whether the ID of an .eh_frame record with a 64-bit length has
// eight bytes. The LSB gives it four and DWARF eight, and tools follow both.
func (p *parser) wideID(at int) bool {
	if len(p.data)-at < 8 {
		return false
	}
	id := p.order.U64(p.data[at:])
	if id == 0 || id > uint64(at) {
		return id == 0 // a narrow CIE's version byte is never 0
	}
	c := p.cies[at-int(id)]
	return c != nil && c.wideID
}

func (p *parser) cieAt(at int) *cie {
	if p.lastCIE == nil || p.lastCIE.offset != at {
		p.lastCIE = p.cies[at]
	}
	return p.lastCIE
}

// readCIEs is a pass of its own for .debug_frame, whose FDEs may point ahead.
func (p *parser) readCIEs() {
	for at := 0; at < len(p.data); {
		r, ok := p.record(at)
		if !ok {
			break
		}
		if r.isCIE {
			p.cies[at] = p.parseCIE(at, r, &p.states)
		}
		at = r.end
	}
}

func (p *parser) readFDEs() {
	lastFDE := -1 // offset of the record before this one, if it gave an FDE
	for at := 0; at < len(p.data); {
		if end := p.ordinaryFDE(at); end != 0 {
			lastFDE = at
			at = end
			continue
		}
		r, ok := p.record(at)
		previous := lastFDE
		lastFDE = -1
		switch {
		case ok && r.empty:
		case ok && r.isCIE:
			if p.cies[at] == nil {
				p.cies[at] = p.parseCIE(at, r, &p.states)
			}
		case ok && p.cieAt(r.cieAt) != nil:
			if err := p.parseFDE(r); err != nil {
				p.fault(at, err)
			} else {
				lastFDE = at
			}
		case ok && p.startsRecord(r.end):
			p.fault(at, errNoCIE)
		case previous >= 0 && !p.pointsToCIE(at):
			// Nothing here looks like a record, so the length that led here is the fault.
			p.FDEs = p.FDEs[:len(p.FDEs)-1]
			p.fault(previous, errStray)
			r.end = p.resume(previous)
		default:
			p.fault(at, errLength)
			r.end = p.resume(at)
		}
		at = r.end
	}
}

// ordinaryFDE is a short cut for what every toolchain writes: an .eh_frame FDE
// with 32-bit PC-relative pointers and the CIE of the one before. It returns the
// end of the record, or 0 if it is anything else.
func (p *parser) ordinaryFDE(at int) (end int) {
	const head = 17 // length, CIE pointer, start, size, length of augmentation data
	c := p.lastCIE
	if c == nil || !c.ordinary || len(p.data)-at < head {
		return 0
	}
	b := p.data[at : at+head]
	o := p.order
	code := uint64(at + head + int(b[16]))
	last := uint64(at+4) + uint64(o.U32(b))
	size := o.U32(b[12:])
	start := p.config.Addr + uint64(at+8) + uint64(int32(o.U32(b[8:])))
	hasLastCIE := o.U32(b[4:]) == uint32(at+4-c.offset)
	fits := b[16] < 0x80 && code <= last && last <= uint64(len(p.data))
	if !hasLastCIE || !fits || int32(size) < 0 || int64(start) < 0 {
		return 0
	}
	p.FDEs = append(p.FDEs, FDE{Start: start, Size: uint64(size), cie: c, code: uint32(code), end: uint32(last)})
	return int(last)
}

func (p *parser) fault(at int, err error) {
	if len(p.Faults) < maxFaults {
		p.Faults = append(p.Faults, &Error{Offset: at, Err: err})
	}
}

func (p *parser) startsRecord(at int) bool {
	r, ok := p.record(at)
	return ok && (r.empty || r.isCIE || p.cieAt(r.cieAt) != nil)
}

// pointsToCIE reports whether a record at this place would be an FDE, whatever its length.
func (p *parser) pointsToCIE(at int) bool {
	if len(p.data)-at < 8 {
		return false
	}
	id := int(p.order.U32(p.data[at+4:]) & (2*maxSectionSize - 1))
	if p.config.DebugFrame {
		return p.cieAt(id) != nil
	}
	return p.cieAt(at+4-id) != nil
}

// resume finds the first record behind the damaged one at this offset.
func (p *parser) resume(at int) int {
	for at += 4; at < len(p.data); at += 4 {
		r, ok := p.record(at)
		switch {
		case !ok || r.empty:
		case r.isCIE && r.end < len(p.data):
			if next, ok := p.record(r.end); ok && !next.isCIE && !next.empty && next.cieAt == at {
				return at
			}
		case !r.isCIE && p.cieAt(r.cieAt) != nil && p.startsRecord(r.end):
			return at
		}
	}
	return len(p.data)
}

func (p *parser) parseFDE(r record) error {
	c := p.cieAt(r.cieAt)
	if c.headerErr != nil {
		return fmt.Errorf("its CIE at %#x: %w", c.offset, c.headerErr)
	}
	d := p.decoder(r.body, r.end)
	f := FDE{cie: c, end: uint32(r.end)}
	f.Start, f.Size = p.pointer(&d, c.encoding, 0), d.encoded(c.encoding)
	if c.hasAugData {
		d.bytes(d.uleb())
	}
	if d.err != nil {
		return d.err
	}
	if f.Start+f.Size < f.Start {
		return errors.New("the FDE's range wraps around")
	}
	f.code = uint32(d.at)
	p.FDEs = append(p.FDEs, f)
	return nil
}
