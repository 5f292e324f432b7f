package mlx5

import "github.com/netverbs/netverbs/internal/abi"

// A receiveQueue is a queue pair's own. Its requests complete in order.
type receiveQueue struct {
	units     []unit
	slotUnits int
	ids       []uint64 // by slot
	record    *uint32
	occupancy
}

func (q *receiveQueue) PostRecv(ids []uint64, segments []abi.SGE, width int) int {
	ids = ids[:q.room(len(ids))]
	posted, slotIDs, units := q.posted, q.ids, q.units
	mask := len(slotIDs) - 1
	if width == 1 && q.slotUnits == 1 {
		for i, id := range ids {
			slot := (int(posted) + i) & mask
			slotIDs[slot] = id
			units[slot].setSegment(&segments[i])
		}
	} else {
		for i, id := range ids {
			slot := (int(posted) + i) & mask
			slotIDs[slot] = id
			putScatterList(units[slot*q.slotUnits:][:q.slotUnits], segments[i*width:][:width])
		}
	}
	q.posted = posted + uint32(len(ids))
	publishReceives(q.record, q.posted)
	return len(ids)
}

// complete returns the ID of the oldest request.
func (q *receiveQueue) complete() uint64 {
	slot := int(q.polled) & (len(q.ids) - 1)
	q.polled++
	return q.ids[slot]
}
