package transport

import (
	"sync"
	"sync/atomic"

	"github.com/netverbs/netverbs/internal/spin"
	"github.com/netverbs/netverbs/verbs"
)

// A waiter is the caller of one direction. Further callers queue for their turn.
type waiter struct {
	ready atomic.Bool
	woken chan struct{} // a stale token costs only a look at ready

	// Under the connection's lock.
	inCall   bool
	queued   int
	turn     sync.Cond
	waiting  bool // in await
	parked   bool
	deadline deadline
}

// takeTurn uses the connection's lock, since one of its own would double the
// atomic operations of a small call.
func (w *waiter) takeTurn() {
	for w.inCall {
		w.queued++
		w.turn.Wait()
		w.queued--
	}
	w.inCall = true
}

func (w *waiter) passTurn() {
	if w.inCall = false; w.queued > 0 {
		w.turn.Signal()
	}
}

func (w *waiter) isAsleep() bool { return w.parked && !w.ready.Load() }

// await returns when w has reason to look again. It lets go of c.mu meanwhile.
func (c *conn) await(w *waiter) {
	w.ready.Store(false)
	w.waiting = true
	c.flush()
	if c.options.Mode != verbs.Park && !w.ready.Load() {
		c.spin(w)
	}
	if !w.ready.Load() {
		w.parked = true
		c.counts.parks++
		c.worker.watchers.Add(1)
		if c.settle(false); !w.ready.Load() {
			c.mu.Unlock()
			c.worker.park(w)
			c.mu.Lock()
		}
	}
	w.waiting, w.parked = false, false
}

func (c *conn) spin(w *waiter) {
	c.settle(false)
	c.mu.Unlock()
	poll := func() bool {
		if !w.ready.Load() && c.mu.lockIfUnwanted() {
			if c.collect() { // whoever else changes the stream flushes it
				c.flush()
			}
			c.mu.Unlock()
		}
		return w.ready.Load()
	}
	if c.options.Mode == verbs.PollOnly {
		spin.Poll(c.options.Spin, poll)
	} else {
		c.backoff.Until(c.options.Spin, poll)
	}
	c.mu.Lock()
}

// notify wakes each waiting caller that can go on, or must give up.
func (c *conn) notify() {
	if c.reader.waiting && (c.readRefusal() != nil || len(c.stream.Readable()) > 0 || c.readEnd() != nil) {
		c.wake(&c.reader)
	}
	if c.writer.waiting && (c.writeRefusal() != nil || len(c.stream.Writable()) > 0) {
		c.wake(&c.writer)
	}
}

func (c *conn) wake(w *waiter) {
	if !w.ready.Load() {
		w.ready.Store(true)
		if w.parked {
			c.woke = true
			c.worker.unpark(w, c.server)
		}
	}
}
