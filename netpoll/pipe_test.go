//go:build linux

package netpoll_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/netverbs/netverbs/netpoll"
)

const patience = time.Minute

// A pipe has its reading end in the poller.
type pipe struct {
	*netpoll.FD
	writeEnd int
	in, out  [1]byte
	// empty gets a token when a read finds nothing, just before its Wait parks.
	empty chan struct{}
}

func newPipe(t *testing.T) *pipe {
	t.Helper()
	var ends [2]int
	require.NoError(t, unix.Pipe2(ends[:], unix.O_CLOEXEC))
	fd, err := netpoll.New(ends[0], "pipe")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, errors.Join(fd.Close(), unix.Close(ends[1]))) })
	return &pipe{FD: fd, writeEnd: ends[1], empty: make(chan struct{}, 1)}
}

// put writes a byte. A failure shows as a Wait that does not end.
func (p *pipe) put() { _, _ = unix.Write(p.writeEnd, p.out[:]) }

// take reads a byte.
func (p *pipe) take(fd uintptr) bool {
	if n, _ := unix.Read(int(fd), p.in[:]); n == 1 {
		return true
	}
	select {
	case p.empty <- struct{}{}:
	default:
	}
	return false
}

// start calls Wait in a new goroutine.
func (p *pipe) start(ctx context.Context) <-chan error {
	result := make(chan error, 1)
	go func() { result <- p.Wait(ctx, p.take) }()
	return result
}

// park is start, and returns once the Wait has found nothing to read.
func (p *pipe) park(t *testing.T, ctx context.Context) <-chan error {
	t.Helper()
	select {
	case <-p.empty:
	default:
	}
	result := p.start(ctx)
	receive(t, p.empty)
	return result
}

func receive[T any](t *testing.T, c <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-c:
	case <-time.After(patience):
		t.Fatal("still waiting after", patience)
	}
	return value
}
