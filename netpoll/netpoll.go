// Package netpoll puts a file descriptor in Go's own poller, so that waiting
// for it parks a goroutine and holds no thread.
//
// The poller is edge-triggered. To lose no edge, [FD.Wait] takes the attempt
// to read as a function and runs it before every park.
//
// On systems other than Linux, [New] returns [errors.ErrUnsupported].
package netpoll

import (
	"context"
	"errors"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/netverbs/netverbs/internal/ctxmutex"
)

var (
	// ErrClosed is returned once the FD is closed. It is [net.ErrClosed].
	ErrClosed = net.ErrClosed

	// ErrInterrupted is returned by the Wait that [FD.Interrupt] ended.
	ErrInterrupted = errors.New("netpoll: wait interrupted")
)

var longAgo = time.Unix(1, 0)

// An FD is a file descriptor in Go's poller. Its methods are safe for
// concurrent use.
type FD struct {
	file *os.File
	raw  syscall.RawConn

	// readMu is held while a Wait is in the poller. The os package queues
	// further readers where nothing can cancel them, so they queue here.
	readMu ctxmutex.Mutex
	reader *reader // guarded by readMu; a pointer, so that FD stays comparable

	closed      atomic.Bool
	interrupted atomic.Bool
}

// New makes fd non-blocking and registers it. The FD owns fd from here on,
// even if New fails. The name appears in errors.
func New(fd int, name string) (*FD, error) {
	file, err := open(fd, name)
	if err != nil {
		return nil, &os.PathError{Op: "netpoll", Path: name, Err: err}
	}
	// os.NewFile hides a failed registration, but a deadline reveals it.
	err = file.SetReadDeadline(time.Time{})
	var raw syscall.RawConn
	if err == nil {
		raw, err = file.SyscallConn()
	}
	if err != nil {
		return nil, errors.Join(&os.PathError{Op: "netpoll", Path: name, Err: err}, file.Close())
	}
	f := &FD{file: file, raw: raw, reader: newReader()}
	f.readMu.Init()
	return f, nil
}

// Wait calls try, and again whenever the descriptor becomes readable, until
// try returns true. In between it parks. It returns ctx's error if ctx ends
// first, [ErrClosed] after Close and [ErrInterrupted] after Interrupt.
//
// try may return false only if it knows that there is nothing to read, as
// after EAGAIN. It must retry EINTR itself, and must not call Close. It may
// read by a raw system call: the goroutines that it wakes are still preempted.
// Concurrent Waits take turns.
//
// Wait allocates only if ctx can be cancelled. To keep try from allocating,
// make the function value once.
func (f *FD) Wait(ctx context.Context, try func(fd uintptr) bool) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := f.readMu.Lock(ctx); err != nil {
		return err
	}
	f.reader.try = try
	defer func() {
		f.reader.try = nil
		f.readMu.Unlock()
	}()

	if ctx.Done() != nil {
		defer context.AfterFunc(ctx, f.wake)()
	}
	for {
		if f.interrupted.Load() && f.interrupted.Swap(false) && !f.closed.Load() {
			return ErrInterrupted
		}
		err := f.raw.Read(f.reader.read)
		switch {
		case err == nil:
			return nil
		case f.closed.Load():
			return ErrClosed
		case !errors.Is(err, os.ErrDeadlineExceeded):
			return &os.PathError{Op: "wait", Path: f.file.Name(), Err: err}
		}
		// The expired deadline may be left from an earlier Wait. Clear it before
		// checking ctx and interrupted, so that a wake-up in between is not lost.
		_ = f.file.SetReadDeadline(time.Time{}) // fails only once closed, which the next Read reports
		if err := ctx.Err(); err != nil {
			return err
		}
	}
}

// Interrupt makes the Wait in progress, or else the next one, return
// [ErrInterrupted]. Calls that no Wait has seen yet count as one. Unlike a
// context it costs no allocation.
func (f *FD) Interrupt() {
	f.interrupted.Store(true)
	f.wake()
}

// wake ends a parked Read by expiring its deadline.
func (f *FD) wake() { _ = f.file.SetReadDeadline(longAgo) }

// Control calls use with the descriptor, which stays open until use returns.
// It works while a Wait is parked. use must not call Close.
func (f *FD) Control(use func(fd uintptr)) error {
	if f.raw.Control(use) != nil {
		return ErrClosed
	}
	return nil
}

// Close wakes all waiters, waits for running callbacks, and closes the
// descriptor. Further calls do nothing.
func (f *FD) Close() error {
	if f.closed.Swap(true) {
		return nil
	}
	return f.file.Close()
}
