package transport

import (
	"cmp"
	"errors"
	"io/fs"
	"net"
	"time"

	"github.com/netverbs/netverbs/verbs"
)

var errClosed = net.ErrClosed

const (
	// leastCloseTime is how long the last bytes are tried for, even after Close has returned.
	leastCloseTime = 30 * time.Second
	// courtesyLinger is the wait for a peer that has closed already, and needs nothing more.
	courtesyLinger = 250 * time.Millisecond
)

// Close fails blocked calls at once, and ends the stream in both directions. It
// parks, for at most [Options].Linger, until the peer's device has every byte that
// Write accepted, which takes a round trip and no help from the peer's program.
//
// If it returns nil, those bytes have arrived, or the peer had closed, or Linger
// is [ResetOnClose]; the process may exit. Otherwise some may be lost. A second Close
// returns [net.ErrClosed], as TCP's does. After any of them, grants are revoked and
// buffers released.
func (c *Conn) Close() error {
	c.cleanup.Stop()
	return c.conn.opError("close", c.conn.close())
}

func (c *conn) close() error {
	linger, ok := c.beginClose()
	c.closeLane()
	if !ok { // the first may still be lingering
		return cmp.Or(c.closeRegions(), errClosed)
	}
	timer := time.NewTimer(linger)
	defer timer.Stop()
	select {
	case <-c.released:
	case <-timer.C:
	}
	if err := c.closeRegions(); err != nil {
		return err
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stream.Counters().Unconfirmed == 0 || c.stream.PeerClosed() || c.options.Linger < 0 {
		return nil
	}
	return cmp.Or(c.failure, errLinger)
}

// beginClose does not wait, and returns how long its caller should.
func (c *conn) beginClose() (linger time.Duration, ok bool) {
	c.mu.Lock()
	defer c.nudge()
	if c.closed {
		return 0, false
	}
	c.closed = true
	close(c.closing)
	stopTimer(c.reader.deadline.timer)
	stopTimer(c.writer.deadline.timer)
	c.collect()
	c.notify()

	switch linger = c.options.Linger; {
	case !c.running || linger < 0:
		c.end(errClosed)
		return max(linger, defaultLinger), true
	case c.stream.PeerClosed():
		c.closeTimer = time.AfterFunc(courtesyLinger, func() { c.abort(errClosed) })
	default:
		c.closeTimer = time.AfterFunc(max(linger, leastCloseTime), func() { c.abort(errLinger) })
	}
	c.stream.Close()
	return linger, true
}

// abort ends the connection, after taking in all that has arrived.
func (c *conn) abort(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.collect()
	c.end(cause)
}

// end is the one way in which a connection stops, from any state. The first cause
// wins. What has arrived can still be read, since the rings are on the Go heap.
func (c *conn) end(cause error) {
	if !c.running {
		return
	}
	if err := c.session.Err(); errors.Is(err, verbs.ErrDeviceRemoved) || errors.Is(err, verbs.ErrNoDevice) || errors.Is(err, fs.ErrPermission) {
		cause = aborted(err) // cause is only a symptom
	}
	c.running, c.failure = false, cause
	close(c.ended)
	stopTimer(c.keepalive.timer)
	stopTimer(c.shrinker.timer)
	stopTimer(c.closeTimer)
	c.setWatched(false)
	c.notify()
	go c.tearDown()
}

// tearDown waits for nothing but the local kernel. Its errors have nobody to go
// to, and what they leave goes when the device is closed.
func (c *conn) tearDown() {
	c.unwatch()
	_ = c.session.Close()
	c.closeLane()
	c.busy.Wait()
	c.closeLane() // one that was being opened
	_ = c.closeLink()
	liveConns.remove(c)
	close(c.released)
}
