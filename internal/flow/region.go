package flow

import (
	"encoding/binary"
	"iter"
	"math/bits"
)

// marks are the facts about one byte of code.
type marks = byte

const (
	isStart     marks = 1 << iota // of an instruction
	isPadding                     // that instruction is a filler
	isTarget                      // of a jump
	isEntry                       // it is called or exported
	isReferred                    // its address is taken
	isAfterEnd                    // the instruction before it may not lead here
	isNoise                       // it is data, or close to data
	isFarTarget                   // of a jump from far behind it, as a cold part is
)

const functionAlign = 16

// Marks are often looked at a word at a time.
const marksInWord = 8

func inEachByte(m marks) uint64 { return uint64(m) * 0x0101010101010101 }

func firstBytes(n uint64) (mask uint64) { return 1<<(8*n) - 1 }

// marked yields the offsets in the region that have any of the wanted marks. Those are
// few, so it looks at eight bytes at a time.
func (r *region) marked(wanted marks) iter.Seq[int] {
	wantedInAny := inEachByte(wanted)
	return func(yield func(int) bool) {
		for at := 0; at < len(r.marks); at++ {
			for at+marksInWord < len(r.marks) && r.wordOfMarks(at)&wantedInAny == 0 {
				at += marksInWord
			}
			if r.marks[at]&wanted != 0 && !yield(at) {
				return
			}
		}
	}
}

// region is a run of the code that is being looked at.
type region struct {
	start, end uint64
	bytes      []byte
	marks      []marks
	// startsBefore counts, for each word of marks, the instructions before it in all regions.
	startsBefore []uint32
	rows         []rowID // for each byte, once any is proved
	cuts         []int   // the ends of the stretches, once all is proved
}

// wordOfMarks may read past the end, where newCode has left room.
func (r *region) wordOfMarks(at int) uint64 {
	return binary.LittleEndian.Uint64(r.marks[at : at+marksInWord])
}

// numberAt returns the number in the listing of the instruction that starts at an offset.
func (r *region) numberAt(at uint64) int {
	word := at / marksInWord
	earlier := r.wordOfMarks(int(word*marksInWord)) & firstBytes(at%marksInWord)
	return int(r.startsBefore[word]) + bits.OnesCount64(earlier&inEachByte(isStart))
}

// isPlain reports whether addr is an instruction of the region that has no row yet and
// that only the one before it leads to. Most are, and a walk has nothing to decide there.
func (r *region) isPlain(addr uint64) bool {
	at := addr - r.start
	return at < uint64(len(r.marks)) && r.marks[at] == isStart && (r.rows == nil || r.rows[at] == noRow)
}

// countStarts goes on from the count of the regions before.
func (r *region) countStarts(count uint32) uint32 {
	r.startsBefore = make([]uint32, (len(r.marks)+marksInWord-1)/marksInWord)
	for word := range r.startsBefore {
		r.startsBefore[word] = count
		count += uint32(bits.OnesCount64(r.wordOfMarks(word*marksInWord) & inEachByte(isStart)))
	}
	return count
}

// startsFunction reports whether code with these marks looks like the start of one.
func startsFunction(m marks) bool {
	const pointedTo = isStart | isReferred | isAfterEnd
	return m&(isStart|isEntry) == isStart|isEntry || m&pointedTo == pointedTo
}
