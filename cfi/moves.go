package cfi

// Most rows in real code are a push or a pop: the CFA's offset changes, perhaps a
// register that we do not track is saved, and the location moves on. This file reads a
// run of those straight from the bytes, without the general machinery.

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
	data := e.code.data
	at := e.code.at
	first := len(dst)
	tracked := e.cie.tracked
	codeAlign := e.cie.codeAlign
	location := e.row.End
	end := e.end
	for budget := maxFuncRows - e.rows; budget > 0 && location < end && at+1 < len(data) && data[at] == opDefCFAOffset; budget-- {
		offset := int64(data[at+1])
		next := at + 2
		if offset >= 0x80 {
			if next == len(data) || data[next] >= 0x80 {
				break
			}
			offset = offset&0x7f | int64(data[next])<<7
			next++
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
			distance = uint64(data[next]&0x3f) * codeAlign
			next++
		case data[next] == opAdvanceLoc1 && next+2 <= len(data):
			distance = uint64(data[next+1]) * codeAlign
			next += 2
		case data[next] == opAdvanceLoc2 && next+3 <= len(data):
			distance = uint64(e.code.order.U16(data[next+1:])) * codeAlign
			next += 3
		}
		if distance == 0 { // more happens at this location
			break
		}
		at = next
		location = min(location+distance, end)
		dst = append(dst, Move{location, offset})
	}
	if n := len(dst); n > first {
		e.row.Start = e.row.End
		if n-first > 1 {
			e.row.Start = dst[n-2].End
		}
		e.code.at = at
		e.row.End = location
		e.rows += n - first
		e.setCFAOffset(dst[n-1].CFAOffset)
	}
	return dst
}
