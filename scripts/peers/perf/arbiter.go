package main

import (
	"debug/elf"
	"encoding/binary"
	"strconv"
)

// Where perf's unwinder finds no CFI it follows the frame pointer without saying so, and
// skips frames. The instructions show who is right: frames that only we have are real if
// a direct call links one of them to a neighbour.

// perfLacks reports whether theirs is our stack without some frames, and whether each run of those is real.
func perfLacks(s *ourSample, ours, theirs []frame) (lacksFrames, areReal bool) {
	areReal = true
	isInRun, isLinked := false, false
	for i := range ours {
		switch {
		case len(theirs) != 0 && ours[i].isSame(theirs[0]):
			theirs = theirs[1:]
			areReal = areReal && (!isInRun || isLinked)
			isInRun, isLinked = false, false
		case i == 0 || i == len(ours)-1:
			return false, false
		default:
			isInRun = true
			isLinked = isLinked || calls(&s.Frames[i], &s.Frames[i-1]) || calls(&s.Frames[i+1], &s.Frames[i])
		}
	}
	return len(theirs) == 0, areReal
}

var files = map[string]*elf.File{}

// calls reports whether the caller's return address follows a direct x86-64 call of the callee's function.
func calls(caller, callee *ourFrame) bool {
	const directCall, callSize = 0xe8, 5
	returnAddress, _ := strconv.ParseUint(caller.Address, 0, 64)
	within, _ := strconv.ParseUint(callee.Address, 0, 64)
	if files[caller.Module] == nil {
		files[caller.Module], _ = elf.Open(caller.Module)
	}
	if files[caller.Module] == nil || callee.Module != caller.Module {
		return false
	}
	var code [callSize]byte
	for _, segment := range files[caller.Module].Progs {
		if segment.Type == elf.PT_LOAD && returnAddress-callSize-segment.Vaddr < segment.Filesz {
			_, _ = segment.ReadAt(code[:], int64(returnAddress-callSize-segment.Vaddr)) // what cannot be read is no call
		}
	}
	target := returnAddress + uint64(int32(binary.LittleEndian.Uint32(code[1:])))
	if callee.Function == "" { // then its start is not known, but cannot be far
		return code[0] == directCall && within-target < pageSize
	}
	return code[0] == directCall && target == within-callee.Offset
}
