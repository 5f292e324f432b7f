package verbs

import (
	"context"
	"sync/atomic"
)

// A waiter is the one place in which a goroutine may wait for a queue's or a
// channel's event. Others queue for it, and look for themselves in their turn,
// so that one event is enough for any number of them.
type waiter struct {
	seat  chan struct{}
	woken chan struct{} // a stale token costs only a second look
	taken atomic.Bool
}

func newWaiter() waiter {
	return waiter{seat: make(chan struct{}, 1), woken: make(chan struct{}, 1)}
}

func (w *waiter) take(ctx context.Context) error {
	select {
	case w.seat <- struct{}{}:
	default:
		select {
		case w.seat <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	w.taken.Store(true)
	return nil
}

func (w *waiter) release() {
	w.taken.Store(false)
	<-w.seat
}

func (w *waiter) isTaken() bool { return w.taken.Load() }

func (w *waiter) wake() {
	select {
	case w.woken <- struct{}{}:
	default:
	}
}
