// Package sock makes a byte stream behave as a TCP connection does: calls that block
// and take turns, deadlines, half-close, linger, and TCP's errors. It knows nothing of
// the protocol that carries the bytes.
package sock

import (
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/netverbs/netverbs/transport/internal/events"
	"github.com/netverbs/netverbs/transport/internal/link"
	"github.com/netverbs/netverbs/transport/internal/progress"
	"github.com/netverbs/netverbs/transport/internal/stack"
	"github.com/netverbs/netverbs/transport/internal/timer"
)

// A Stream is one connection's bytes, as an engine keeps them. Its methods never wait.
type Stream interface {
	// ReadUnlocking moves bytes that have arrived to p, which is not empty, as many as lie
	// together. If it returns none it has kept the lock.
	ReadUnlocking(p []byte) (n int, hasMore bool)
	// IncomingLocked reports whether there are such bytes, and whether the end is behind them.
	IncomingLocked() (hasBytes, isFinished bool)
	// EndIsComingLocked reports that the peer has closed, though its end has not arrived.
	EndIsComingLocked() bool
	// LimitUnreadLocked sets how many of them it takes, as far as the protocol lets it.
	LimitUnreadLocked(bytes int)

	// TryWriteUnlocking accepts all of p, if that needs no poll to leave at once. Otherwise it
	// has done nothing. It copies with the lock held.
	TryWriteUnlocking(p []byte) bool
	// ReserveLocked returns room for the start of size bytes, in two parts if it wraps, and says
	// whether that may be filled without the lock. If there is none, the writer has stalled.
	ReserveLocked(size int) (first, second []byte, mayUnlock bool)
	// CommitUnlocking accepts the first n bytes of that room, unless the direction was closed meanwhile.
	CommitUnlocking(n int, endsWrite bool) bool
	// IsAloneLocked reports whether no other stream waits while room is reserved.
	IsAloneLocked() bool
	// CreditLocked returns how many bytes the peer would take without a Read, if the stream's
	// neighbours left room for them. It is 0 where a link has only one stream.
	CreditLocked() int

	// HasHalfClose reports whether the protocol can end one direction alone.
	HasHalfClose() bool
	// CloseWriteLocked ends the outgoing direction after what was accepted.
	CloseWriteLocked()
	// CloseLocked ends both directions. The engine calls [Sock.EndLocked] once the
	// peer's device has all that was accepted.
	CloseLocked()
	// AbortLocked resets the stream, and calls [Sock.EndLocked].
	AbortLocked(cause error)
	// UnconfirmedLocked reports whether accepted bytes are not known to have arrived.
	UnconfirmedLocked() bool
	// ConfirmLocked has the next flush ask for word of them, and returns a mark of their end.
	ConfirmLocked() (mark uint64)
	// HasDeliveredLocked reports whether the peer's device has the bytes up to a mark, and
	// what CloseWriteLocked has sent.
	HasDeliveredLocked(mark uint64) bool

	// SetKeepAliveLocked sets how often a quiet peer is checked. Negative is never.
	SetKeepAliveLocked(period time.Duration)
}

// Addrs name a connection in its errors, and to its user.
type Addrs struct {
	Network       string
	Local, Remote *net.TCPAddr
}

// A Sock is one connection. Its link's lock covers it.
//
// The user calls its methods that need no lock. The engine calls the rest, to say what has happened.
type Sock struct {
	link   *link.Link
	stream Stream
	Addrs

	reader, writer direction
	settings       Settings

	overflow *overflow        // nil as a rule
	filler   *progress.Waiter // whoever waits for the stream's room: that of overflow, or else of writer

	beganInBackground               bool // its first Linger was CloseInBackground
	droppedOverflow                 bool
	closed, readClosed, writeClosed bool // by the user
	peerClosed                      bool
	droppedAWrite                   bool  // to a peer that had closed
	failure                         error // why the stream has ended

	loss       *stack.Loss // from the stream's end to Close, if bytes may be lost
	closeTimer timer.Lazy
	released   chan struct{}

	counters  Counters
	lateReads *atomic.Int64 // see CountLateReadsLocked
}

// Init readies a zero Sock. Its keepalive is off until AdoptLocked.
func (s *Sock) Init(on *link.Link, stream Stream, addrs Addrs, settings Settings) {
	s.link, s.stream, s.Addrs, s.settings = on, stream, addrs, settings
	s.filler, s.beganInBackground = &s.writer.Waiter, settings.Linger == CloseInBackground
	s.reader.init(s)
	s.writer.init(s)
	s.released = make(chan struct{})
}

// A direction is the Reads or the Writes of a Sock. One call at a time has the turn.
type direction struct {
	progress.Waiter
	deadline deadline

	// The turn uses the link's lock, since one of its own would double the atomic
	// operations of a small call.
	inCall bool
	queued int
	turn   sync.Cond

	lastCall uint32 // the Queue's ticks when that ended
	sock     *Sock
}

func (d *direction) init(s *Sock) { d.sock, d.turn.L = s, s.link }

func (d *direction) takeTurnUnlocking() {
	for d.inCall {
		d.queued++
		d.turn.Wait()
		d.queued--
	}
	d.inCall = true
}

func (d *direction) passTurnLocked() {
	if d.inCall = false; d.queued > 0 {
		d.turn.Signal()
	}
}

// ReaderWaits reports whether a Read is blocked. The engine then owes it WakeReaderLocked,
// from the flush after bytes or their end have come.
func (s *Sock) ReaderWaits() bool { return s.reader.IsWaiting() }

// WriterWaits is ReaderWaits for a Write, which waits for room.
func (s *Sock) WriterWaits() bool { return s.filler.IsWaiting() }

// WakeReaderLocked has a blocked Read look again.
func (s *Sock) WakeReaderLocked() { s.link.WakeLocked(&s.reader.Waiter) }

// WakeWriterLocked has a blocked Write look again.
func (s *Sock) WakeWriterLocked() { s.link.WakeLocked(s.filler) }

// wakeWritersLocked also wakes a Write behind the overflow, and Drains.
func (s *Sock) wakeWritersLocked() {
	s.link.WakeLocked(s.filler)
	s.link.WakeLocked(&s.writer.Waiter)
	s.link.WakeAwaitersLocked()
}

// PeerClosedLocked reports that the peer reads no more.
func (s *Sock) PeerClosedLocked() {
	s.peerClosed = true
	s.wakeWritersLocked()
}

// EndLocked reports that the stream has ended. What has arrived can still be read.
// The first cause wins.
func (s *Sock) EndLocked(end events.End) {
	if s.failure == nil {
		s.failure = end.Cause
		s.noteLossLocked()
		if !s.peerClosed {
			s.link.Log.Ended(end)
		}
	}
	s.closeTimer.Stop()
	s.WakeReaderLocked()
	s.wakeWritersLocked()
}

// Released reports, once and after EndLocked, that the stream holds nothing any more.
func (s *Sock) Released() { close(s.released) }

// OpError gives an error its public shape. It returns nil for nil.
func (s *Sock) OpError(op string, err error) error {
	if err == nil {
		return nil
	}
	return &net.OpError{Op: op, Net: s.Network, Source: s.Local, Addr: s.Remote, Err: err}
}

// Counters count a Sock's calls.
type Counters struct {
	BytesRead, BytesWritten int64
	Stalls, Parks           int64
}

// CountersLocked returns the counts so far.
func (s *Sock) CountersLocked() Counters {
	counters := s.counters
	counters.Parks = s.reader.ParksLocked() + s.writer.ParksLocked()
	return counters
}

// CountLateReadsLocked has every byte that is read from now on added to total too.
func (s *Sock) CountLateReadsLocked(total *atomic.Int64) { s.lateReads = total }
