package perfdata

import (
	"fmt"
	"math/bits"
	"slices"

	"github.com/sframegen/sframegen/internal/arch"
)

// Event is one of the things that were sampled.
type Event struct {
	Name  string
	Index int // in Recording.Events
	// IsClock says that a sample's period is in nanoseconds.
	IsClock bool

	period, sampled, readFormat, branchFormat, registers uint64
	marksAllRecords                                      bool // with the time and the event
	arch                                                 *arch.Arch
}

// What a sample holds, as bits of Event.sampled.
const (
	hasIP = 1 << iota
	hasThread
	hasTime
	hasAddress
	hasCounts
	hasCallChain
	hasID
	hasCPU
	hasPeriod
	hasStreamID
	hasRaw
	hasBranches
	hasUserRegisters
	hasUserStack
	_
	_
	hasIdentifier
)

// HasUserStacks reports whether the event's samples hold what a walk needs.
func (e *Event) HasUserStacks() bool {
	const needed = hasThread | hasUserRegisters | hasUserStack
	return e.sampled&needed == needed
}

// wordsOf returns how many of the wanted fields, which are one word each, a sample has.
func (e *Event) wordsOf(wanted uint64) uint64 { return uint64(bits.OnesCount64(e.sampled & wanted)) }

const maxEvents = 1 << 12

// addEvent reads a perf_event_attr. Older ones are shorter, and what they lack counts as zero.
func (r *Recording) addEvent(attributes, ids []byte) {
	const software, cpuClock, taskClock = 1, 0, 1
	const marksAllBit = 18
	if len(r.Events) == maxEvents {
		return
	}
	f := r.fieldsOf(attributes)
	kind := f.u32()
	f.u32()
	config := f.u64()
	e := &Event{Name: fmt.Sprintf("event-%d-%#x", kind, config), Index: len(r.Events)}
	if kind == software && config <= taskClock {
		e.Name = [...]string{cpuClock: "cpu-clock", taskClock: "task-clock"}[config]
		e.IsClock = true
	}
	e.period = f.u64()
	e.sampled = f.u64()
	e.readFormat = f.u64()
	flags := f.u64()
	if r.order.Big {
		flags = bits.Reverse64(flags) // they are a C bit field
	}
	e.marksAllRecords = flags>>marksAllBit&1 != 0
	f.takeWords(3, 1)
	e.branchFormat = f.u64()
	e.registers = f.u64()

	r.Events = append(r.Events, e)
	const maxIDs = 1 << 20
	for ; len(ids) >= wordSize && len(r.eventsByID) < maxIDs; ids = ids[wordSize:] {
		r.eventsByID[r.order.U64(ids)] = e
	}
}

// machineOf goes by the registers that perf has asked for if the machine's name is lost with the end of the file.
func (r *Recording) machineOf(e *Event) (*arch.Arch, error) {
	const firstRegisters = 1<<34 - 1
	for _, a := range arch.All {
		isSame := slices.Contains(a.KernelNames, r.machineName) || r.machineName == "" && e.registers&firstRegisters == a.SampledSet
		if isSame && a.Order == r.order {
			return a, nil
		}
	}
	return nil, fmt.Errorf("it was recorded on the machine %q, for which there is no SFrame", r.machineName)
}

// eventOf returns the event of a record, or nil. perf sees to it that all events have their ID in the same place.
func (r *Recording) eventOf(kind uint32, body []byte) *Event {
	if len(r.Events) == 0 {
		return nil
	}
	first := r.Events[0]
	if len(r.Events) == 1 || first.sampled&(hasID|hasIdentifier) == 0 || kind != recordSample && !first.marksAllRecords {
		return first
	}
	var id uint64
	switch {
	case kind == recordSample && first.sampled&hasIdentifier != 0:
		id = r.wordAt(body, 0)
	case kind == recordSample:
		id = r.wordAt(body, first.wordsOf(hasIP|hasThread|hasTime|hasAddress))
	case first.sampled&hasIdentifier != 0:
		id = r.wordFromEnd(body, 0)
	default:
		id = r.wordFromEnd(body, first.wordsOf(hasStreamID|hasCPU))
	}
	if id == 0 { // perf has made the record up
		return first
	}
	return r.eventsByID[id]
}

// timeOf returns 0 for a record without a time.
func (r *Recording) timeOf(e *Event, kind uint32, body []byte) uint64 {
	switch {
	case e.sampled&hasTime == 0:
		return 0
	case kind == recordSample:
		return r.wordAt(body, e.wordsOf(hasIdentifier|hasIP|hasThread))
	case e.marksAllRecords:
		return r.wordFromEnd(body, e.wordsOf(hasID|hasStreamID|hasCPU|hasIdentifier))
	}
	return 0
}

func (r *Recording) wordAt(body []byte, index uint64) uint64 {
	if index >= uint64(len(body)/wordSize) {
		return 0
	}
	return r.order.U64(body[index*wordSize:])
}

func (r *Recording) wordFromEnd(body []byte, index uint64) uint64 {
	return r.wordAt(body, uint64(len(body)/wordSize)-1-index)
}
