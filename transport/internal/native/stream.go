package native

import (
	"net"
	"runtime"
	"time"

	"github.com/netverbs/netverbs/transport/internal/events"
	"github.com/netverbs/netverbs/transport/internal/onesided"
	"github.com/netverbs/netverbs/transport/internal/progress"
	"github.com/netverbs/netverbs/transport/internal/setup"
	"github.com/netverbs/netverbs/transport/internal/stack"
	"github.com/netverbs/netverbs/transport/internal/wire"
	"github.com/netverbs/netverbs/transport/internal/wire/mux"
)

// A stream is a connection's place on a shared link. It is the [mux.Handler], and the
// [sock.Stream], of its conn.
type stream struct {
	conn   Conn // ready once port is set
	frames mux.Stream
	on     *SharedLink

	opening *opening    // at the dialler, until it is answered
	port    *stack.Port // kept until the stream has ended and its user has closed it, as TCP's is

	keepAlive          time.Duration
	probes             int64 // the link's at the start, and from the end on the stream's own
	hasEnded, isClosed bool
}

// A streamPeer carries a stream's messages about lanes, as a [onesided.Peer].
type streamPeer stream

func (l *SharedLink) newStream() *stream {
	s := &stream{on: l}
	s.frames.Handler = s
	return s
}

// establishLocked makes a connection of a stream that has its port.
func (s *stream) establishLocked(p *Protocol, port *stack.Port, addrs setup.Addrs) {
	l, c, serial := s.on, &s.conn, s.frames.Serial()
	s.port, s.probes, c.link, c.rings, c.carrier = port, l.link.ProbesLocked(), l.link, l.rings, s
	c.Sock.Init(l.link, s, p.names(addrs, port), p.Sock)
	c.OneSided.Init(onesided.Config{
		Link: l.link, Peer: (*streamPeer)(s), ServedLanes: &l.servedLanes,
		Nonce: l.nonce + serial, PeerNonce: l.peer.Nonce + serial, PeerFeatures: l.peer.Features,
	})
	l.setSpareLocked(false)
	l.count.Open++
	l.count.Opened++
}

func (s *stream) Readable() {
	if s.port != nil {
		s.conn.Sock.WakeReaderLocked()
	}
}

func (s *stream) Writable()                 { s.conn.Sock.WakeWriterLocked() }
func (s *stream) WriterWaits() bool         { return s.conn.Sock.WriterWaits() }
func (s *stream) LaneOpened(lane wire.Lane) { s.ifEstablished((*onesided.Conn).ServeLane, lane) }
func (s *stream) LaneAnswered(lane wire.Lane) {
	s.ifEstablished((*onesided.Conn).LaneAnsweredLocked, lane)
}

// ifEstablished ignores a frame for a stream that its dialler is about to reset.
func (s *stream) ifEstablished(take func(*onesided.Conn, wire.Lane), lane wire.Lane) {
	if s.port != nil {
		take(&s.conn.OneSided, lane)
	}
}

func (s *stream) Ended(how mux.End) {
	l := s.on
	if s.hasEnded = true; l.accepting != nil {
		l.link.ExpectLocked() // the next OPEN
	}
	if s.opening != nil {
		s.failOpeningLocked(how)
	} else if s.port != nil {
		s.endConnLocked(how)
	}
	if s.port != nil || l.dialling != nil { // a peer cannot keep the link by opening what we refuse
		l.lingerIfIdleLocked()
		l.setSpareLocked(l.mux.Active() == 0)
	}
}

func (s *stream) endConnLocked(how mux.End) {
	l, c := s.on, &s.conn
	end := events.Closed
	switch how {
	case mux.PeerClosed:
		c.Sock.PeerClosedLocked()
		end = events.PeerClosed
	case mux.PeerReset:
		end = events.PeerReset
	case mux.LinkEnded:
		end = l.end
	default:
	}
	c.Sock.EndLocked(end)
	c.Sock.CountLateReadsLocked(&l.stack.Counters.LateReads)
	l.count.Stats.Add(c.callStatsLocked())
	s.probes = l.link.ProbesLocked() - s.probes
	l.changePeriodLocked(s.keepAlive, -1)
	s.releasePortLocked()

	if !c.OneSided.End(end.Cause) {
		s.releasedLocked()
		return
	}
	l.link.GoLocked(func() {
		c.OneSided.Free()
		l.link.Lock()
		defer l.link.Unlock()
		s.releasedLocked()
	})
}

func (s *stream) releasedLocked() {
	s.on.count.Open--
	s.conn.Sock.Released()
}

// noteClosedLocked is for the user's Close, or for the reset of a connection that has none.
func (s *stream) noteClosedLocked() {
	if !s.isClosed {
		s.isClosed = true
		s.releasePortLocked()
	}
}

func (s *stream) releasePortLocked() {
	if s.hasEnded && s.isClosed {
		if s.port.Release(); s.on.accepting != nil {
			s.on.accepting.streams.Give()
		}
	}
}

func (s *stream) ReadUnlocking(p []byte) (n int, hasMore bool) {
	data := s.frames.Readable()
	switch n = min(len(data), len(p), copyStep); {
	case n == 0:
		s.on.rings.stream.ReaderBlocks()
		return 0, false
	case n <= progress.LockedCopy:
		copy(p[:n], data[:n])
	default:
		s.frames.Lend()
		s.on.link.CopyUnlocking(p, data[:n])
	}
	return n, s.on.mux.Consume(&s.frames, n)
}

func (s *stream) IncomingLocked() (hasBytes, isFinished bool) {
	return len(s.frames.Readable()) > 0, s.frames.PeerFinished()
}

func (s *stream) TryWriteUnlocking(p []byte) bool {
	l := s.on
	if !l.rings.stream.SendsAtOnce() || !l.mux.Write(&s.frames, p) {
		return false
	}
	if l.lastWriter = s.frames.Serial(); l.link.OthersAreResumingLocked() {
		l.gatherUnlocking()
	}
	return true
}

func (s *stream) ReserveLocked(size int) (first, second []byte, mayUnlock bool) {
	l := s.on
	n := min(l.mux.Writable(&s.frames), size)
	if n == 0 {
		if l.mux.Stall(&s.frames, size) {
			l.rings.stalledLocked(size)
		}
		return nil, nil, false
	}
	first, second = l.mux.Reserve(n)
	// While streams take turns, a frame is copied sooner than its neighbours could park.
	return first, second, l.lastWriter == s.frames.Serial()
}

func (s *stream) CommitUnlocking(n int, endsWrite bool) bool {
	l := s.on
	if !l.mux.Commit(&s.frames, n) {
		return false
	}
	if l.lastWriter = s.frames.Serial(); endsWrite && n <= progress.LockedCopy && l.link.OthersAreResumingLocked() {
		l.gatherUnlocking()
	}
	return true
}

// gatherUnlocking lets the neighbours that were woken with this writer add their frames,
// so that all leave in one work request. Only the first of them yields.
func (l *SharedLink) gatherUnlocking() {
	if ring := &l.rings.stream; !ring.IsCorked() {
		ring.Cork(true)
		l.link.Unlock()
		runtime.Gosched()
		l.link.Lock()
		ring.Cork(false)
	}
}

func (s *stream) HasHalfClose() bool                  { return true }
func (s *stream) EndIsComingLocked() bool             { return s.on.mux.CloseIsComing(&s.frames) }
func (s *stream) IsAloneLocked() bool                 { return s.on.mux.Active() == 1 }
func (s *stream) CreditLocked() int                   { return s.frames.Credit() }
func (s *stream) CloseWriteLocked()                   { s.on.mux.CloseWrite(&s.frames) }
func (s *stream) UnconfirmedLocked() bool             { return s.on.mux.Unconfirmed(&s.frames) }
func (s *stream) ConfirmLocked() uint64               { return s.on.mux.Confirm(&s.frames) }
func (s *stream) HasDeliveredLocked(mark uint64) bool { return s.on.mux.HasDelivered(&s.frames, mark) }
func (s *stream) LimitUnreadLocked(bytes int)         { s.on.mux.LimitCredit(&s.frames, bytes) }

func (s *stream) CloseLocked() {
	s.noteClosedLocked()
	s.on.mux.Close(&s.frames)
}

func (s *stream) AbortLocked(cause error) {
	s.conn.Sock.EndLocked(events.EndBy(cause))
	s.noteClosedLocked()
	s.on.mux.Abort(&s.frames)
}

func (s *stream) SetKeepAliveLocked(period time.Duration) {
	if !s.hasEnded {
		s.on.changePeriodLocked(s.keepAlive, period)
		s.keepAlive = period
	}
}

func (s *stream) reset() {
	s.on.link.Lock()
	defer s.on.link.ArmAndUnlock()
	s.AbortLocked(net.ErrClosed)
}

func (s *stream) linkStatsLocked() stack.Stats {
	if s.hasEnded {
		return stack.Stats{Probes: s.probes}
	}
	stats := s.on.rings.statsLocked()
	stats.Probes, stats.Shared = stats.Probes-s.probes, 1
	return stats
}

func (s *streamPeer) OpenLane(lane wire.Lane) {
	s.on.link.Lock()
	defer s.on.link.ArmAndUnlock()
	s.on.mux.OpenLane(&s.frames, lane)
}

func (s *streamPeer) AnswerLane(lane wire.Lane) {
	s.on.link.Lock()
	defer s.on.link.ArmAndUnlock()
	s.on.mux.AnswerLane(&s.frames, lane)
}
