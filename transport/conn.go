package transport

import (
	"cmp"
	"net"
	"runtime"
	"time"

	"github.com/netverbs/netverbs/verbs"
)

// A Conn is a byte stream over RDMA. It is a [net.Conn] with the half-close and
// linger methods of a [net.TCPConn], and is safe for concurrent use. One that is
// dropped without Close is closed after the garbage collector finds it.
type Conn struct {
	conn    *conn
	cleanup runtime.Cleanup
}

var _ net.Conn = (*Conn)(nil)

// public hands a connection to the user. Only then is the peer sure to be ready for a probe.
func (c *conn) public() *Conn {
	c.mu.Lock()
	c.scheduleKeepalive()
	c.mu.Unlock()
	public := &Conn{conn: c}
	public.cleanup = runtime.AddCleanup(public, func(c *conn) { c.beginClose() }, c)
	return public
}

// LocalAddr returns a *net.TCPAddr, since that is what programs look for. It must not be changed.
func (c *Conn) LocalAddr() net.Addr { return c.conn.local }

// RemoteAddr is LocalAddr for the peer.
func (c *Conn) RemoteAddr() net.Addr { return c.conn.remote }

// Device returns the RDMA device that carries the connection.
func (c *Conn) Device() verbs.DeviceInfo { return c.conn.worker.adapter.device.Info() }

// Options returns the settings in force, with the windows as agreed with the peer.
func (c *Conn) Options() Options {
	c.conn.mu.Lock()
	defer c.conn.mu.Unlock()
	return c.conn.options
}

// SetLinger sets [Options].Linger as [net.TCPConn.SetLinger] counts: seconds, or
// zero to reset at Close, or a negative number for the default.
func (c *Conn) SetLinger(seconds int) error {
	linger := cmp.Or(time.Duration(min(seconds, 1<<30))*time.Second, ResetOnClose)
	if seconds < 0 {
		linger = defaultLinger
	}
	return c.change("set", func() { c.conn.options.Linger = linger })
}

// SetKeepAlive turns the keepalive off, or on again with its default period.
func (c *Conn) SetKeepAlive(on bool) error {
	return c.change("set", func() {
		if !on {
			c.conn.setKeepalive(-1)
		} else if c.conn.options.KeepAlive < 0 {
			c.conn.setKeepalive(defaultKeepAlive)
		}
	})
}

// SetKeepAlivePeriod sets [Options].KeepAlive.
func (c *Conn) SetKeepAlivePeriod(period time.Duration) error {
	if err := checkKeepAlive(period); err != nil {
		return c.conn.opError("set", err)
	}
	return c.change("set", func() { c.conn.setKeepalive(cmp.Or(period, defaultKeepAlive)) })
}

// change applies a setting to an open connection, and acts on it.
func (c *Conn) change(op string, apply func()) error {
	defer runtime.KeepAlive(c)
	return c.conn.change(op, apply)
}

func (c *conn) change(op string, apply func()) error {
	c.mu.Lock()
	defer c.leave()
	if c.closed {
		return c.opError(op, errClosed)
	}
	apply()
	c.collect()
	c.notify()
	return nil
}
