//go:build linux

package faults

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netverbs/netverbs/internal/rdmatest"
	"github.com/netverbs/netverbs/transport"
	"github.com/netverbs/netverbs/verbs"
)

// A bout is one client's use of a service. It must succeed in all that the mix does to the network.
type bout func(ctx context.Context, address string, options transport.Options) error

// ordering makes a bout of what a client does between its order and Close.
func ordering(job job, use func(*transport.Conn, order) error) bout {
	return func(ctx context.Context, address string, options transport.Options) error {
		o := order{job, randomPayload(), 1 + rand.Int64N(int64(min(1<<rand.N(20), 100*options.MaxWindow)))}
		conn, err := o.place(ctx, address, options)
		if err != nil {
			return err
		}
		defer conn.Close()
		return use(conn, o)
	}
}

var bouts = map[string]bout{
	"abort": func(ctx context.Context, address string, _ transport.Options) error {
		return abortMidStream(ctx, address, transport.Options{MaxWindow: 256 << 10})
	},
	"cancel": func(_ context.Context, address string, _ transport.Options) error {
		return cancelDial(address, time.Millisecond<<rand.N(8), lingerBound)
	},
	"drop": func(ctx context.Context, address string, options transport.Options) error {
		_, err := order{Job: echo}.place(ctx, address, options)
		return err
	},
	"echo": ordering(echo, func(conn *transport.Conn, o order) error {
		return echoStream(conn, 1+int(o.Size)>>rand.N(10), upTo(o.Size))
	}),
	"ping-pong": ordering(echo, func(conn *transport.Conn, _ order) (err error) {
		for i := rand.N(30); i > 0 && err == nil; i-- {
			time.Sleep(rand.N(time.Millisecond << rand.N(6)))
			err = ping(conn, 1+rand.N(300))
		}
		return err
	}),
	"late reader": ordering(source, func(conn *transport.Conn, o order) error {
		time.Sleep(rand.N(2500 * time.Millisecond)) // perhaps past the shrinking of a window
		return readExactly(conn, o.Payload, o.Size)
	}),
	"deadlines": ordering(verify, func(conn *transport.Conn, o order) error {
		data := o.Payload.Bytes(int(o.Size))
		for giveUp := time.Now().Add(2 * patience); len(data) > 0 && time.Now().Before(giveUp); {
			_ = conn.SetWriteDeadline(time.Now().Add(rand.N(20 * time.Millisecond)))
			n, err := conn.Write(data)
			if data = data[n:]; err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
				return err
			}
		}
		return readCount(conn, o.Size)
	}),
	"one-sided": ordering(lend, func(conn *transport.Conn, o order) error {
		transfer, err := borrow(conn)
		if err != nil {
			return err
		}
		for _, limit := range []time.Duration{rand.N(50 * time.Millisecond), patience} {
			ctx, cancel := context.WithTimeout(context.Background(), limit)
			err = conn.ReadRemote(ctx, transfer)
			if cancel(); err != nil && !errors.Is(err, context.DeadlineExceeded) {
				break
			}
		}
		return cmp.Or(err, o.Payload.Check(transfer.Buffer.Bytes(), 0))
	}),
}

func randomOptions() transport.Options {
	window := 256 << rand.N(8)
	if rand.N(3) != 0 { // few enough kinds that connections do meet on a link
		return transport.Options{Mode: verbs.WaitMode(rand.N(2) * rand.N(3)), MaxWindow: 16 << 10 << (6 * rand.N(2)), KeepAlive: time.Second << rand.N(4)}
	}
	return transport.Options{
		Mode: verbs.WaitMode(rand.N(3) * rand.N(2)), Workers: 1 + rand.N(2),
		MinWindow: window, MaxWindow: window << rand.N(8), KeepAlive: time.Second << rand.N(4),
	}
}

// outage makes an upset of what uses up a queue pair's retries. It happens at one host, and a pause
// follows, since several could join into one that nothing is meant to survive.
func outage(cause func(*site)) func(*site) {
	return func(s *site) {
		if s.ID == 1 {
			cause(s)
			time.Sleep(7 * time.Second)
		}
	}
}

// upsets are what happens to a host, one at a time, while the bouts go on.
var upsets = map[string]func(*site){
	"nothing":            func(*site) { time.Sleep(2 * time.Second) },
	"loss":               func(s *site) { defer s.impair("loss 1% delay 2ms")(); time.Sleep(2 * time.Second) },
	"duplicates":         func(s *site) { defer s.impair("delay 3ms duplicate 1%")(); time.Sleep(2 * time.Second) },
	"reordering":         outage(func(s *site) { defer s.impair(reordering)(); time.Sleep(2 * time.Second) }),
	"black hole":         outage(func(s *site) { s.cutFor(rand.N(2 * time.Second)) }),
	"flushed neighbours": (*site).flushNeighbours,
	"killed client": func(s *site) {
		client := restlessRole.Start(s.t, s.peer)
		time.Sleep(rand.N(time.Second))
		client.Signal(syscall.SIGSTOP)
		time.Sleep(rand.N(time.Second))
		client.Kill()
	},
	"killed server": func(s *site) {
		peer := startServer(s.t, transport.ListenConfig{})
		conn, err := order{source, 1, endless}.place(s.t.Context(), peer.address, randomOptions())
		require.NoError(s.t, err)
		defer abort(conn)
		reader := start(func() error { _, err := rdmatest.Payload(1).Verify(conn); return err })
		time.Sleep(rand.N(500 * time.Millisecond))
		peer.Kill()
		require.ErrorIs(s.t, await(s.t, reader), syscall.ECONNRESET)
	},
}

// NETVERBS_MIX says for how long.
func TestTwoHostsMix(t *testing.T) {
	// A handshake must outlast several lost messages, which the kernel repeats only every few seconds.
	s := newSite(t, transport.ListenConfig{HandshakeTimeout: patience / 2})
	duration, err := time.ParseDuration(cmp.Or(os.Getenv("NETVERBS_MIX"), "0s"))
	require.NoError(t, err)
	running, stop := context.WithTimeout(t.Context(), duration)
	defer stop()
	addresses := []string{s.peer, netip.AddrPortFrom(s.Peer6, servicePort).String(), netip.AddrPortFrom(rdmatest.Addr(t), servicePort).String()}
	lasting := order{Job: echo}.placeOne(t, s.peer, transport.Options{})
	require.NoError(t, lasting.SetDeadline(time.Now().Add(duration+4*patience)))

	var done atomic.Int64
	clients := start(func() error {
		count := form(4, 8)
		names := slices.Sorted(maps.Keys(bouts))
		return together(count, func(next int) error {
			for ; next < len(names) || running.Err() == nil; next += count {
				name := names[rand.N(len(names))]
				if next < len(names) {
					name = names[next] // each at least once
				}
				address, options := addresses[rand.N(len(addresses))], randomOptions()
				if err := bouts[name](t.Context(), address, options); err != nil {
					stop()
					return fmt.Errorf("at %s, %s with %s and %+v: %w", time.Now().Format(time.StampMilli), name, address, options, err)
				}
				done.Add(1)
			}
			return nil
		})
	})
	for names := slices.Sorted(maps.Keys(upsets)); soaking && running.Err() == nil; {
		name := names[rand.N(len(names))]
		t.Log(time.Now().Format(time.StampMilli), name) // a failure at either host may follow from it
		upsets[name](s)
		require.NoError(t, ping(lasting, 10_000))
		runtime.GC()
	}
	assert.NoError(t, within(t, duration+2*patience, time.Now(), clients))
	assert.NoError(t, errors.Join(ping(lasting, 1), lasting.Close()))
	t.Logf("%d bouts; %+v", done.Load(), transport.TotalStats())
	s.meet()
	eventually(t, "all connections are gone", func() bool { runtime.GC(); return transport.TotalStats().Open == 0 })
	s.meet()
}
