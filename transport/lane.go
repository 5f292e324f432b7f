package transport

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/netverbs/netverbs/verbs"
)

const (
	laneDepth     = 63
	laneBatch     = 16 // requests a doorbell; the last of each is signalled
	laneReadDepth = 16
)

// A lane is the queue pair that this end's one-sided calls go through. Its
// requests are numbered and complete in order, so one number says how far it is.
type lane struct {
	qp      *verbs.QP
	cq      *verbs.CQ
	account *account

	postTurn chan struct{} // its holder owns the next three; callers get it in order
	posted   uint64
	requests [laneBatch]verbs.SendRequest
	segments [laneBatch]verbs.Segment

	pollTurn    chan struct{} // its holder owns completions
	completions [laneBatch]verbs.Completion
	completed   atomic.Uint64
	advanced    atomic.Pointer[chan struct{}] // closed after a poll, if anyone waits

	failure   atomic.Pointer[laneFailure]
	destroyed sync.Once
}

// A laneFailure is why a lane broke, and which request did it, if any.
type laneFailure struct {
	cause   error
	culprit uint64
}

func (c *conn) newLane() (*lane, error) {
	if err := c.account.charge(laneQueueBytes); err != nil {
		return nil, err
	}
	l := &lane{account: &c.account, postTurn: make(chan struct{}, 1), pollTurn: make(chan struct{}, 1)}
	var err error
	if l.cq, err = c.newCQ(laneDepth, 0); err == nil {
		l.qp, err = c.pd.NewQP(verbs.QPConfig{SendCQ: l.cq, SendDepth: laneDepth, RecvDepth: 1})
	}
	if err != nil {
		l.destroy()
		return nil, err
	}
	return l, nil
}

func (l *lane) isBroken() bool { return l.failure.Load() != nil }

// fail returns once the device has let go of every caller's memory. The first cause wins.
func (l *lane) fail(cause error) { l.failAt(0, cause) }

func (l *lane) failAt(culprit uint64, cause error) {
	l.failure.CompareAndSwap(nil, &laneFailure{cause, culprit})
	l.destroy()
}

func (l *lane) destroy() {
	l.destroyed.Do(func() {
		if l.cq != nil {
			_ = l.cq.Close() // and so the queue pair; neither is busy, which alone could fail it
		}
		l.account.refund(laneQueueBytes)
	})
}

// A span is the numbers of one call's requests, with perhaps other calls' between.
type span struct{ first, last uint64 }

// run posts the transfers and waits for them. If it fails with requests to
// withdraw, the lane is destroyed.
func (l *lane) run(ctx context.Context, op verbs.Op, transfers []Transfer) error {
	var own span
	var ownIDs []span // kept only for a batch that other calls' requests have split
	var err error
	for len(transfers) > 0 && err == nil {
		var n int
		var batch span
		if n, batch, err = l.postInTurn(ctx, op, transfers); n == 0 {
			break
		}
		transfers = transfers[n:]
		if own.last != 0 && batch.first != own.last+1 {
			ownIDs, own = append(ownIDs, own), span{}
		}
		if own.last = batch.last; own.first == 0 {
			own.first = batch.first
		}
	}
	if err == nil {
		err = l.await(ctx, own.last)
	}
	if err == nil || own.last == 0 && errors.Is(err, ctx.Err()) {
		return err
	}
	return l.explain(err, append(ownIDs, own))
}

// explain tells the call that broke the lane why, and the others that they were aborted.
func (l *lane) explain(err error, own []span) error {
	bystander := &laneFailure{cause: ErrAborted}
	broke := l.failure.CompareAndSwap(nil, bystander)
	l.destroy()
	failure := l.failure.Load()
	if broke {
		return err
	}
	for _, s := range own {
		if failure.culprit == 0 || s.first <= failure.culprit && failure.culprit <= s.last {
			return failure.cause
		}
	}
	return ErrAborted
}
