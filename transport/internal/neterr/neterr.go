// Package neterr names what went wrong on a queue pair as TCP would have, and keeps
// the real cause beside that.
package neterr

import (
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"

	"github.com/netverbs/netverbs/transport/internal/wire"
	"github.com/netverbs/netverbs/verbs"
)

// An Error is what TCP would have reported, with what really happened.
type Error struct {
	Kind  error
	Cause error // may be nil
	Also  error // matched, but not shown
}

func (e *Error) Error() string {
	if e.Cause == nil {
		return e.Kind.Error()
	}
	return e.Kind.Error() + ": " + e.Cause.Error()
}

func (e *Error) Unwrap() []error {
	if e.Cause == nil {
		return []error{e.Kind}
	}
	return []error{e.Kind, e.Cause}
}

func (e *Error) Is(target error) bool { return e.Also != nil && errors.Is(e.Also, target) }

// Timeout and Temporary are here since net.OpError asks only the error that it holds.
func (e *Error) Timeout() bool {
	var timeout net.Error
	return errors.As(e.Kind, &timeout) && timeout.Timeout()
}

func (e *Error) Temporary() bool { return e.Timeout() }

// Reset is the end of a connection that the peer, or its device, brought about.
func Reset(cause error) error { return &Error{Kind: syscall.ECONNRESET, Cause: cause} }

// IsDisconnect reports whether err is a Reset that no failed work request explains.
func IsDisconnect(err error) bool {
	reset, ok := errors.AsType[*Error](err)
	return ok && reset.Cause == nil && errors.Is(reset.Kind, syscall.ECONNRESET)
}

// TimedOut is the end of a connection whose peer did not answer.
func TimedOut(cause error) error { return &Error{Kind: syscall.ETIMEDOUT, Cause: cause} }

// Aborted is the end of a connection that this side had to give up.
func Aborted(cause error) error { return &Error{Kind: syscall.ECONNABORTED, Cause: cause} }

var (
	// ErrSilent means that the peer's device does not acknowledge.
	ErrSilent = TimedOut(errors.New("the peer's host does not answer"))
	// ErrLinger means that Close has given up waiting.
	ErrLinger = TimedOut(errors.New("the peer has not confirmed the last bytes"))
	// ErrNoPath is exported by package transport.
	ErrNoPath = errors.New("no RDMA path joins the two ends")
	// ErrWriteClosed is a Write's error after CloseWrite.
	ErrWriteClosed = os.NewSyscallError("write", syscall.EPIPE)
	// ErrPeerClosed means that the peer has called Close.
	ErrPeerClosed error = &Error{Kind: ErrWriteClosed, Also: syscall.ECONNRESET}
)

// WithoutOp keeps an error of package net from being shaped twice.
func WithoutOp(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Err
	}
	return err
}

// OfSend reads a failed completion of a send queue.
func OfSend(done *verbs.Completion) error {
	switch done.Status {
	case verbs.StatusRetriesExceeded:
		return ErrSilent
	case verbs.StatusFlushed:
		return Reset(nil)
	case verbs.StatusRNRRetriesExceeded:
		return violation(done)
	default:
		return Reset(Raw(done))
	}
}

// OfReceive blames the peer's message, since our receives are always valid. Devices
// differ in the status that they give for one that is too long.
func OfReceive(done *verbs.Completion) error {
	if status := done.Status; status == verbs.StatusFlushed || status == verbs.StatusFatal || status == verbs.StatusGeneral {
		return OfSend(done)
	}
	return violation(done)
}

func violation(done *verbs.Completion) error {
	return Aborted(fmt.Errorf("%w: %w", wire.ErrProtocol, Raw(done)))
}

// Raw matches a failed completion's status, and gives the fields that a card's vendor will ask for.
func Raw(done *verbs.Completion) error {
	return fmt.Errorf("%w (completion: wr_id=%#x status=%d vendor_err=%#x qp_num=%#x)",
		done.Status, done.ID, uint8(done.Status), done.VendorError, uint32(done.QP))
}
