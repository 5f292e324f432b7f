package native

import (
	"syscall"

	"github.com/netverbs/netverbs/transport/internal/events"
	"github.com/netverbs/netverbs/transport/internal/link"
	"github.com/netverbs/netverbs/transport/internal/neterr"
	"github.com/netverbs/netverbs/transport/internal/onesided"
	"github.com/netverbs/netverbs/transport/internal/setup"
	"github.com/netverbs/netverbs/transport/internal/sock"
	"github.com/netverbs/netverbs/transport/internal/stack"
	"github.com/netverbs/netverbs/transport/internal/wire"
)

// An Exclusive is the part of an engine that follows from having one connection, whatever
// the protocol. The engine embeds it.
type Exclusive struct {
	Conn   Conn
	engine ExclusiveEngine
	port   *stack.Port
}

// An ExclusiveEngine has an [Exclusive].
type ExclusiveEngine interface {
	link.Engine
	// WindowsLocked returns the sizes of its send and its receive buffer.
	WindowsLocked() (send, receive int)
}

// A Claim is the addresses of an exclusive link's connection, which no other then has.
type Claim struct {
	addrs setup.Addrs
	names sock.Addrs
	port  *stack.Port
}

// Claim takes the dialler's port. [Exclusive.Start] must follow a success.
func (p *Protocol) Claim(addrs setup.Addrs) (Claim, error) {
	take := p.Link.Stack.Ports.Bound
	if addrs.AreOfTCP() {
		take = p.Link.Stack.Ports.Prefer
	}
	port := take(p.portRange(addrs))
	if port == nil {
		return Claim{}, &neterr.Error{Kind: wire.ErrPortInUse, Also: syscall.EADDRINUSE}
	}
	return Claim{addrs, p.names(addrs, port), port}, nil
}

// ExclusiveConfig is what a connection with a link of its own is made of.
type ExclusiveConfig struct {
	Engine   ExclusiveEngine
	Stream   sock.Stream
	Settings sock.Settings
	OneSided onesided.Config // with the link
	Claim    Claim
}

// Start runs the link, and takes over the session.
func (x *Exclusive) Start(config ExclusiveConfig, session link.Session) *Conn {
	c, l, claim := &x.Conn, config.OneSided.Link, config.Claim
	x.engine, x.port, c.link, c.carrier = config.Engine, claim.port, l, x
	c.Sock.Init(l, config.Stream, claim.names, config.Settings)
	c.OneSided.Init(config.OneSided)
	l.Stack().Counters.Add(x)
	l.Lock()
	defer l.Unlock()
	l.StartLocked(x.engine, session, claim.addrs.Hosts(), claim.addrs.Remote)
	return c
}

// PeerClosedLocked reports that the peer reads no more.
func (x *Exclusive) PeerClosedLocked() {
	x.Conn.Sock.PeerClosedLocked()
	x.Conn.OneSided.Refuse(neterr.ErrPeerClosed)
}

// EndConnLocked is the connection's part of the engine's EndLocked.
func (x *Exclusive) EndConnLocked(cause error, peerClosed bool) {
	if !peerClosed {
		x.Conn.link.ReportLoss(cause)
	}
	x.Conn.Sock.EndLocked(events.EndBy(cause))
	x.Conn.OneSided.End(cause)
}

// SilentLocked implements link.Engine.
func (x *Exclusive) SilentLocked() { x.Conn.Sock.WakeWriterLocked() }

// Freed implements link.Engine.
func (x *Exclusive) Freed() {
	x.port.Release()
	x.Conn.link.Stack().Counters.Remove(x)
	x.Conn.Sock.Released()
}

// Count implements stack.Counted.
func (x *Exclusive) Count() stack.Count {
	return stack.Count{Stats: x.Conn.Stats(), Open: 1, Opened: 1}
}

// FinalCount implements stack.Counted.
func (x *Exclusive) FinalCount() stack.Count {
	l := x.Conn.link
	l.Lock()
	defer l.Unlock()
	x.Conn.Sock.CountLateReadsLocked(&l.Stack().Counters.LateReads)
	return stack.Count{Stats: x.Conn.statsLocked(), Opened: 1}
}

// StartDrains implements stack.Counted.
func (x *Exclusive) StartDrains(waits []stack.Wait) []stack.Wait {
	x.Conn.link.Lock()
	defer x.Conn.link.ArmAndUnlock()
	return x.Conn.Sock.StartDrainLocked(waits)
}

func (x *Exclusive) reset() { x.Conn.link.Reset() }

func (x *Exclusive) linkStatsLocked() stack.Stats {
	return linkStatsLocked(x.Conn.link, x.engine.WindowsLocked)
}

// linkStatsLocked returns the counters that belong to a link.
func linkStatsLocked(l *link.Link, windows func() (send, receive int)) stack.Stats {
	stats := stack.Stats{Probes: l.ProbesLocked()}
	if l.RunningLocked() {
		send, receive := windows()
		stats.SendWindow, stats.ReceiveWindow, stats.Pinned = int64(send), int64(receive), l.Account.Pinned()
	}
	return stats
}
