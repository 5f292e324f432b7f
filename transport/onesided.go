package transport

import (
	"context"
	"fmt"
	"runtime"
	"sync/atomic"

	"github.com/netverbs/netverbs/verbs"
)

// MaxTransfer is the most bytes in one [Transfer].
const MaxTransfer = 1 << 30

// A Transfer pairs Length bytes of a local Buffer, from Offset, with as many of
// the peer's memory, from RemoteOffset within what Token grants.
type Transfer struct {
	Buffer         *Buffer
	Offset, Length int
	Token          Token
	RemoteOffset   int64
}

// ReadRemote has the device copy the peer's memory into local buffers, with no
// work by the peer's program, and parks until all transfers are done. Calls may
// run concurrently. The first on a connection takes a round trip more, which the
// peer's process must be running to answer. Deadlines do not apply; ctx does.
//
// Once it returns, with an error or not, the device no longer touches the buffers.
// After an error any part of the transfers may have been made. A token that the
// peer refuses ([ErrToken]), or the end of ctx with transfers in flight, also fails
// the other one-sided calls in flight, with [ErrAborted]. The stream and later
// calls are not affected.
func (c *Conn) ReadRemote(ctx context.Context, transfers ...Transfer) error {
	err := c.conn.transfer(ctx, verbs.OpRead, AllowRead, &c.conn.lanes.bytesRead, transfers)
	runtime.KeepAlive(c)
	return c.conn.opError("read remote", err)
}

// WriteRemote is [Conn.ReadRemote] the other way. When it returns nil, the bytes are
// with the peer's device, ahead of whatever is then written to the stream. After
// an error, packets that had left may still land until the peer revokes.
func (c *Conn) WriteRemote(ctx context.Context, transfers ...Transfer) error {
	err := c.conn.transfer(ctx, verbs.OpWrite, AllowWrite, &c.conn.lanes.bytesWritten, transfers)
	runtime.KeepAlive(c)
	return c.conn.opError("write remote", err)
}

func (c *conn) transfer(ctx context.Context, op verbs.Op, access Access, counter *atomic.Int64, transfers []Transfer) error {
	var total int64
	for i := range transfers {
		if err := c.checkTransfer(&transfers[i], access); err != nil {
			return fmt.Errorf("transfer %d: %w", i, err)
		}
		total += int64(transfers[i].Length)
	}
	if err := ctx.Err(); err != nil || len(transfers) == 0 {
		return err
	}
	lane, err := c.lane(ctx)
	if err == nil {
		err = lane.run(ctx, op, transfers)
	}
	if err == nil {
		counter.Add(total)
	}
	return err
}

// checkTransfer spares the calls in flight what can be refused here.
func (c *conn) checkTransfer(t *Transfer, access Access) error {
	switch token := &t.Token; {
	case t.Buffer == nil || t.Buffer.owner == nil || t.Buffer.owner.conn != c:
		return invalid("the Buffer is missing, or of another connection")
	case t.Buffer.isClosed.Load():
		return fmt.Errorf("the Buffer is closed: %w", errClosed)
	case t.Length < 0 || t.Length > MaxTransfer:
		return invalid("Length is %d, outside 0 to %d", t.Length, MaxTransfer)
	case t.Offset < 0 || t.Offset > len(t.Buffer.Bytes())-t.Length:
		return invalid("%d bytes at Offset %d are outside the Buffer of %d", t.Length, t.Offset, len(t.Buffer.Bytes()))
	case token.token.Nonce != c.peer.Nonce:
		return fmt.Errorf("%w: it is not from this connection's peer", ErrToken)
	case token.Access()&access == 0:
		return fmt.Errorf("%w: it is for the other direction", ErrToken)
	case t.RemoteOffset < 0 || t.RemoteOffset > token.Len()-int64(t.Length):
		return fmt.Errorf("%w: %d bytes at RemoteOffset %d are outside its %d", ErrToken, t.Length, t.RemoteOffset, token.Len())
	}
	return nil
}
