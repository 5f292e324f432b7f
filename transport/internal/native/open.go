package native

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/netverbs/netverbs/transport/internal/events"
	"github.com/netverbs/netverbs/transport/internal/neterr"
	"github.com/netverbs/netverbs/transport/internal/progress"
	"github.com/netverbs/netverbs/transport/internal/setup"
	"github.com/netverbs/netverbs/transport/internal/wire/mux"
	"github.com/netverbs/netverbs/verbs"
)

// Why an opening failed. After the first three, it is worth trying again.
var (
	ErrTryAgain     = errors.New("the listener's backlog is full, or it chose a port in use")
	ErrNoSuchTicket = errors.New("the listener does not know the ticket that came over TCP")
	errNoListener   = &neterr.Error{Kind: syscall.ECONNREFUSED, Cause: errors.New("the listener has closed")}
	errOverLimit    = &neterr.Error{Kind: syscall.ECONNREFUSED, Cause: fmt.Errorf("%w: the listener has too many connections, in all or from this address", events.ErrLimit)}
)

const (
	// A link is busy if a ring has grown to busyWindow, or its lock is waited for so often in a second.
	busyWindow     = 256 << 10
	busyContention = 20_000
	busySample     = 10 * time.Millisecond
)

// dialling is the dialler's part of a SharedLink.
type dialling struct {
	leavePool func()

	// The first OPEN since the link last heard anything, and how many messages it had heard.
	askedAt    time.Time
	askedHeard uint64

	isContended bool
	sampledAt   time.Time
	contended   uint32
}

// A condition says whether a link should take another stream.
type condition uint8

const (
	unusable condition = iota
	busy
	free
)

func (l *SharedLink) condition() (_ condition, streams int) {
	l.link.Lock()
	defer l.link.Unlock()
	d := l.dialling
	if !l.canOpenLocked() || l.isSilentLocked() {
		return unusable, 0
	}
	if elapsed := time.Since(d.sampledAt); elapsed >= busySample {
		contended := l.link.Contended()
		d.isContended = float64(contended-d.contended) > busyContention*elapsed.Seconds()
		d.sampledAt, d.contended = time.Now(), contended
	}
	if sizes := l.rings.stream.Counters(); l.mux.Active() > 0 && (d.isContended || max(sizes.SendWindow, sizes.ReceiveWindow) >= busyWindow) {
		return busy, l.mux.Active()
	}
	return free, l.mux.Active()
}

// retireIfPortIsDown reports whether it did. The connection manager's routes avoid such a port by themselves.
func (l *SharedLink) retireIfPortIsDown() bool {
	l.link.Lock()
	number := l.link.PathLocked().Port
	l.link.Unlock()
	if port, err := l.link.Port(number); err == nil && port.State == verbs.PortActive {
		return false
	}
	l.link.Lock()
	defer l.link.Unlock()
	l.retireLocked()
	return true
}

func (l *SharedLink) canOpenLocked() bool {
	return l.link.RunningLocked() && !l.isRetired && l.mux.CanOpen()
}

// An opening is a dial's wait for the listener's answer.
type opening struct {
	progress.Waiter
	stream   *stream
	protocol *Protocol
	addrs    setup.Addrs
	isDone   bool
	err      error
}

// open asks for a stream. It returns nil if the link takes no more. Otherwise await must follow.
func (l *SharedLink) open(p *Protocol, in *Introduction) *opening {
	l.link.Lock()
	defer l.link.FlushAndUnlock()
	if l.link.PollLocked(); !l.canOpenLocked() {
		return nil
	}
	s := l.newStream()
	if s.opening = (&opening{stream: s, protocol: p, addrs: l.addrs}); in != nil {
		s.opening.addrs, s.frames.Ticket = in.Addrs, &in.Ticket
	}
	l.expectAnswerLocked()
	l.mux.Open(&s.frames)
	return s.opening
}

func (s *stream) Accepted(number uint16) {
	l, o := s.on, s.opening
	take := l.stack.Ports.Picked
	if s.frames.Ticket != nil {
		take = l.stack.Ports.Prefer // several listeners may be behind one address
	}
	id, _ := o.protocol.portRange(o.addrs)
	if port := take(id, number); port == nil {
		o.err = ErrTryAgain // an earlier listener at that address gave it to a connection that lives on
	} else {
		s.establishLocked(o.protocol, port, o.addrs)
		s.conn.PickedPort = number
	}
	s.finishOpeningLocked()
}

func (s *stream) failOpeningLocked(how mux.End) {
	switch l, o := s.on, s.opening; how {
	case mux.BacklogFull:
		o.err = ErrTryAgain
	case mux.NoSuchTicket:
		o.err = ErrNoSuchTicket
	case mux.OverLimit:
		o.err = errOverLimit
	case mux.LinkEnded:
		o.err = l.dialErrorLocked()
	case mux.Reset:
		o.err = context.Canceled
	default:
		o.err = errNoListener
		l.retireLocked()
	}
	s.finishOpeningLocked()
}

// dialErrorLocked returns what the link's end means to a dial, or nil while the link runs. A
// listener that closes disconnects the links whose handshake it has not yet taken over.
func (l *SharedLink) dialErrorLocked() error {
	if neterr.IsDisconnect(l.end.Cause) {
		return errNoListener
	}
	return l.end.Cause
}

func (s *stream) finishOpeningLocked() {
	s.opening.isDone = true
	s.on.link.WakeLocked(&s.opening.Waiter)
	s.opening = nil
}

// await reports whether the answer has come before ctx ended. Then result must follow, and otherwise abandon.
func (o *opening) await(ctx context.Context) bool {
	l := o.stream.on.link
	defer context.AfterFunc(ctx, func() {
		l.Lock()
		defer l.Unlock()
		l.WakeLocked(&o.Waiter)
	})()
	l.Lock()
	defer l.FlushAndUnlock()
	for l.PollLocked(); !o.isDone && ctx.Err() == nil; {
		l.WaitUnlocking(&o.Waiter)
	}
	return o.isDone
}

// isSilentLocked reports whether the link has heard nothing for patience after an OPEN. It
// then takes no other stream until it does.
func (l *SharedLink) isSilentLocked() bool {
	d := l.dialling
	return !d.askedAt.IsZero() && d.askedHeard == l.rings.heard && time.Since(d.askedAt) >= patience
}

// isSilent is that for an opening that is still unanswered, for which other messages only start the wait anew.
func (o *opening) isSilent() bool {
	l := o.stream.on
	l.link.Lock()
	defer l.link.Unlock()
	if o.isDone {
		return false
	}
	l.expectAnswerLocked()
	return l.isSilentLocked()
}

func (l *SharedLink) expectAnswerLocked() {
	if d := l.dialling; d.askedAt.IsZero() || d.askedHeard != l.rings.heard {
		d.askedAt, d.askedHeard = time.Now(), l.rings.heard
	}
}

func (o *opening) result() (*Conn, error) {
	if o.err != nil {
		o.abandon()
		return nil, o.err
	}
	return &o.stream.conn, nil
}

func (o *opening) abandon() {
	s := o.stream
	s.on.link.Lock()
	defer s.on.link.ArmAndUnlock()
	if s.port != nil {
		s.AbortLocked(context.Canceled)
	} else {
		s.on.mux.Abort(&s.frames)
	}
}
