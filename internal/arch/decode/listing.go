package decode

// Listing keeps decoded instructions, since reading one back is several times as
// fast as decoding it again. It does not keep Ref, and an odd instruction becomes invalid.
type Listing struct {
	insts  []listed
	ops    []Op // of all instructions, one after the other
	numOps int
	end    uint64 // of the last instruction
}

type listed struct {
	outline
	firstOp  uint32
	distance int32 // from the instruction's end to its Target
}

// NewListing returns one with room for about that many instructions.
func NewListing(room int) Listing {
	return Listing{insts: make([]listed, 0, room), ops: make([]Op, room+maxOps)}
}

// Len returns how many instructions have been kept.
func (l *Listing) Len() int { return len(l.insts) }

// Add keeps the instruction at addr. Once one has found no room, no later one does.
func (l *Listing) Add(in *Inst, addr uint64) {
	n := len(l.insts)
	if n == cap(l.insts) || l.numOps+maxOps > len(l.ops) {
		return
	}
	if n > 0 {
		l.insts[n-1].isFollowed = addr == l.end
	}
	l.end = addr + uint64(in.Length)
	l.insts = l.insts[:n+1]
	kept := &l.insts[n]
	kept.outline = in.outline
	kept.firstOp = uint32(l.numOps)
	kept.distance = int32(in.Target - l.end)
	if in.IsOdd {
		kept.Flow = Invalid
	}
	// Copying them all is faster than asking how many there are.
	*(*[maxOps]Op)(l.ops[l.numOps:]) = in.Ops
	l.numOps += int(in.NumOps)
}

// Read gives back the instruction with that number, which was added for addr.
func (l *Listing) Read(in *Inst, number int, addr uint64) {
	kept := &l.insts[number]
	in.outline = kept.outline
	in.number = number
	in.end = addr + uint64(kept.Length)
	in.Target = in.end + uint64(kept.distance)
	in.Ops = [maxOps]Op(l.ops[kept.firstOp:])
}

// Behind returns the number of the instruction at addr, if that comes right behind one that Read has given.
func (in *Inst) Behind(addr uint64) (number int, isBehind bool) {
	return in.number + 1, in.isFollowed && addr == in.end
}
