package flow

import (
	"debug/elf"
	"slices"

	"github.com/sframegen/sframegen/internal/arch/decode"
	"github.com/sframegen/sframegen/internal/format/elffile"
)

// readLinks marks what the file exports or points to, and learns what it imports.
func (c *Code) readLinks() {
	symbols, names, err := c.program.ELF.DynamicSymbols()
	count := 0
	if err == nil && symbols != nil {
		count = symbols.Len()
	}
	for i := range count {
		if s := symbols.At(i); s.Section != 0 && (s.Type() == elf.STT_FUNC || s.Type() == elf.STT_GNU_IFUNC) {
			c.mark(s.Value, isEntry)
		}
	}
	c.program.EachLabel(func(start, _ uint64) { c.mark(start, isReferred) })
	c.program.EachPackedPointer(func(target uint64) { c.mark(target, isReferred) })
	got := c.program.ELF.Section(".got")
	if got != nil {
		c.readFilledSlots(got)
	}
	for r := range c.program.ELF.DynamicRelocations() {
		if slices.Contains(c.machine.Relocs.ThreadLocal, r.Type) {
			continue
		}
		if r.Symbol == 0 || int(r.Symbol) >= count {
			c.mark(uint64(r.Addend), isReferred)
			if got != nil && r.Off-got.Addr < got.Size {
				c.imports.set(r.Off, importedFunction{definition: uint64(r.Addend)})
			}
			continue
		}
		if r.Type == c.machine.Relocs.Abs64 {
			continue // the program may store another pointer there
		}
		const longestName = 100
		s := symbols.At(int(r.Symbol))
		start := min(int(s.NameOff), len(names))
		imported := importedFunction{name: names[start:min(start+longestName, len(names))].At(0)}
		if s.Section != 0 && s.Type() == elf.STT_FUNC {
			imported.definition = s.Value
		}
		c.imports.set(r.Off, imported)
	}
}

// readFilledSlots learns the GOT slots that the linker has filled with an address of code.
func (c *Code) readFilledSlots(got *elffile.Section) {
	slots, _ := c.program.ELF.Data(got)
	for at := 0; at+slotSize <= len(slots); at += slotSize {
		target := c.machine.Order.U64(slots[at:])
		if c.program.Text.Find(target) != nil && !isStub(c.program, target) {
			c.imports.set(got.Addr+uint64(at), importedFunction{definition: target})
		}
	}
}

func (c *Code) sweepAll() {
	// Compiled x86-64 code has an instruction in every third or fourth byte. What finds no room is decoded again when it is needed.
	const maxListed = 1 << 20
	size := 0
	for i := range c.regions {
		size += len(c.regions[i].bytes)
	}
	c.listing = decode.NewListing(min(size/max(3, c.machine.CodeAlign), maxListed))
	starts := uint32(0)
	for i := range c.regions {
		c.sweep(&c.regions[i])
		starts = c.regions[i].countStarts(starts)
	}
	c.weighCallSites()
}

// sweep decodes a region from start to end, and starts afresh at each known entry.
func (c *Code) sweep(r *region) {
	var in decode.Inst
	follows := isAfterEnd
	for at := uint64(0); at < uint64(len(r.bytes)); {
		c.machine.Decode(&in, r.bytes[at:], r.start+at)
		next := r.nextStart(at, uint64(in.Length))
		r.marks[at] |= isStart | follows
		// Linkers fill with zeros, and on x86-64 one zero takes the next function's first bytes for its operands.
		isFill := r.bytes[at] == 0 && follows == isAfterEnd && c.machine.CodeAlign == 1
		switch {
		case in.IsPadding:
			r.marks[at] |= isPadding
		case in.Flow == decode.Next || in.Flow == decode.Branch || in.Flow == decode.SystemCall:
			follows = 0
		default:
			follows = isAfterEnd
		}
		if in.Flow == decode.Invalid || in.IsOdd || isFill || in.Flow == decode.Trap && r.bytes[at] == 0 && r.bytes[next-1] == 0 {
			next = r.markNoise(at, next, uint64(c.machine.CodeAlign))
			follows = isAfterEnd
		} else {
			c.markNamed(&in, r.start+at)
		}
		c.listing.Add(&in, r.start+at)
		at = next
	}
}

// nextStart returns the offset behind an instruction, or that of an entry inside it.
func (r *region) nextStart(at, length uint64) uint64 {
	end := min(at+length, uint64(len(r.bytes)))
	if length <= marksInWord {
		inside := (r.wordOfMarks(int(at)) & firstBytes(length)) >> 8
		if inside&inEachByte(isEntry|isReferred) == 0 {
			return end
		}
	}
	for inside := at + 1; inside < end; inside++ {
		if m := r.marks[inside]; m&isEntry != 0 || m&isReferred != 0 && (r.start+inside)%functionAlign == 0 {
			return inside
		}
	}
	return end
}

// markNoise deals with bytes that are no instruction, and returns where to go on.
func (r *region) markNoise(at, next, align uint64) uint64 {
	const reach = 32
	size := uint64(len(r.bytes))
	zerosEnd := at
	for zerosEnd < size && r.bytes[zerosEnd] == 0 {
		zerosEnd++
	}
	zerosEnd -= (zerosEnd - at) % align
	if zerosEnd > at && (zerosEnd == size || (r.start+zerosEnd)%functionAlign == 0 || align > 1) {
		r.marks[at] |= isPadding // linkers fill with zeros
		return zerosEnd
	}
	next = max(next, zerosEnd)
	for i := at - min(at, reach); i < min(next+reach, size); i++ {
		r.marks[i] |= isNoise
	}
	return next
}

func (c *Code) markNamed(in *decode.Inst, addr uint64) {
	switch {
	case in.Flow == decode.Call:
		c.mark(in.Target, isEntry)
		c.sites.add(in.Target, addr+uint64(in.Length))
	case in.Flow == decode.IndirectCall && in.Ref != 0:
		imported, _ := c.imports.get(in.Ref)
		c.mark(imported.definition, isEntry)
		c.sites.add(in.Ref, addr+uint64(in.Length))
	case in.Flow == decode.Jump || in.Flow == decode.Branch:
		c.mark(in.Target, isTarget)
		if isFarBack(in.Target, addr) {
			c.mark(in.Target, isFarTarget)
		}
	case in.Ref != 0 && in.ReadsRef:
		c.mark(in.Ref, isNoise)
	case in.Ref != 0:
		c.mark(in.Ref, isReferred)
	}
}
