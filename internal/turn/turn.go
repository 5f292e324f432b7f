// Package turn is a lock whose waiters can give up. Unlike a channel with one
// slot, it costs only an atomic operation each way when nobody else wants it.
package turn

import (
	"context"
	"sync/atomic"
)

// A Turn is held by at most one goroutine. It promises no order among waiters.
type Turn struct {
	taken   atomic.Bool
	waiting atomic.Int32
	freed   chan struct{} // a stale token costs only another try
}

// Init readies a zero Turn.
func (t *Turn) Init() { t.freed = make(chan struct{}, 1) }

// Take parks until the caller holds the turn, or ctx ends.
func (t *Turn) Take(ctx context.Context) error {
	_, err := t.TakeUnless(ctx, nil)
	return err
}

// TakeUnless is Take that also gives up, with no error, on receiving from other.
func (t *Turn) TakeUnless(ctx context.Context, other <-chan struct{}) (bool, error) {
	if t.taken.CompareAndSwap(false, true) {
		return true, nil
	}
	return t.wait(ctx, other)
}

func (t *Turn) wait(ctx context.Context, other <-chan struct{}) (bool, error) {
	t.waiting.Add(1)
	defer t.waiting.Add(-1)
	for !t.taken.CompareAndSwap(false, true) {
		select {
		case <-t.freed:
		case <-other:
			return false, nil
		case <-ctx.Done():
			return false, ctx.Err()
		}
	}
	return true, nil
}

// Release ends the caller's turn.
func (t *Turn) Release() {
	if t.taken.Store(false); t.waiting.Load() > 0 {
		select {
		case t.freed <- struct{}{}:
		default:
		}
	}
}

// IsTaken reports whether anyone holds the turn.
func (t *Turn) IsTaken() bool { return t.taken.Load() }
