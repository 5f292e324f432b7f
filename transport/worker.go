package transport

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/netverbs/netverbs/internal/slots"
	"github.com/netverbs/netverbs/verbs"
)

const (
	// Twice tendInterval bounds how long a connection goes unwatched after its caller
	// has left. Callers mostly come back sooner, which saves arming and a goroutine switch.
	tendInterval = 10 * time.Millisecond
	// pollInterval takes its place while a connection that never arms has a backlog.
	pollInterval = 100 * time.Microsecond
)

// A worker is a completion channel and the connections whose events it carries.
//
// It has no goroutine of its own in front of its callers. The first to block
// leads: it waits on the channel and serves every connection, until its own call
// can go on. A background goroutine leads only when no caller does.
type worker struct {
	adapter *adapter
	channel *verbs.CompChannel // nil for PollOnly
	vector  int
	load    int // connections; under the hub's lock
	conns   slots.Table[conn]

	leader     atomic.Pointer[waiter]
	background waiter // stands for the background goroutine in leader
	leadFunc   func()

	// watchers counts what needs a leader at once: parked callers, and connections
	// with a backlog. Without any, the post may stay vacant until the next tick.
	watchers atomic.Int32

	tended  atomic.Pointer[conn] // a stack of connections for the next tick
	ticking atomic.Bool
	timer   *time.Timer
}

func newWorker(a *adapter, number int, mode verbs.WaitMode) (w *worker, err error) {
	w = &worker{adapter: a, vector: number % max(1, a.device.Limits().CompletionVectors)}
	if mode != verbs.PollOnly {
		if w.channel, err = a.device.NewCompChannel(); err != nil {
			return nil, err
		}
	}
	w.leadFunc = w.leadInBackground
	w.timer = time.AfterFunc(time.Hour, w.tick)
	w.timer.Stop()
	return w, nil
}

// park returns once caller, which counts among the watchers, is ready.
func (w *worker) park(caller *waiter) {
	if !w.leader.CompareAndSwap(nil, caller) {
		for !caller.ready.Load() {
			<-caller.woken
		}
		return
	}
	for !caller.ready.Load() {
		w.serveNext(caller)
	}
	w.resign()
}

// unpark follows the store to caller.ready. server is the leader, if that is who calls.
func (w *worker) unpark(caller, server *waiter) {
	w.watchers.Add(-1)
	switch {
	case caller == server:
	case caller == w.leader.Load():
		w.channel.Interrupt()
	default:
		select {
		case caller.woken <- struct{}{}:
		default:
		}
	}
}

func (w *worker) resign() {
	w.leader.Store(nil)
	if w.watchers.Load() > 0 {
		w.ensureLeader()
	} else {
		w.startTicking()
	}
}

func (w *worker) ensureLeader() {
	if w.channel != nil && w.leader.Load() == nil && w.leader.CompareAndSwap(nil, &w.background) {
		go w.leadFunc()
	}
}

func (w *worker) leadInBackground() {
	for {
		woke, ok := w.serveNext(&w.background)
		if !ok {
			return // for good, so it keeps the post
		}
		if woke && w.watchers.Load() == 0 {
			w.resign() // to the one caller that there is
			return
		}
	}
}

// serveNext handles one event. It reports whether that woke a caller, and
// whether the channel still works.
func (w *worker) serveNext(server *waiter) (woke, ok bool) {
	cq, err := w.channel.Wait(context.Background())
	if err == nil {
		c := w.conns.Get(slots.Key(cq.Tag()))
		return c != nil && c.serve(server), true
	}
	if errors.Is(err, verbs.ErrInterrupted) {
		return false, true
	}
	for c := range w.conns.All() {
		c.abort(aborted(err))
	}
	return false, false
}

// watch counts a backlog in or out.
func (w *worker) watch(on bool) {
	if !on {
		w.watchers.Add(-1)
	} else if w.watchers.Add(1); w.channel != nil {
		w.ensureLeader()
	} else {
		w.ticking.Store(true)
		w.timer.Reset(pollInterval)
	}
}

// tend has the next tick look at c, which is marked as tended and is not on the stack.
func (w *worker) tend(c *conn) {
	for c.nextTended = w.tended.Load(); !w.tended.CompareAndSwap(c.nextTended, c); {
		c.nextTended = w.tended.Load()
	}
	w.startTicking()
}

func (w *worker) startTicking() {
	if w.ticking.Load() || w.ticking.Swap(true) {
		return
	}
	if w.channel == nil && w.watchers.Load() > 0 {
		w.timer.Reset(pollInterval)
	} else {
		w.timer.Reset(tendInterval)
	}
}

func (w *worker) tick() {
	w.ticking.Store(false)
	for c := w.tended.Swap(nil); c != nil; {
		c = c.tick()
	}
	w.ensureLeader()
}
