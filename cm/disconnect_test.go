package cm_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netverbs/netverbs/cm"
	"github.com/netverbs/netverbs/internal/rdmatest"
	"github.com/netverbs/netverbs/verbs"
)

func nextEvent(t *testing.T, e *end) cm.Event {
	t.Helper()
	event, err := e.NextEvent(patient(t))
	require.NoError(t, err)
	return event
}

func TestDisconnect(t *testing.T) {
	b := newBed(t)
	for name, run := range map[string]func(dialler, acceptor *end) error{
		"dialler":  func(dialler, _ *end) error { return dialler.Disconnect() },
		"acceptor": func(_, acceptor *end) error { return acceptor.Disconnect() },
		"both": func(dialler, acceptor *end) error {
			other := start(acceptor.Disconnect)
			return errors.Join(dialler.Disconnect(), <-other)
		},
	} {
		t.Run(name, func(t *testing.T) {
			// A short timeout shortens the time-wait.
			dialler, acceptor := b.pair(t, cm.Config{AckTimeout: 10 * time.Millisecond}, cm.Params{}, cm.Params{})
			require.NoError(t, run(dialler, acceptor))
			for _, e := range []*end{dialler, acceptor} {
				require.ErrorIs(t, cause(t, e), cm.ErrDisconnected)
				requireFlushed(t, e)
				assert.Equal(t, cm.Event{Type: cm.EventDisconnected}, nextEvent(t, e))
				assert.Equal(t, cm.Event{Type: cm.EventTimewaitExit}, nextEvent(t, e))
				require.NoError(t, e.Disconnect())
			}
		})
	}
}

func TestCloseDisconnects(t *testing.T) {
	b := newBed(t)
	dialler, acceptor := b.pair(t, cm.Config{}, cm.Params{}, cm.Params{})
	require.NoError(t, dialler.Close())
	require.ErrorIs(t, context.Cause(dialler.Context()), cm.ErrClosed)
	requireFlushed(t, dialler)
	require.ErrorIs(t, cause(t, acceptor), cm.ErrDisconnected)
	requireFlushed(t, acceptor)
}

func TestDisconnectWithoutConnection(t *testing.T) {
	b := newBed(t)
	l := b.listenHere(t, cm.Config{})
	dialler := b.dialler(t, l.Addr(), cm.Config{})
	require.ErrorIs(t, dialler.Disconnect(), syscall.ENOTCONN)
	exchange(t, dialler, b.connect(t, dialler, l, cm.Params{}, cm.Params{}))
}

func TestQueuePairServesAgain(t *testing.T) {
	b := newBed(t)
	l := b.listenHere(t, cm.Config{})
	first := b.dialler(t, l.Addr(), cm.Config{AckTimeout: 10 * time.Millisecond})
	acceptor := b.connect(t, first, l, cm.Params{}, cm.Params{})
	require.NoError(t, first.Disconnect())
	for _, e := range []*end{first, acceptor} {
		require.Equal(t, cm.EventDisconnected, nextEvent(t, e).Type)
		require.Equal(t, cm.EventTimewaitExit, nextEvent(t, e).Type)
	}
	requireFlushed(t, first)
	require.NoError(t, first.qp.Modify(verbs.ToReset{}))

	second := &end{ID: b.resolve(t, l.Addr(), cm.Config{}), queues: first.queues}
	require.NoError(t, second.Attach(second.qp))
	require.NoError(t, second.postReceive())
	acceptor = b.connect(t, second, l, cm.Params{}, cm.Params{})
	require.NoError(t, first.Close()) // must leave the queue pair alone
	exchange(t, second, acceptor)
}

var dialAndWait = rdmatest.NewRole("dial and wait", func(args []string) error {
	h, err := openHost()
	if err != nil {
		return err
	}
	if _, err := h.dial(context.Background(), netip.MustParseAddrPort(args[0])); err != nil {
		return err
	}
	fmt.Println("connected")
	rdmatest.ReadLine()
	return nil
})

func TestPeerKilled(t *testing.T) {
	b := newBed(t)
	l := b.listenHere(t, cm.Config{})
	child := dialAndWait.Start(t, l.Addr().String())
	acceptor := b.acceptor(t, l)
	require.NoError(t, acceptor.Accept(patient(t), cm.Params{}))
	child.WaitFor("connected")
	child.Kill()
	require.ErrorIs(t, cause(t, acceptor), cm.ErrDisconnected)
	requireFlushed(t, acceptor)
}
