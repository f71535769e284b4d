package perfdata

import (
	"cmp"
	"math"
	"math/bits"
	"slices"
	"sort"
)

// perf empties each CPU's buffer in turn, and then marks the end of that round. A
// record of the next round can be older than one of this round, but not older than any
// of the round before. So at each mark, the records up to that time can be passed on.

// maxQueued bounds the memory for a recording with very long rounds, or none.
const maxQueued = 64 << 20

type record struct {
	recordHeader
	event *Event
	time  uint64
	body  []byte
}

// queue sorts records by their time.
type queue struct {
	deliver func(*record)

	records          []record
	queuedBytes      int
	latest, safeUpTo uint64
	// spare holds used buffers, by their size.
	spare map[int][][]byte
}

// roomFor rounds a size up, so that buffers can be used again.
func roomFor(size int) int {
	const step = 1024
	if size < step {
		return max(1<<bits.Len(uint(size)), 64)
	}
	return (size + step - 1) / step * step
}

// add copies the record's body.
func (q *queue) add(r record) {
	room := roomFor(len(r.body))
	var buffer []byte
	if spare := q.spare[room]; len(spare) != 0 {
		buffer = spare[len(spare)-1]
		q.spare[room] = spare[:len(spare)-1]
	} else {
		buffer = make([]byte, 0, room)
	}
	r.body = append(buffer, r.body...)
	q.records = append(q.records, r)
	q.queuedBytes += room
	q.latest = max(q.latest, r.time)
	if q.queuedBytes > maxQueued {
		q.sort()
		q.deliverFirst(len(q.records) / 2)
	}
}

func (q *queue) endRound() {
	q.deliverUpTo(q.safeUpTo)
	q.safeUpTo = q.latest
}

func (q *queue) flush() { q.deliverUpTo(math.MaxUint64) }

func (q *queue) sort() {
	slices.SortStableFunc(q.records, func(a, b record) int { return cmp.Compare(a.time, b.time) })
}

func (q *queue) deliverUpTo(time uint64) {
	q.sort()
	q.deliverFirst(sort.Search(len(q.records), func(i int) bool { return q.records[i].time > time }))
}

func (q *queue) deliverFirst(count int) {
	// Only the buffers of one batch are kept, so that sizes which do not come again take no room.
	q.spare = map[int][][]byte{}
	for i := range count {
		r := &q.records[i]
		q.deliver(r)
		room := cap(r.body)
		q.spare[room] = append(q.spare[room], r.body[:0])
		q.queuedBytes -= room
	}
	q.records = slices.Delete(q.records, 0, count)
}
