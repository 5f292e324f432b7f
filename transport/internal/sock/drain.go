package sock

import (
	"cmp"
	"context"

	"github.com/netverbs/netverbs/transport/internal/neterr"
	"github.com/netverbs/netverbs/transport/internal/stack"
)

// Drain parks until the peer's device has what was written, with the end that CloseWrite or
// Close has put after it. It fails if bytes may be lost, by the same rule as Close.
func (s *Sock) Drain(ctx context.Context) error {
	s.link.Lock()
	defer s.link.FlushAndUnlock()
	return s.OpError("drain", s.drainUnlocking(ctx))
}

// StartDrainLocked adds this connection's part of [stack.Stack.Drain] to waits, if it has any.
func (s *Sock) StartDrainLocked(waits []stack.Wait) []stack.Wait {
	if s.failure != nil || !s.closed && !s.writeClosed && !s.isUnconfirmedLocked() {
		return waits
	}
	s.stream.ConfirmLocked()
	return append(waits, func(ctx context.Context) error {
		s.link.Lock()
		defer s.link.FlushAndUnlock()
		err := s.drainUnlocking(ctx)
		if s.failure != nil && (!s.closed || s.settings.Linger < 0) {
			return nil // it was reset, or is among the Losses
		}
		return s.OpError("drain", err)
	})
}

func (s *Sock) drainUnlocking(ctx context.Context) error {
	s.link.PollLocked()
	if err := s.link.AwaitUnlocking(ctx, func() bool { return s.overflow == nil }); err != nil {
		return err
	}
	mark := s.stream.ConfirmLocked()
	hasArrived := func() bool { return !s.droppedOverflow && s.stream.HasDeliveredLocked(mark) }
	err := s.link.AwaitUnlocking(ctx, func() bool { return s.failure != nil || s.peerClosed || !s.closed && hasArrived() })
	if err != nil || hasArrived() {
		return err
	}
	return s.lossLocked()
}

func (s *Sock) isUnconfirmedLocked() bool {
	return s.overflow != nil && len(s.overflow.bytes) > 0 || s.droppedOverflow || s.stream.UnconfirmedLocked()
}

// lossLocked returns a bare error if bytes that the peer wanted are not known to have arrived.
func (s *Sock) lossLocked() error {
	if !s.isUnconfirmedLocked() || s.peerClosed {
		return nil
	}
	return cmp.Or(s.failure, neterr.ErrLinger)
}

// noteLossLocked follows the stream's end, and the user's Close.
func (s *Sock) noteLossLocked() {
	if s.loss == nil && s.failure != nil {
		if err := s.lossLocked(); err != nil {
			s.loss = s.link.Stack().Losses.Add(s.OpError("write", err))
		}
	}
	if s.loss != nil && s.closed {
		s.link.Stack().Losses.Close(s.loss, s.settings.Linger == CloseInBackground)
		s.loss = nil
	}
}
