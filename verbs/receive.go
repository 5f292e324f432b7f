package verbs

import (
	"fmt"
	"sync"

	"github.com/netverbs/netverbs/internal/abi"
	"github.com/netverbs/netverbs/internal/provider"
)

// A RecvRequest is a buffer for one incoming message (ibv_recv_wr).
type RecvRequest struct {
	ID uint64 // comes back in the completion
	// Local needs AccessLocalWrite. It may be empty, as for a WRITE with
	// immediate. A datagram starts DatagramHeaderSize bytes in.
	Local []Segment
}

// PostRecv queues buffers for incoming messages (ibv_post_recv), and returns as
// [QP.PostSend] does. Soft-RoCE does not flush what is posted after the queue
// pair has failed; [QP.Drain] does.
func (qp *QP) PostRecv(requests ...RecvRequest) (int, error) { return qp.receives.post(requests) }

func (qp *QP) receiveRefusal(state QPState) error {
	switch {
	case qp.config.SRQ != nil:
		return errUsesSRQ
	case state == StateReset:
		return errReceiveInReset
	}
	return nil
}

var (
	errUsesSRQ        = invalid("the queue pair takes its receives from an SRQ")
	errReceiveInReset = invalid("the queue pair is in state %v, and receives need INIT", StateReset)
)

// A receiveQueue is the receiving side of a QP, or of an SRQ.
type receiveQueue struct {
	mu       sync.Mutex
	driver   provider.Receiver
	pd       *PD
	segments []abi.SGE
	refusal  error // why nothing may be posted
}

func (q *receiveQueue) init(driver provider.Receiver, pd *PD, segments int) {
	q.driver, q.pd, q.segments = driver, pd, make([]abi.SGE, segments)
}

func (q *receiveQueue) refuse(refusal error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.refusal = refusal
}

func (q *receiveQueue) post(requests []RecvRequest) (n int, err error) {
	q.mu.Lock()
	if err = q.refusal; err == nil {
		for ; n < len(requests); n++ {
			local, segments := requests[n].Local, q.segments[:1]
			if isOneSegment(local) && local[0].fits(q.pd, AccessLocalWrite) {
				local[0].encode(&segments[0])
			} else if segments, _, err = encodeSegments(q.segments, local, q.pd, AccessLocalWrite); err != nil {
				err = fmt.Errorf("request %d: %w", n, err)
				break
			}
			if err = q.driver.PutRecv(requests[n].ID, segments); err != nil {
				break
			}
		}
		if n > 0 {
			q.driver.RingRecv()
		}
	}
	q.mu.Unlock()
	if err != nil {
		return n, postError("post receive", err)
	}
	return n, nil
}
