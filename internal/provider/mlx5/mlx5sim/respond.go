//go:build linux

package mlx5sim

import "encoding/binary"

// respond is the peer's half of a connected request, whose data is card.near.
func (q *qp) respond(r request, length int) outcome {
	var e Entry
	switch r.opcode() {
	case opSend:
		return q.deliver(r, &e, kindReceived, length)
	case opSendImm:
		return q.deliver(r, &e, kindReceivedImm, length)
	case opSendInvalidate: // there are no windows, so the key is only reported
		return q.deliver(r, &e, kindReceivedInvalidate, length)
	case opWrite, opWriteImm:
		return q.write(r, length)
	case opRead:
		result := q.reach(r, length, remoteRead)
		if result == done {
			move(q.card.near, q.card.away)
		}
		return result
	}
	return q.atomic(r, length)
}

// reach sets card.away to the memory that a request names. With no length, the
// key is not looked at.
func (q *qp) reach(r request, length int, access uint32) outcome {
	c := q.card
	if q.attrs.QPAccessFlags&access == 0 || access != remoteWrite && q.attrs.MaxDestRdAtomic == 0 {
		return q.refuse(remoteInvalid, eventQPRequestError)
	}
	memory := c.translate(q.pd(), be.Uint32(r[24:]), be.Uint64(r[16:]), uint64(length), access)
	if memory == nil && length > 0 {
		return q.refuse(remoteAccess, eventQPAccessError)
	}
	c.away = append(c.away[:0], memory)
	return done
}

func (q *qp) refuse(result outcome, event uint32) outcome {
	if q.service == rc {
		q.raise(event)
		q.fail()
	}
	return result
}

func (q *qp) write(r request, length int) outcome {
	if result := q.reach(r, length, remoteWrite); result != done {
		return result
	}
	if r.opcode() == opWriteImm && q.receives.available() == 0 {
		return noReceive
	}
	move(q.card.away, q.card.near)
	if r.opcode() == opWriteImm {
		counter, _ := q.receives.take()
		q.received(r, &Entry{}, kindWriteImm, counter, length)
	}
	return done
}

// atomic works in the host's byte order, as the kernel sets the card to.
func (q *qp) atomic(r request, length int) outcome {
	c := q.card
	if length != 8 || len(c.near) != 1 || be.Uint64(r[16:])%8 != 0 {
		return q.refuse(remoteInvalid, eventQPRequestError)
	}
	if result := q.reach(r, length, remoteAtomic); result != done {
		return result
	}
	old := binary.NativeEndian.Uint64(c.away[0])
	if operand := be.Uint64(r[32:]); r.opcode() == opFetchAdd {
		binary.NativeEndian.PutUint64(c.away[0], old+operand)
	} else if old == be.Uint64(r[40:]) {
		binary.NativeEndian.PutUint64(c.away[0], operand)
	}
	binary.NativeEndian.PutUint64(c.near[0], old)
	return done
}

// deliver puts card.near into the next receive.
func (q *qp) deliver(r request, e *Entry, kind uint8, length int) outcome {
	c := q.card
	if q.receives.available() == 0 {
		return noReceive
	}
	counter, list := q.receives.take()
	var ok bool
	if c.away, ok = c.segments(c.away[:0], q.receives.owner.pd(), list, localWrite); !ok {
		q.failReceive(counter, localProtection)
		return remoteOperation
	}
	if total(c.away) < length {
		q.failReceive(counter, localLength)
		return remoteInvalid
	}
	move(c.away, c.near)
	q.received(r, e, kind, counter, length)
	return done
}

func (q *qp) received(r request, e *Entry, kind uint8, counter uint16, length int) {
	copy(e[36:40], r[12:])
	be.PutUint32(e[44:], uint32(length))
	q.complete(q.recvCQ, e, kind, counter, r.solicited())
}

func (q *qp) failReceive(counter uint16, syndrome uint8) {
	e := failure(syndrome)
	q.complete(q.recvCQ, &e, kindReceiveError, counter, true)
	q.fail()
}
