package cm

import (
	"fmt"
	"syscall"
)

// Disconnect moves the queue pair to the error state, ends [ID.Context] with
// [ErrDisconnected] and tells the peer (rdma_disconnect). It does not wait: the
// peer's answer is an [EventDisconnected]. Until that comes, or Close, the kernel
// repeats the message. If the connection is already over it does nothing.
// Before the dialler has confirmed, it is rejected, and there is no answer.
func (id *ID) Disconnect() error { return opError("disconnect from", id.remote, id.disconnect()) }

func (id *ID) disconnect() error {
	id.mu.Lock()
	closed, state := id.closed, id.state
	connected := id.config.PortSpace == Connected && (state == stateAccepting || state == stateEstablished)
	ended := connected && id.endLocked(ErrDisconnected)
	id.mu.Unlock()
	switch {
	case closed:
		return ErrClosed
	case !connected:
		return fmt.Errorf("the id has no connection: %w", syscall.ENOTCONN)
	}
	id.finish()
	if !ended {
		return nil
	}
	// Until the confirmation comes the kernel can only reject. Its reject command
	// would leave our reply pending, and Close would wait 69 s for that.
	if state == stateAccepting {
		return id.kernel.Destroy()
	}
	return commandError(id.kernel.Disconnect())
}
