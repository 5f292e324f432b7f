package native

import (
	"cmp"
	"time"

	"github.com/netverbs/netverbs/transport/internal/link"
	"github.com/netverbs/netverbs/transport/internal/onesided"
	"github.com/netverbs/netverbs/transport/internal/sock"
	"github.com/netverbs/netverbs/transport/internal/stack"
	"github.com/netverbs/netverbs/transport/internal/wire/ring"
)

// A Conn is a connection: a byte stream, and one-sided access beside it.
type Conn struct {
	Sock     sock.Sock
	OneSided onesided.Conn
	link     *link.Link
	rings    *ringIO // nil under another protocol
	carrier  carrier

	// PickedPort is the dialler's port as the listener knows it, for a stream that was dialled.
	PickedPort uint16
}

// A carrier is a connection's place on an exclusive link or a shared one.
type carrier interface {
	reset()
	// linkStatsLocked returns the link's counters, as the connection shows them.
	linkStatsLocked() stack.Stats
}

// Adopt hands the connection to a user.
func (c *Conn) Adopt() {
	c.Link().Lock()
	defer c.Link().FlushAndUnlock()
	c.Sock.AdoptLocked()
}

// Link returns the link that carries the connection.
func (c *Conn) Link() *link.Link { return c.link }

// RingCounters returns those of the link's rings, for tests.
func (c *Conn) RingCounters() ring.Counters {
	c.Link().Lock()
	defer c.Link().Unlock()
	return c.rings.stream.Counters()
}

// StartClose is the part of Close that does not wait. See [sock.Sock.StartClose].
func (c *Conn) StartClose() (linger time.Duration, err error) {
	c.OneSided.Close()
	return c.Sock.StartClose()
}

// Close returns a bare error. It gives the user's memory back even if the stream is not
// yet released, or an earlier Close is still lingering.
func (c *Conn) Close() error {
	linger, err := c.StartClose()
	if err == nil {
		err = c.Sock.Linger(linger)
	}
	return cmp.Or(c.OneSided.ReleaseMemory(), err)
}

// Reset ends a connection that no user has. If it has a link of its own, it waits until that is freed.
func (c *Conn) Reset() { c.carrier.reset() }

// Settings are those of a connection that can differ from what its Protocol asked for.
type Settings struct {
	sock.Settings
	Windows      Windows
	TrafficClass uint8 // at both ends, the dialler's
}

// Settings returns those in force.
func (c *Conn) Settings() Settings {
	l := c.Link()
	l.Lock()
	defer l.Unlock()
	settings := Settings{Settings: c.Sock.SettingsLocked(), TrafficClass: l.PathLocked().TrafficClass}
	if c.rings != nil {
		settings.Windows = c.rings.windows
	}
	return settings
}

// Stats returns the connection's counters.
func (c *Conn) Stats() stack.Stats {
	c.Link().Lock()
	defer c.Link().Unlock()
	return c.statsLocked()
}

func (c *Conn) statsLocked() stack.Stats {
	stats := c.carrier.linkStatsLocked()
	if stats.Pinned > 0 {
		stats.Pinned += c.OneSided.Pinned()
	}
	stats.Add(c.callStatsLocked())
	return stats
}

// callStatsLocked returns the counters of the user's calls.
func (c *Conn) callStatsLocked() stack.Stats {
	calls := c.Sock.CountersLocked()
	stats := stack.Stats{BytesRead: calls.BytesRead, BytesWritten: calls.BytesWritten, Stalls: calls.Stalls, Parks: calls.Parks}
	stats.RemoteBytesRead, stats.RemoteBytesWritten = c.OneSided.Moved()
	return stats
}
