package mlx5

import (
	"github.com/netverbs/netverbs/internal/abi"
	"github.com/netverbs/netverbs/internal/provider"
)

// A receiveQueue is a queue pair's own. Its requests complete in order. The zero
// value is always full.
type receiveQueue struct {
	units     []unit
	slotUnits int
	ids       []uint64 // by slot
	record    *uint32
	occupancy
}

func (q *receiveQueue) PutRecv(id uint64, segments []abi.SGE) error {
	if q.isFull() {
		return provider.ErrQueueFull
	}
	posted, ids, units := q.posted, q.ids, q.units
	slot := int(posted) & (len(ids) - 1)
	q.posted, ids[slot] = posted+1, id
	if len(segments) == 1 && q.slotUnits == 1 {
		units[slot].setSegment(&segments[0])
	} else {
		putScatterList(units[slot*q.slotUnits:][:q.slotUnits], segments)
	}
	return nil
}

func (q *receiveQueue) RingRecv() { publishReceives(q.record, q.posted) }

// complete returns the ID of the oldest request.
func (q *receiveQueue) complete() uint64 {
	slot := int(q.polled) & (len(q.ids) - 1)
	q.polled++
	return q.ids[slot]
}
