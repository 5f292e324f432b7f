//go:build linux

package faults

import (
	"context"
	"errors"
	"net/netip"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netverbs/netverbs/internal/rdmatest"
	"github.com/netverbs/netverbs/transport"
)

func TestTwoHostsTinyWritesUnderLossAndDelay(t *testing.T) {
	onBothLinks(t, testTwoHostsTinyWritesUnderLossAndDelay)
}

func testTwoHostsTinyWritesUnderLossAndDelay(t *testing.T) {
	s := newSite(t, transport.ListenConfig{})
	conns := append(
		order{Job: echo}.placeMany(t, 2, s.peer, transport.Options{MaxWindow: 256}),
		order{Job: echo}.placeOne(t, s.peer, transport.Options{MaxWindow: 1024}))
	s.meet()
	defer s.impair("loss 1% delay 2ms reorder 2%")()
	ctx, cancel := context.WithTimeout(t.Context(), form(time.Second, 20*time.Second))
	defer cancel()
	require.NoError(t, together(len(conns), func(i int) error {
		// Writes follow the echo, so that little is left to drain at the end.
		return echoStream(conns[i], 8, func(written int64) bool {
			for ctx.Err() == nil && written-conns[i].Stats().BytesRead > 2000 {
				time.Sleep(time.Millisecond)
			}
			return ctx.Err() == nil
		})
	}))
	s.meet()
}

// reordering changes the order of almost every run of packets.
const reordering = "delay 3ms 2ms reorder 5% duplicate 1%"

// Each of a long message's seven tries delivers a few more packets, but Soft-RoCE counts it as lost.
func TestTwoHostsLastingReorderingIsAnOutage(t *testing.T) {
	s := newSite(t, transport.ListenConfig{})
	if s.ID == 1 {
		conn := order{Job: echo}.placeOne(t, s.peer, transport.Options{MinWindow: 1 << 20, Exclusive: true})
		defer s.impair(reordering)()
		for range 20 {
			require.NoError(t, ping(conn, 500), "a message of one packet")
		}
		require.ErrorIs(t, ping(conn, 1<<20), syscall.ETIMEDOUT)
	}
	s.meet()
}

func TestTwoHostsWithUnequalMTUs(t *testing.T) { onBothLinks(t, testTwoHostsWithUnequalMTUs) }

func testTwoHostsWithUnequalMTUs(t *testing.T) {
	s := newSite(t, transport.ListenConfig{})
	if s.ID == 2 {
		device := rdmatest.Interface(t)
		rdmatest.Run(t, "ip", "link", "set", device, "mtu", "1500")
		defer rdmatest.Run(t, "ip", "link", "set", device, "mtu", "4200")
	}
	s.meet()
	require.NoError(t, echoStream(order{Job: echo}.placeOne(t, s.peer, transport.Options{}), 32<<10, upTo(100_000)))

	lender := order{Job: lend, Payload: 1, Size: 20_000}.placeOne(t, s.peer, transport.Options{})
	transfer, err := borrow(lender)
	require.NoError(t, err)
	require.NoError(t, lender.ReadRemote(patient(t), transfer))
	require.NoError(t, rdmatest.Payload(1).Check(transfer.Buffer.Bytes(), 0))
	require.NoError(t, lender.WriteRemote(patient(t), transfer))
	s.meet()
}

func TestTwoHostsNeighboursAreFlushedUnderTraffic(t *testing.T) {
	onBothLinks(t, testTwoHostsNeighboursAreFlushedUnderTraffic)
}

func testTwoHostsNeighboursAreFlushedUnderTraffic(t *testing.T) {
	s := newSite(t, transport.ListenConfig{})
	stop := keepEchoing(order{Job: echo}.placeOne(t, s.peer, transport.Options{MaxWindow: 16 << 10}), 1000)
	var kept []*transport.Conn
	for range form(2, 20) {
		s.flushNeighbours()
		conn, err := order{Job: echo}.place(t.Context(), s.peer, transport.Options{})
		require.NoError(t, err)
		require.NoError(t, ping(conn, 1000))
		if rdmatest.PanicsAtCloseInFlight() {
			kept = append(kept, conn)
		} else {
			require.NoError(t, conn.Close())
		}
	}
	s.meet() // neither host flushes any more, and the echoes make both find their neighbour again
	for _, conn := range kept {
		require.NoError(t, errors.Join(ping(conn, 1), conn.Close()))
	}
	require.NoError(t, stop())
	s.meet()
}

// The host that lives on remembers the numbers of the other's old queue pairs,
// and a fresh kernel hands out the same ones again.
func TestTwoHostsAClientIsReset(t *testing.T) {
	useExclusiveLinks(t)
	h := rdmatest.TwoHosts(t)
	rdmatest.CheckLeaks(t)
	if h.ID == 1 {
		serve(t, ":"+strconv.Itoa(servicePort), transport.ListenConfig{Options: unaided})
		h.Send("listening", "")
		h.Receive("done")
		return
	}
	h.Receive("listening")
	address := netip.AddrPortFrom(h.Peer, servicePort).String()
	if h.Resets == 0 {
		renewDevice(t)
		order{Job: echo}.placeMany(t, form(24, 200), address, unaided)
		h.Reset()
	}
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second) // a dial's default
	defer cancel()
	began := time.Now()
	require.NoError(t, visit(ctx, address))
	t.Logf("the first dial took %v", time.Since(began))
	h.Send("done", "")
}

// renewDevice makes the device number its queue pairs as after a boot.
func renewDevice(t *testing.T) {
	name, iface := rdmatest.DeviceName(t), rdmatest.Interface(t)
	rdmatest.Run(t, "rdma", "link", "delete", name)
	rdmatest.Run(t, "rdma", "link", "add", name, "type", "rxe", "netdev", iface)
	awaitDevice(t)
}
