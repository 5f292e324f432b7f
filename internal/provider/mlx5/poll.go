package mlx5

import (
	"fmt"

	"github.com/netverbs/netverbs/internal/provider"
)

func (q *cq) Poll(out []provider.Completion) (n int, err error) {
	out = out[:q.ready(len(out))]
	if len(out) == 0 {
		return 0, nil
	}
	beginReading()
	for n < len(out) {
		index := q.consumed + uint32(n)
		e := q.at(index)
		owner := q.recent
		if owner == nil || owner.key.Index() != e.userIndex() {
			if owner = q.lookUp(e); owner == nil {
				err = e.unexpected()
				break
			}
		}
		if e.isSend() && owner.sendCQ == q {
			n += q.pollSends(owner, index, out[n:])
		} else if e.isReceive() && owner.recvCQ == q {
			n += q.pollReceives(owner, index, out[n:])
		} else {
			err = e.unexpected()
			break
		}
	}
	q.consume(n)
	return n, err
}

func (q *cq) lookUp(e *entry) *qp {
	owner := q.context.qps.At(e.userIndex())
	if owner == nil || owner.sendCQ != q && owner.recvCQ != q {
		return nil
	}
	q.recent = owner
	return owner
}

func (e *entry) unexpected() error {
	return fmt.Errorf("the card wrote a completion that belongs to no request: %x", e[:])
}

// pollSends decodes the run of owner's sends that starts at index, and returns
// its length. Posting is told once for the run.
func (q *cq) pollSends(owner *qp, index uint32, out []provider.Completion) (n int) {
	for ; n < len(out); n++ {
		e, c := q.at(index+uint32(n)), &out[n]
		if !e.isSend() || e.userIndex() != owner.key.Index() {
			break
		}
		*c = provider.Completion{}
		c.ID, c.QP = owner.sendQueue.complete(e.counter()), owner.number
		if e.kind() == kindSent {
			e.decodeSend(c)
		} else {
			e.decodeError(c)
		}
	}
	owner.sendQueue.retire()
	return n
}

// pollReceives is pollSends for receives.
func (q *cq) pollReceives(owner *qp, index uint32, out []provider.Completion) (n int) {
	shared := owner.shared
	if shared != nil {
		shared.beginCompleting()
	}
	for ; n < len(out); n++ {
		e, c := q.at(index+uint32(n)), &out[n]
		if !e.isReceive() || e.userIndex() != owner.key.Index() {
			break
		}
		*c = provider.Completion{}
		if c.QP = owner.number; shared != nil {
			c.ID = shared.complete(e.counter())
		} else {
			c.ID = owner.receiveQueue.complete()
		}
		if e.kind() == kindReceiveError {
			e.decodeError(c)
		} else {
			e.decodeReceive(c)
		}
	}
	if shared != nil {
		shared.endCompleting()
	} else {
		owner.receiveQueue.retire()
	}
	return n
}
