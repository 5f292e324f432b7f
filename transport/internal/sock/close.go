package sock

import (
	"net"
	"time"

	"github.com/netverbs/netverbs/transport/internal/neterr"
	"github.com/netverbs/netverbs/transport/internal/timer"
)

const (
	// leastCloseTime is how long the last bytes are tried for, even after Close has returned.
	leastCloseTime = 30 * time.Second
	// closedPeerTime takes its place if the peer has closed already, and needs nothing more.
	closedPeerTime = 250 * time.Millisecond
	// overflowTime takes its place if there is an overflow, which must wait for the peer's program to make room.
	overflowTime = 10 * time.Minute
)

// StartClose fails blocked calls, and has the stream end. It does not wait, and returns
// how long Linger should. It fails with a bare net.ErrClosed if it is not the first.
func (s *Sock) StartClose() (linger time.Duration, err error) {
	s.link.Lock()
	defer s.link.ArmAndUnlock()
	if s.closed {
		return 0, net.ErrClosed
	}
	s.closed = true
	s.reader.deadline.timer.Stop()
	s.writer.deadline.timer.Stop()
	s.WakeReaderLocked()
	s.link.WakeLocked(&s.writer.Waiter)
	s.noteLossLocked()
	s.link.PollLocked()

	linger = s.settings.Linger
	switch {
	case s.failure != nil || linger == ResetOnClose:
		s.stream.AbortLocked(net.ErrClosed)
		if linger == CloseInBackground {
			return linger, nil
		}
		return max(linger, DefaultLinger), nil // only the local kernel is waited for
	case s.peerClosed:
		timer.Set(&s.closeTimer, closedPeerTime, (*Sock).giveUpClosing, s)
	case s.overflow != nil:
		timer.Set(&s.closeTimer, max(linger, overflowTime), (*Sock).giveUpClosing, s)
	default:
		timer.Set(&s.closeTimer, max(linger, leastCloseTime), (*Sock).giveUpClosing, s)
	}
	if s.overflow == nil {
		s.stream.CloseLocked()
	}
	return linger, nil
}

// Disown is for before a StartClose whose outcome no caller will hear.
func (s *Sock) Disown() {
	s.link.Lock()
	defer s.link.Unlock()
	if !s.closed && s.settings.Linger != ResetOnClose {
		s.settings.Linger = CloseInBackground
	}
}

func (s *Sock) giveUpClosing() {
	s.link.Lock()
	defer s.link.ArmAndUnlock()
	s.link.PollLocked()
	s.stream.AbortLocked(neterr.ErrLinger)
}

// Linger follows StartClose. It waits until the stream is released, or for linger at
// most, and returns a bare error if bytes that the peer wanted may be lost.
func (s *Sock) Linger(linger time.Duration) error {
	if linger == CloseInBackground {
		return nil
	}
	select {
	case <-s.released: // as a rule, if the peer closed first
	default:
		s.awaitRelease(linger)
	}
	s.link.Lock()
	defer s.link.Unlock()
	if s.settings.Linger == ResetOnClose {
		return nil
	}
	return s.lossLocked()
}

// awaitRelease counts linger from when the peer fell silent, if that was before the call.
func (s *Sock) awaitRelease(linger time.Duration) {
	began := time.Now()
	var grace time.Duration
	if s.silenceBefore(began) > 0 {
		grace = min(linger, s.link.TakeGrace())
	}
	for {
		left := max(linger-s.silenceBefore(began), grace) - time.Since(began)
		if left <= 0 {
			return
		}
		select {
		case <-s.released:
			return
		case <-time.After(left):
		}
	}
}

// silenceBefore returns how long the peer had been silent by then, if it still is and is waited for.
func (s *Sock) silenceBefore(t time.Time) time.Duration {
	s.link.Lock()
	defer s.link.Unlock()
	since := s.link.SilentSinceLocked()
	if since.IsZero() || s.failure != nil || s.peerClosed {
		return 0
	}
	return max(0, t.Sub(since))
}
