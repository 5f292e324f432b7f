package transport

import (
	"runtime"
	"time"
)

// A deadline belongs to one direction, and is under the connection's lock.
type deadline struct {
	at      time.Time
	expired bool
	timer   *time.Timer
}

// SetDeadline sets both deadlines, as [net.Conn] describes. A timeout leaves the connection usable.
func (c *Conn) SetDeadline(t time.Time) error {
	return c.setDeadline(t, &c.conn.reader, &c.conn.writer)
}

// SetReadDeadline sets the deadline of Reads, a blocked one included.
func (c *Conn) SetReadDeadline(t time.Time) error { return c.setDeadline(t, &c.conn.reader) }

// SetWriteDeadline sets the deadline of Writes, a blocked one included.
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.setDeadline(t, &c.conn.writer) }

func (c *Conn) setDeadline(t time.Time, waiters ...*waiter) error {
	defer runtime.KeepAlive(c)
	return c.conn.setDeadline(t, waiters...)
}

func (c *conn) setDeadline(t time.Time, waiters ...*waiter) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return c.opError("set", errClosed)
	}
	for _, w := range waiters {
		w.deadline.at = t
		c.checkDeadline(&w.deadline)
	}
	return nil
}

// checkDeadline also runs from the timer, whose firing may be out of date.
func (c *conn) checkDeadline(d *deadline) {
	var left time.Duration
	if !d.at.IsZero() && !c.closed {
		left = time.Until(d.at)
	}
	d.expired = !d.at.IsZero() && left <= 0
	switch {
	case left <= 0:
		stopTimer(d.timer)
		c.notify()
	case d.timer != nil:
		d.timer.Reset(left)
	default:
		d.timer = time.AfterFunc(left, func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.checkDeadline(d)
		})
	}
}

func stopTimer(t *time.Timer) {
	if t != nil {
		t.Stop()
	}
}
