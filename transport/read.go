package transport

import (
	"io"
	"os"
	"runtime"
)

const (
	// A copy of more than lockedCopy bytes runs outside the lock, beside the other direction.
	lockedCopy = 8 << 10
	// A long Read or Write goes in steps, so that the wire is busy while we copy.
	copyStep = 256 << 10
)

// Read returns what has arrived, or parks until something does. It returns
// [io.EOF] only if the peer ended the stream: a cut one gives its bytes so far
// and then an error. It does not allocate.
func (c *Conn) Read(p []byte) (int, error) {
	n, err := c.conn.read(p)
	runtime.KeepAlive(c)
	return n, err
}

func (c *conn) read(p []byte) (n int, err error) {
	c.mu.Lock()
	c.reader.takeTurn()
	c.collect()
	for err = c.readRefusal(); err == nil && len(p) > 0; err = c.readRefusal() {
		if n = c.copyOut(p); n > 0 {
			break
		}
		if err = c.readEnd(); err != nil {
			break
		}
		c.stream.AwaitsData()
		c.await(&c.reader)
	}
	if len(p) == 0 && !c.closed {
		err = nil // TCP ignores the deadline then
	}
	if c.readerTicks.Load() != 0 {
		c.readerTicks.Store(0)
	}
	c.reader.passTurn()
	c.leave()
	if err == nil || err == io.EOF { //nolint:errorlint // it is bare, and must stay so
		return n, err
	}
	return 0, c.opError("read", err)
}

// readRefusal is why a Read fails even if there is data.
func (c *conn) readRefusal() error {
	switch {
	case c.closed:
		return errClosed
	case c.reader.deadline.expired:
		return os.ErrDeadlineExceeded
	}
	return nil
}

// readEnd is why no more data will come.
func (c *conn) readEnd() error {
	if c.readClosed || c.stream.AtEOF() {
		return io.EOF
	}
	return c.failure
}

func (c *conn) copyOut(p []byte) (n int) {
	for n < len(p) {
		data := c.stream.Readable()
		size := min(len(data), len(p)-n, copyStep)
		switch {
		case size == 0:
			return n
		case size <= lockedCopy:
			copy(p[n:], data[:size])
		default:
			if n > 0 {
				c.flush() // the room that the last step made
			}
			c.stream.Lend()
			c.mu.Unlock()
			copy(p[n:], data[:size])
			c.mu.Lock()
		}
		if c.stream.Consume(size); c.removed {
			liveConns.lateReads.Add(int64(size))
		}
		n += size
	}
	return n
}

// CloseRead makes Read return [io.EOF] when it would have blocked. As with TCP,
// the peer is not told.
func (c *Conn) CloseRead() error {
	return c.change("close", func() { c.conn.readClosed = true })
}
