package verbs

import "github.com/netverbs/netverbs/internal/turn"

// A waiter is the one place in which a goroutine may wait for a queue's or a
// channel's event. Others queue for it, and look for themselves in their turn,
// so that one event is enough for any number of them.
type waiter struct {
	turn.Turn
	woken chan struct{} // a stale token costs only a second look
}

func (w *waiter) init() {
	w.Init()
	w.woken = make(chan struct{}, 1)
}

func (w *waiter) wake() {
	select {
	case w.woken <- struct{}{}:
	default:
	}
}
