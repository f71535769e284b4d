package perfdata

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/sframegen/sframegen/internal/format/compression"
)

// The kinds of record that matter here. Those from 64 up are perf's own, not the kernel's.
const (
	recordMapping     = 1
	recordLost        = 2
	recordName        = 3
	recordExit        = 4
	recordFork        = 7
	recordSample      = 9
	recordMapping2    = 10
	recordLostSamples = 13
	recordEvent       = 64
	recordTracingData = 66
	recordBuildID     = 67
	recordRoundEnd    = 68
	recordAuxTrace    = 71
	recordFeature     = 80
	recordCompressed  = 81
	recordCompressed2 = 83
)

const (
	recordHeaderSize = 8
	maxRecordSize    = 1 << 16
)

type recordHeader struct {
	kind       uint32
	misc, size uint16
}

// Where the CPU was, in the low bits of recordHeader.misc.
const (
	modeMask, inKernel, inGuestKernel, inGuest = 7, 1, 4, 5
)

func (r *Recording) readRecordHeader(b []byte) recordHeader {
	return recordHeader{r.order.U32(b), r.order.U16(b[4:]), r.order.U16(b[6:])}
}

func (h recordHeader) bodySize() uint64 {
	return uint64(max(h.size, recordHeaderSize) - recordHeaderSize)
}

func (h recordHeader) isOfGuest() bool {
	return h.misc&modeMask == inGuestKernel || h.misc&modeMask == inGuest
}

var errDamaged = errors.New("a record is smaller than its header")

// reader takes the records from the input, and passes them on in order.
type reader struct {
	*Recording
	queue   queue
	handler Handler
	input   *bufio.Reader
	sample  Sample
	// failure is what ends the reading for good, unlike damage, which only ends it early.
	failure error
	// packed is the unread part of a compressed record.
	packed []byte
}

// Read passes all records to h. A recording that is cut or damaged gives what
// can be had, and a warning.
func (r *Recording) Read(h Handler) error {
	const bufferSize = 4 * maxRecordSize
	rd := &reader{Recording: r, handler: h, input: bufio.NewReaderSize(r.data, bufferSize)}
	rd.queue.deliver = rd.deliver
	err := rd.readToPacked()
	if err == nil {
		err = rd.readPacked()
	}
	rd.queue.flush()
	isCut := errors.Is(err, io.ErrUnexpectedEOF)
	switch {
	case rd.failure != nil:
		return rd.failure
	case errors.Is(err, io.EOF), isCut && len(r.Warnings) != 0:
	case isCut:
		r.warn("the recording is cut short in the record at offset %#x", r.offset)
	default:
		r.warn("the recording cannot be read from offset %#x on: %v", r.offset, err)
	}
	return nil
}

// nextRecord returns a body that is valid until the next read. io.EOF means that no record has begun.
func (rd *reader) nextRecord(from *bufio.Reader) (header recordHeader, body []byte, err error) {
	b, err := from.Peek(recordHeaderSize)
	if len(b) == 0 {
		return header, nil, err
	}
	if err == nil {
		header = rd.readRecordHeader(b)
		if header.size < recordHeaderSize {
			return header, nil, errDamaged
		}
		b, err = from.Peek(int(header.size))
	}
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return header, nil, err
	}
	_, err = from.Discard(len(b))
	return header, b[recordHeaderSize:], err
}

// readToPacked deals with the records up to the next compressed one, whose content it leaves in packed.
func (rd *reader) readToPacked() error {
	for rd.failure == nil {
		header, body, err := rd.nextRecord(rd.input)
		if err != nil {
			return err
		}
		rd.offset += int64(header.size)
		f := rd.fieldsOf(body)
		switch header.kind {
		case recordCompressed:
			rd.packed = body
			return nil
		case recordCompressed2:
			rd.packed = f.take(f.u64())
			return nil
		case recordTracingData:
			err = rd.skip(uint64(f.u32()))
		case recordAuxTrace:
			err = rd.skip(f.u64())
		default:
			rd.accept(header, body)
		}
		if err != nil {
			return err
		}
	}
	return rd.failure
}

// skip passes over data that follows a record and is not counted in its size.
func (rd *reader) skip(size uint64) error {
	skipped, err := io.CopyN(io.Discard, rd.input, int64(min(size, math.MaxInt64)))
	rd.offset += skipped
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

// packedStream is the content of all compressed records, which is one zstd stream.
// The plain records between them are dealt with on the way.
type packedStream struct {
	*reader
	err error
}

func (s *packedStream) Read(b []byte) (int, error) {
	for len(s.packed) == 0 && s.err == nil {
		s.err = s.readToPacked()
	}
	if len(s.packed) == 0 {
		return 0, s.err
	}
	n := copy(b, s.packed)
	s.packed = s.packed[n:]
	return n, nil
}

func (rd *reader) readPacked() error {
	stream := &packedStream{reader: rd}
	decoder, err := compression.ReadZstd(stream)
	if err != nil {
		return err
	}
	defer decoder.Close()
	unpacked := bufio.NewReaderSize(decoder, maxRecordSize)
	for rd.failure == nil {
		header, body, err := rd.nextRecord(unpacked)
		switch {
		case err == nil:
			rd.accept(header, body)
		case stream.err != nil && unpacked.Buffered() == 0:
			return stream.err // perf never ends the stream, so the decoder finds it cut
		default:
			return fmt.Errorf("a compressed record: %w", err)
		}
	}
	return rd.failure
}

// accept deals with a record at once, or queues it.
func (rd *reader) accept(header recordHeader, body []byte) {
	f := rd.fieldsOf(body)
	switch header.kind {
	case recordEvent:
		const sizeAt = 4
		f.take(sizeAt)
		size := min(uint64(f.u32()), uint64(len(body)))
		rd.addEvent(body[:size], body[size:])
	case recordFeature:
		feature := f.u64()
		rd.addFeature(feature, f.rest)
	case recordBuildID:
		rd.addBuildID(header, body)
	case recordRoundEnd:
		rd.queue.endRound()
	case recordLost:
		f.u64()
		rd.lostRecords += f.u64()
	case recordLostSamples:
		rd.lostSamples += f.u64()
	case recordSample, recordMapping, recordMapping2, recordName, recordFork, recordExit:
		event := rd.eventOf(header.kind, body)
		if event != nil && !header.isOfGuest() {
			rd.queue.add(record{header, event, rd.timeOf(event, header.kind, body), body})
		}
	}
	// Newer versions of perf report the same loss both ways.
	rd.Lost = max(rd.lostRecords, rd.lostSamples)
}
