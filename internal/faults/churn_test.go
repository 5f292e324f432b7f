//go:build linux

package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netverbs/netverbs/internal/rdmatest"
	"github.com/netverbs/netverbs/transport"
)

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}

func TestConnectionsComeAndGoBesideALongTransfer(t *testing.T) {
	rdmatest.CheckLeaks(t)
	s := serve(t, anyPort(t), transport.ListenConfig{})
	lasting := order{Job: echo}.placeOne(t, s.address(), transport.Options{})
	require.NoError(t, lasting.SetDeadline(time.Time{}))
	const clients = 4
	times := make([]time.Duration, form(24, 2000))
	cycles := start(func() error {
		return together(clients, func(i int) (err error) {
			for ; i < len(times) && err == nil; i += clients {
				began := time.Now()
				err = visit(t.Context(), s.address())
				times[i] = time.Since(began)
			}
			return err
		})
	})
	transfer := start(func() error {
		// Flat out, it would leave an emulated machine no time for the rest.
		return echoStream(lasting, 32<<10, func(int64) bool { time.Sleep(20 * time.Millisecond); return len(cycles) == 0 })
	})
	require.NoError(t, (<-transfer).err)
	require.NoError(t, await(t, cycles))

	first, last := median(times[:len(times)/2]), median(times[len(times)/2:])
	t.Logf("a cycle takes %v at first, %v at last, and %v at most", first, last, slices.Max(times))
	assert.Less(t, last, 5*first)
	assert.Less(t, slices.Max(times), lingerBound, "a cycle waited for a timer")
}

func TestDialsAreCancelledWhileTheListenerComesAndGoes(t *testing.T) {
	rdmatest.CheckLeaks(t)
	s, err := newService(anyPort(t), transport.ListenConfig{})
	require.NoError(t, err)
	address := s.address()
	dials := start(func() error {
		return together(4, func(int) (err error) {
			for i := 0; i < form(20, 500) && err == nil; i++ {
				err = cancelDial(address, time.Millisecond<<rand.N(8), atOnce)
			}
			return err
		})
	})
	for len(dials) == 0 {
		time.Sleep(rand.N(150 * time.Millisecond))
		require.NoError(t, within(t, lingerBound, time.Now(), start(s.stop)))
		time.Sleep(rand.N(10 * time.Millisecond))
		s, err = newService(address, transport.ListenConfig{})
		require.NoError(t, err)
	}
	assert.NoError(t, await(t, dials))
	assert.NoError(t, visit(t.Context(), address))
	assert.NoError(t, s.stop())
}

func TestAbortedConnectionsNeverMixTheirBytes(t *testing.T) {
	rdmatest.CheckLeaks(t)
	s := serve(t, anyPort(t), transport.ListenConfig{})
	require.NoError(t, together(form(16, 64), func(int) (err error) {
		for i := 0; i < form(2, 10) && err == nil; i++ {
			err = abortMidStream(t.Context(), s.address(), transport.Options{MaxWindow: 256 << 10})
		}
		return err
	}))
}

func TestABurstOfDialsWhileAcceptPauses(t *testing.T) {
	rdmatest.CheckLeaks(t)
	count, backlog, timeout := form(48, 2000), form(4, 64), form(2*time.Second, 20*time.Second)
	l := listen(t, transport.ListenConfig{Backlog: backlog})
	before := transport.TotalStats()
	burst := burstRole.Start(t, l.Addr().String(), toJSON(count), timeout.String())
	line := burst.ReadLine()
	t.Log(line)
	var connected int
	var late time.Duration
	_, err := fmt.Sscanf(line, "%d connected, and the last ended %d ns late", &connected, &late)
	require.NoError(t, err)
	assert.LessOrEqual(t, connected, backlog)
	assert.Less(t, late, atOnce)

	const costOfOne = 32 << 10
	held := transport.TotalStats()
	assert.LessOrEqual(t, held.Pinned-before.Pinned, int64(backlog*costOfOne))

	// The abandoned requests must not keep a new one waiting for good.
	burst.CloseInput()
	require.NoError(t, burst.Wait())
	newcomer := start(func() error { return visit(t.Context(), l.Addr().String()) })
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			(&service{ctx: t.Context()}).handle(conn.(*transport.Conn))
		}
	}()
	require.NoError(t, await(t, newcomer))
}

// burstRole dials many times at once, with one deadline.
var burstRole = rdmatest.NewRole("burst", func(args []string) error {
	var count int
	_, _ = fmt.Sscan(args[1], &count)
	timeout, _ := time.ParseDuration(args[2])
	deadline := time.Now().Add(timeout)
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	conns := make([]*transport.Conn, count)
	var connected atomic.Int64
	err := together(count, func(i int) (err error) {
		if conns[i], err = dial(ctx, args[0], transport.Options{}); err != nil {
			return expect(err, context.DeadlineExceeded)
		}
		connected.Add(1)
		return nil
	})
	fmt.Printf("%d connected, and the last ended %d ns late\n", connected.Load(), time.Since(deadline))
	rdmatest.ReadLine()
	for _, conn := range conns {
		if conn != nil {
			abort(conn)
		}
	}
	return errors.Join(err, awaitNothingHeld())
})

func TestClosingAListenerSparesLiveConnections(t *testing.T) {
	rdmatest.CheckLeaks(t)
	l := listen(t, transport.ListenConfig{Backlog: 2})
	client, server := pair(t, l, transport.Options{})
	queued := order{Job: echo}.placeMany(t, 2, l.Addr().String(), transport.Options{})
	waiting := start(func() error { return visit(t.Context(), l.Addr().String()) })
	time.Sleep(100 * time.Millisecond)

	began := time.Now()
	require.NoError(t, within(t, lingerBound, began, start(l.Close)))
	_, err := l.Accept()
	require.ErrorIs(t, err, net.ErrClosed)
	require.ErrorIs(t, await(t, waiting), syscall.ECONNREFUSED)
	for _, conn := range queued {
		require.ErrorIs(t, readByte(conn), syscall.ECONNRESET)
	}

	_, err = client.Write(rdmatest.Payload(1).Bytes(100))
	require.NoError(t, errors.Join(err, client.Close()))
	require.NoError(t, readExactly(server, 1, 100))
}

func TestClientsKilledInMidHandshakeDoNotEndAccept(t *testing.T) {
	rdmatest.CheckLeaks(t)
	s := serve(t, anyPort(t), transport.ListenConfig{})
	live := order{Job: echo}.placeOne(t, s.address(), transport.Options{})
	for range form(3, 40) {
		client := restlessRole.Start(t, s.address())
		client.WaitFor("dialling")
		time.Sleep(rand.N(200 * time.Millisecond))
		client.Kill()
		require.NoError(t, visit(t.Context(), s.address()))
	}
	eventually(t, "the dead are forgotten", func() bool { return transport.TotalStats().Open == 2 })
	require.NoError(t, s.Close())
	require.NoError(t, ping(live, 100))
}

func TestAServerRestartsOnItsPort(t *testing.T) {
	rdmatest.CheckLeaks(t)
	address := anyPort(t)
	for restart := range form(4, 200) {
		if restart%4 == 0 {
			peer := startServerAs(t, serverRole, address, transport.ListenConfig{})
			address = peer.address
			require.NoError(t, ping(order{Job: echo}.placeOne(t, address, transport.Options{}), 1))
			peer.Kill()
			continue
		}
		s, err := newService(address, transport.ListenConfig{})
		require.NoError(t, err)
		assert.NoError(t, ping(order{Job: echo}.placeOne(t, address, transport.Options{}), 1))
		require.NoError(t, s.stop())
	}
}

// Go's servers close the listener, start the next, and only then let the old connections drain.
func TestAPortIsFreeWhileItsOldConnectionsLive(t *testing.T) {
	rdmatest.CheckLeaks(t)
	old := serve(t, anyPort(t), transport.ListenConfig{})
	live := order{Job: echo}.placeOne(t, old.address(), transport.Options{})
	require.NoError(t, ping(live, 1))
	require.NoError(t, old.Close())
	require.NoError(t, visit(t.Context(), serve(t, old.address(), transport.ListenConfig{}).address()))
	require.NoError(t, ping(live, 1))
}
