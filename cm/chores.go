package cm

import (
	"sync"

	"github.com/netverbs/netverbs/internal/control"
)

// chores runs the kernel commands that events call for, so that the event loop
// does not sleep in them. It has goroutines only while there is work.
type chores struct {
	running sync.WaitGroup

	mu      sync.Mutex
	queue   []func()
	workers int
}

// add queues work of which each id can cause only so much.
func (c *chores) add(work func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.queue = append(c.queue, work)
	if c.workers < control.MaxConcurrent {
		c.workers++
		c.running.Go(c.work)
	}
}

// addBounded is for work of which strangers can cause any amount. Under a
// flood the caller does it, and the kernel's own backlog holds off the rest.
func (c *chores) addBounded(work func()) {
	const maxQueued = 1024
	c.mu.Lock()
	full := len(c.queue) >= maxQueued
	c.mu.Unlock()
	if full {
		work()
		return
	}
	c.add(work)
}

func (c *chores) work() {
	for work := c.next(); work != nil; work = c.next() {
		work()
	}
}

func (c *chores) next() func() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.queue) == 0 {
		c.queue = nil
		c.workers--
		return nil
	}
	work := c.queue[0]
	c.queue[0], c.queue = nil, c.queue[1:]
	return work
}
