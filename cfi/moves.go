package cfi

// Move is a row that differs from the one before it only in the CFA's offset.
// It starts where that one ends.
type Move struct {
	End       uint64
	CFAOffset int64 // from 0 to 16,383
}

// Moves advances over the next rows for as long as they are pushes and pops of
// the plainest kind, and appends them to dst. These are most rows, and this is
// several times as fast as Next. It may stop early; Next takes over from there.
func (e *Evaluator) Moves(dst []Move) []Move {
	if e.row.CFA.Kind != RegisterPlus || e.err != nil || e.cie.codeAlign >= 1<<16 || e.end >= 1<<63 {
		return dst
	}
	data, at, first := e.code.data, e.code.at, len(dst)
	tracked, codeAlign, location, end := e.cie.tracked, e.cie.codeAlign, e.row.End, e.end
	for budget := maxFuncRows - e.rows; budget > 0 && location < end && at+1 < len(data) && data[at] == opDefCFAOffset; budget-- {
		offset, next := int64(data[at+1]), at+2
		if offset >= 0x80 {
			if next == len(data) || data[next] >= 0x80 {
				break
			}
			offset, next = offset&0x7f|int64(data[next])<<7, next+1
		}
		for next+1 < len(data) && data[next]&0xc0 == opOffset && tracked>>(data[next]&0x3f)&1 == 0 && data[next+1] < 0x80 {
			next += 2
		}
		for next < len(data) && data[next] == opNop {
			next++
		}
		var distance uint64
		switch {
		case next == len(data):
			distance = end - location
		case data[next]&0xc0 == opAdvanceLoc:
			distance, next = uint64(data[next]&0x3f)*codeAlign, next+1
		case data[next] == opAdvanceLoc1 && next+2 <= len(data):
			distance, next = uint64(data[next+1])*codeAlign, next+2
		case data[next] == opAdvanceLoc2 && next+3 <= len(data):
			distance, next = uint64(e.code.order.U16(data[next+1:]))*codeAlign, next+3
		}
		if distance == 0 { // more happens at this location
			break
		}
		at, location = next, min(location+distance, end)
		dst = append(dst, Move{location, offset})
	}
	if n := len(dst); n > first {
		if e.row.Start = e.row.End; n-first > 1 {
			e.row.Start = dst[n-2].End
		}
		e.code.at, e.row.End, e.rows = at, location, e.rows+n-first
		e.setCFAOffset(dst[n-1].CFAOffset)
	}
	return dst
}
