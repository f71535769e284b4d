package perfdata

import (
	"math/bits"

	"github.com/sframegen/sframegen/sframe"
)

// Bits of recordHeader.misc. The first means something else in each kind of record.
const (
	isData, isExec, isMadeUp = 1 << 13, 1 << 13, 1 << 13
	mappingHasBuildID        = 1 << 14
)

func (rd *reader) deliver(r *record) {
	if rd.failure != nil {
		return
	}
	f := rd.fieldsOf(r.body)
	switch r.kind {
	case recordSample:
		rd.failure = rd.deliverSample(r, &f)
	case recordMapping, recordMapping2:
		m := readMapping(r, &f)
		if !f.isShort && m.Start < m.End {
			rd.handler.Mapping(m)
		}
	default:
		t := readTask(r, &f)
		if !f.isShort {
			rd.handler.Task(t)
		}
	}
	if f.isShort {
		rd.warn("the record of type %d at time %d is too short for its fields, and is left out", r.kind, r.time)
	}
}

func readMapping(r *record, f *fields) *Mapping {
	const identitySize, mayExecute = 24, 4
	m := &Mapping{PID: f.id(), IsKernel: r.misc&modeMask == inKernel, IsCode: r.misc&isData == 0}
	f.id()
	m.Start = f.u64()
	m.End = m.Start + f.u64()
	m.Off = f.u64()
	if r.kind == recordMapping2 {
		identity := f.take(identitySize)
		if identity != nil && r.misc&mappingHasBuildID != 0 {
			m.BuildID = identity[identitySize-longestBuildID:][:min(identity[0], longestBuildID)]
		}
		m.IsCode = f.u32()&mayExecute != 0 || m.IsKernel
		f.u32()
	}
	m.Path = f.text()
	return m
}

func readTask(r *record, f *fields) *Task {
	t := &Task{PID: f.id()}
	if r.kind == recordName {
		t.TID = f.id()
		t.Name = f.text()
		if r.misc&isExec != 0 {
			t.Change = Executed
		}
		return t
	}
	t.ParentPID = f.id()
	t.TID = f.id()
	t.ParentTID = f.id()
	switch {
	case r.kind == recordExit:
		t.Change = Ended
	case r.misc&isMadeUp != 0 || r.time == 0:
		t.Change = Found
	default:
		t.Change = Started
	}
	return t
}

func (rd *reader) deliverSample(r *record, f *fields) error {
	e := r.event
	s := &rd.sample
	*s = Sample{Event: e, Time: r.time, Period: e.period, Kernel: s.Kernel[:0]}
	f.takeWords(e.wordsOf(hasIdentifier), 1)
	var pc uint64
	if e.sampled&hasIP != 0 {
		pc = f.u64()
	}
	if e.sampled&hasThread != 0 {
		s.PID = f.id()
		s.TID = f.id()
	}
	f.takeWords(e.wordsOf(hasTime|hasAddress|hasID|hasStreamID|hasCPU), 1)
	if e.sampled&hasPeriod != 0 {
		s.Period = f.u64()
	}
	if e.sampled&hasCounts != 0 {
		e.skipCounts(f)
	}
	if e.sampled&hasCallChain != 0 {
		s.readKernelFrames(f)
	}
	if len(s.Kernel) == 0 && r.misc&modeMask == inKernel {
		s.Kernel = append(s.Kernel, pc)
	}
	if e.sampled&hasRaw != 0 {
		f.take(uint64(f.u32()))
	}
	if e.sampled&hasBranches != 0 {
		e.skipBranches(f)
	}
	if e.HasUserStacks() {
		err := rd.readUserState(s, f)
		if err != nil {
			return err
		}
	}
	if f.isShort {
		return nil
	}
	return rd.handler.Sample(s)
}

func (e *Event) skipCounts(f *fields) {
	const times, perCounter, isGroup = 1<<0 | 1<<1, 1<<2 | 1<<4, 1 << 3
	counters := uint64(1)
	if e.readFormat&isGroup != 0 {
		counters = f.u64()
	}
	f.takeWords(uint64(bits.OnesCount64(e.readFormat&times)), 1)
	f.takeWords(counters, 1+uint64(bits.OnesCount64(e.readFormat&perCounter)))
}

func (e *Event) skipBranches(f *fields) {
	const hasIndex, hasCounters, wordsInBranch = 17, 19, 3
	branches := f.u64()
	f.takeWords(e.branchFormat>>hasIndex&1, 1)
	f.takeWords(branches, wordsInBranch+e.branchFormat>>hasCounters&1)
}

// readKernelFrames reads a call chain, in which small negative numbers say whose frames follow.
func (s *Sample) readKernelFrames(f *fields) {
	const lowestMarker, kernelMarker = -4095, -128
	isKernel := false
	for chain := f.takeWords(f.u64(), 1); len(chain) != 0; chain = chain[wordSize:] {
		entry := f.order.U64(chain)
		switch marker := int64(entry); {
		case marker < 0 && marker >= lowestMarker:
			isKernel = marker == kernelMarker
		case isKernel:
			s.Kernel = append(s.Kernel, entry)
		}
	}
}

func (rd *reader) readUserState(s *Sample, f *fields) (err error) {
	const kernelThread, of64Bits = 0, 2
	e := s.Event
	kind := f.u64()
	if kind == kernelThread {
		return nil
	}
	values := f.takeWords(uint64(bits.OnesCount64(e.registers)), 1)
	room := f.u64()
	stack := f.take(room)
	if room != 0 {
		s.Stack = stack[:min(f.u64(), uint64(len(stack)))]
		s.StackIsCut = uint64(len(s.Stack)) == room
	}
	s.Is32Bit = kind != of64Bits
	if f.isShort || s.Is32Bit {
		return nil
	}
	if e.arch == nil {
		e.arch, err = rd.machineOf(e)
	}
	if err == nil {
		s.Arch = e.arch
		e.decodeRegisters(&s.Registers, values)
	}
	return err
}

func (e *Event) decodeRegisters(regs *sframe.Registers, values []byte) {
	value := func(number int) (uint64, bool) {
		if e.registers>>number&1 == 0 {
			return 0, false
		}
		before := bits.OnesCount64(e.registers & (1<<number - 1))
		return e.arch.Order.U64(values[before*wordSize:]), true
	}
	regs.PC, _ = value(e.arch.Sampled.PC)
	for dwarfNumber, number := range e.arch.Sampled.Slots {
		if v, isSampled := value(number); isSampled {
			regs.Set(uint16(dwarfNumber), v)
		}
	}
}
