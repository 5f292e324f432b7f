package events

import (
	"context"
	"errors"
	"net"
	"syscall"

	"github.com/netverbs/netverbs/transport/internal/neterr"
)

// An End is why a connection has ended, and how that is counted. Searching an error is slow, so
// the thousands of connections that end with a link, under its lock, share one End.
type End struct {
	Cause  error
	kind   Kind
	reason Reason // empty if it is not counted
}

// The usual ends.
var (
	Closed     = End{Cause: net.ErrClosed}
	PeerClosed = End{Cause: neterr.ErrPeerClosed}
	PeerReset  = EndBy(neterr.Reset(nil))
)

// EndBy returns the End that cause brings about. One that this side asked for is not counted.
func EndBy(cause error) End {
	switch {
	case errors.Is(cause, net.ErrClosed) || errors.Is(cause, context.Canceled):
		return End{Cause: cause}
	case errors.Is(cause, neterr.ErrLinger):
		return End{cause, Timeout, Close}
	case errors.Is(cause, syscall.ETIMEDOUT):
		return End{cause, Timeout, Silence}
	default:
		return End{cause, Reset, reasonOf(cause)}
	}
}

// Ended counts a connection whose peer had not closed.
func (l Log) Ended(end End) {
	if end.reason != "" {
		l.Journal.count(end.kind, end.reason)
	}
}
