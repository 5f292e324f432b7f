//go:build linux

package mlx5sim

// A receiveRing is a queue pair's own, or shared.
type receiveRing struct {
	owner         *object // holds the memory and the PD
	slots, stride uint32
	taken         uint16

	shared bool
	next   uint16 // the slot that the list has reached
	limit  uint32
}

func (r *receiveRing) available() uint32 {
	n := uint32(uint16(r.owner.word(0)) - r.taken)
	if n > r.slots {
		r.owner.file.card.fault("the record of queue %d counts %d receives in %d slots", r.owner.Handle, n, r.slots)
		return 0
	}
	return n
}

// take returns the next receive's counter and segments. One must be available.
func (r *receiveRing) take() (counter uint16, list []byte) {
	if counter = r.taken; r.shared {
		counter = r.next
	}
	r.taken++
	slot := r.owner.Ring[uint32(counter)%r.slots*r.stride:][:r.stride]
	if !r.shared {
		return counter, slot
	}
	if r.next = be.Uint16(slot[2:]); r.available() < r.limit {
		r.limit = 0
		r.owner.raise(eventSRQLimit)
	}
	return counter, slot[unitSize:]
}
