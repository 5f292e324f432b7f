// Package onesided is a connection's access to its peer's memory, and the peer's to its own.
//
// A bad key stops its queue pair, and only destroying a queue pair withdraws a work request. A
// queue pair also reaches just one protection domain at each end. So one-sided calls do not go
// through the link's queue pair, but through lanes: one for each [wire.LaneKind] and direction,
// made at first use and again after a failure.
package onesided

import (
	"cmp"
	"errors"
	"net"
	"sync"
	"sync/atomic"

	"github.com/netverbs/netverbs/transport/internal/link"
	"github.com/netverbs/netverbs/transport/internal/mem"
	"github.com/netverbs/netverbs/transport/internal/stack"
	"github.com/netverbs/netverbs/transport/internal/wire"
	"github.com/netverbs/netverbs/verbs"
)

// A Peer carries messages about lanes to the other end. Its methods take the link's lock.
type Peer interface {
	// OpenLane asks the other end to serve a new lane. Its answer goes to [Conn.LaneAnsweredLocked].
	OpenLane(wire.Lane)
	// AnswerLane answers what [Conn.ServeLane] was given.
	AnswerLane(wire.Lane)
}

// Config is what a Conn is made of.
type Config struct {
	Link *link.Link // whose path and worker the lanes use
	Peer Peer

	// On a shared link, the connection makes a protection domain of its own at first
	// use, and each lane that it serves counts here. Otherwise this is nil.
	ServedLanes *stack.Share

	Nonce, PeerNonce uint64 // mark the tokens that each end grants
	PeerFeatures     uint32 // of its greeting
}

// A Conn is the one-sided part of a connection. Its errors are bare.
type Conn struct {
	config                  Config
	account                 mem.Account
	bytesRead, bytesWritten atomic.Int64

	// mu is never held across a kernel command or a wait.
	mu      sync.Mutex
	refusal atomic.Pointer[error] // why no more work is taken; written under mu
	regions map[*Region]struct{}
	busy    sync.WaitGroup // users of the protection domains; added to under mu, while there is no refusal
	wasBusy bool
	server  *server
	endedBy error // End's cause, which need not be the refusal

	// Most connections need none of these. makeMu is held while one is made.
	makeMu    sync.Mutex
	pd        *verbs.PD
	home      atomic.Pointer[home]
	requester atomic.Pointer[requester]
	inbox     atomic.Pointer[inbox]
}

// Init readies a zero Conn. End and Free must follow, before the link is discarded.
func (c *Conn) Init(config Config) {
	c.config = config
	c.account.InitLike(config.Link.Account)
}

func (c *Conn) peerKnowsKinds() bool { return c.config.PeerFeatures&wire.FeatureLaneKinds != 0 }

// lacksKinds is the error for a peer without FeatureLaneKinds: it is old, or speaks another protocol.
func (c *Conn) lacksKinds() error { return cmp.Or(c.refused(), errOldPeer) }

// ownPD returns the protection domain of the connection's grants. The caller holds off Free.
func (c *Conn) ownPD() (_ *verbs.PD, err error) {
	if c.config.ServedLanes == nil {
		return c.config.Link.PD, nil
	}
	c.makeMu.Lock()
	defer c.makeMu.Unlock()
	if c.pd == nil {
		c.pd, err = c.config.Link.PD.Device().NewPD()
	}
	return c.pd, err
}

// lanePD is ownPD, or that of the domain which the connection has joined.
func (c *Conn) lanePD(isDomains bool) (*verbs.PD, error) {
	if isDomains {
		return c.home.Load().pd, nil
	}
	return c.ownPD()
}

// A part has a completion queue, and callers that wait for it.
type part[T any] interface {
	*T
	end(cause error)
}

// ensure returns one of the connection's parts, which it makes at first use.
func ensure[T any, P part[T]](c *Conn, at *atomic.Pointer[T], create func(*Conn) (P, error)) (P, error) {
	if made := at.Load(); made != nil {
		return made, nil
	}
	if err := c.enter(); err != nil {
		return nil, err
	}
	defer c.busy.Done()
	c.makeMu.Lock()
	defer c.makeMu.Unlock()
	if made := at.Load(); made != nil {
		return made, nil
	}
	made, err := create(c)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if at.Store(made); c.refused() != nil {
		made.end(c.refused())
	}
	return made, nil
}

// Pinned returns the bytes of the connection's own regions and lanes.
func (c *Conn) Pinned() int64 { return c.account.Pinned() }

// Moved returns the bytes of the calls that have succeeded.
func (c *Conn) Moved() (read, written int64) { return c.bytesRead.Load(), c.bytesWritten.Load() }

// refused returns why the connection takes no more work, or nil.
func (c *Conn) refused() error {
	if cause := c.refusal.Load(); cause != nil {
		return *cause
	}
	return nil
}

// Refuse fails further calls with cause, and lets those in flight go on. The first
// cause wins. It does not wait.
func (c *Conn) Refuse(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.refuseLocked(&cause)
}

func (c *Conn) refuseLocked(cause *error) {
	c.refusal.CompareAndSwap(nil, cause)
	if r := c.requester.Load(); r != nil {
		r.abandonOpenings()
	}
	if in := c.inbox.Load(); in != nil {
		in.end(c.refused())
	}
}

// End is Refuse that also fails the calls in flight, for when the stream has ended. It
// reports whether Free has anything to do.
func (c *Conn) End(cause error) (wasUsed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.endedBy = cause
	c.endLocked(&cause)
	return c.wasBusy
}

// Close is for the user's Close. It fails all calls with net.ErrClosed, in place of any earlier cause.
func (c *Conn) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.refusal.Store(&net.ErrClosed)
	c.endLocked(&net.ErrClosed)
}

func (c *Conn) endLocked(cause *error) {
	c.refuseLocked(cause)
	if r := c.requester.Load(); r != nil {
		r.end(c.refused())
	}
}

// ReleaseMemory follows End or Close. Once it has returned nil, neither the device nor the peer can
// touch the user's memory through this connection. It waits only for the local kernel.
func (c *Conn) ReleaseMemory() error {
	c.withdraw(nil)
	err := c.closeServed(wire.ToDomain)
	c.mu.Lock()
	regions := c.regionsLocked()
	c.mu.Unlock()
	for _, r := range regions {
		err = errors.Join(err, r.release())
	}
	return err
}

// Free follows End, and leaves nothing on the device.
func (c *Conn) Free() {
	c.busy.Wait()
	_ = c.closeServed(0) // what a failure leaves goes with the protection domain
	_ = c.ReleaseMemory()
	if r := c.requester.Load(); r != nil {
		r.free()
	}
	if in := c.inbox.Load(); in != nil {
		in.free()
	}
	if c.pd != nil {
		_ = c.pd.Close()
	}
	if h := c.home.Load(); h != nil {
		h.leave(c)
	}
}

// Hold keeps Free waiting until release, so that a test can see what comes before that.
func (c *Conn) Hold() (release func()) {
	if c.enter() != nil {
		return func() {}
	}
	return c.busy.Done
}

// enter holds off Free until c.busy.Done, or else says why the connection is over.
func (c *Conn) enter() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.refused() == nil {
		c.wasBusy = true
		c.busy.Add(1)
	}
	return c.refused()
}
