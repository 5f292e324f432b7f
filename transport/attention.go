package transport

import (
	"sync/atomic"

	"github.com/netverbs/netverbs/verbs"
)

// ticksUntilAway is how long a reader can stay out of Read before its bytes are
// spilled, which costs a copy and an allocation.
const ticksUntilAway = 2

// attention is who will see a connection's next completion. While it runs, it is
// always armed or on its worker's tended stack.
type attention struct {
	armed      bool // its next completion brings the leader
	tended     bool
	nextTended *conn // the worker's, while tended
	watched    bool  // its backlog counts among the worker's watchers

	// The tick uses these without the lock. Callers store only a change, which is rare.
	visited     atomic.Bool  // by a caller, since the last tick
	readerTicks atomic.Int32 // since the last Read

	server *waiter // the leader, while it serves this connection
	woke   bool    // it has woken a caller
}

func (c *conn) readerIsAway() bool { return c.readerTicks.Load() >= ticksUntilAway && !c.reader.inCall }

// hasLoneBacklog is true if there is work that no caller is about to do.
func (c *conn) hasLoneBacklog() bool {
	return c.running && !c.reader.waiting && !c.writer.waiting && c.stream.Backlog()
}

// settle ends every hold of c.mu that has moved the stream on. It arms only if
// someone needs the next event promptly, or if asked to.
func (c *conn) settle(arm bool) {
	backlog := c.hasLoneBacklog()
	if !c.armed && (arm || backlog || c.reader.isAsleep() || c.writer.isAsleep()) && c.running && c.options.Mode != verbs.PollOnly {
		if err := c.cq.Arm(); err != nil {
			c.end(aborted(err))
		}
		c.armed = true
		c.advance() // arming ignores what is already there
		backlog = c.hasLoneBacklog()
	}
	c.setWatched(backlog)
	if !c.tended && c.running && (!c.armed || !c.reader.inCall && c.stream.WantsSpill()) {
		c.tended = true
		c.worker.tend(c)
	}
}

func (c *conn) setWatched(on bool) {
	if c.watched != on {
		c.watched = on
		c.worker.watch(on)
	}
}

// leave ends a caller's hold of c.mu.
func (c *conn) leave() {
	if !c.visited.Load() {
		c.visited.Store(true)
	}
	c.flush()
	c.settle(false)
	c.mu.Unlock()
}

// nudge is leave for whatever is not a Read or a Write.
func (c *conn) nudge() {
	c.advance()
	c.settle(true)
	c.mu.Unlock()
}

// serve handles the connection's event, and reports whether that woke a caller.
func (c *conn) serve(server *waiter) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.armed, c.server, c.woke = false, server, false
	c.advance()
	c.settle(!c.woke && !c.visited.Load()) // a caller that is around will poll for itself
	c.server = nil
	return c.woke
}

// tick looks at a connection from the tended stack, and returns the next one. It
// leaves one that is in use to its callers, so that it never holds them up.
func (c *conn) tick() *conn {
	next := c.nextTended
	if c.readerTicks.Load() < ticksUntilAway {
		c.readerTicks.Add(1)
	}
	if c.visited.Swap(false) {
		c.worker.tend(c)
		return next
	}
	c.mu.Lock()
	c.tended, c.nextTended = false, nil
	c.nudge()
	return next
}
