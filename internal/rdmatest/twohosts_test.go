//go:build linux

package rdmatest

import (
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// pingPong passes RDMA traffic over the cable, between two copies of rdma-core's rping.
func pingPong(t *testing.T, h *Host) {
	if h.ID == 1 {
		server := StartProgram(t, "rping", "-s", "-d", "-C", "3", "-a", Addr(t).String())
		server.WaitFor("rdma_listen")
		h.Send("listening", "")
		h.Receive("pinged")
		return
	}
	h.Receive("listening")
	assert.Contains(t, Run(t, "rping", "-c", "-v", "-V", "-C", "3", "-a", h.Peer.String()), "rdma-ping-2")
	h.Send("pinged", "")
}

func TestTwoHostsSurviveAReset(t *testing.T) {
	h := TwoHosts(t)
	if h.ID == 2 && h.Resets == 0 {
		h.Send("boot", os.Getenv("NETVERBS_BOOT"))
		h.Reset()
	}
	if h.ID == 1 {
		before, err := strconv.Atoi(h.Receive("boot"))
		require.NoError(t, err)
		assert.Equal(t, strconv.Itoa(before+1), h.Receive("boot again"))
	} else {
		h.Send("boot again", os.Getenv("NETVERBS_BOOT"))
	}
	pingPong(t, h)
}

func TestTwoHostsTalkThroughABlackHole(t *testing.T) {
	h := TwoHosts(t)
	conn, err := net.ListenUDP("udp6", &net.UDPAddr{Port: 9})
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	send := func(text string) {
		_, err := conn.WriteToUDPAddrPort([]byte(text), netip.AddrPortFrom(h.Peer6, 9))
		require.NoError(t, err)
	}

	Run(t, "nft", `add table inet hole; add chain inet hole in { type filter hook input priority 0; };
		add rule inet hole in udp dport 9 counter drop`)
	h.Meet("cut")
	send("lost")
	require.True(t, poll(patience, func() bool {
		return strings.Contains(Run(t, "nft", "list table inet hole"), "packets 1 ")
	}))
	Run(t, "nft", "delete table inet hole")
	h.Meet("mended")
	send("kept")

	require.NoError(t, conn.SetReadDeadline(time.Now().Add(patience)))
	buf := make([]byte, 16)
	n, err := conn.Read(buf)
	require.NoError(t, err)
	assert.Equal(t, "kept", string(buf[:n]))
}

func TestTwoHostsNoticeThatTheOtherEnded(t *testing.T) {
	h := TwoHosts(t)
	if h.ID == 1 {
		v := judge(t, func(v testing.TB) { (&Host{ID: 1, t: v, dir: h.dir}).Receive("never") })
		assert.Contains(t, v.failure, `ended on host 2 before it sent "never"`)
	}
}

func TestTwoHostsKeepAFailureAcrossAReset(t *testing.T) {
	h := TwoHosts(t)
	dir := filepath.Join(h.dir, "inner")
	require.NoError(t, os.MkdirAll(dir, 0o777))
	boot := func() *verdict {
		return judge(t, func(v testing.TB) {
			(&Host{ID: h.ID, t: v, dir: dir}).begin()
			if h.ID == 2 {
				v.Errorf("planted")
			}
		})
	}
	before, after := boot(), boot()
	if h.ID == 2 {
		assert.Equal(t, "planted", before.failure)
		assert.Contains(t, after.failure, "failed before the guest was reset")
	} else {
		assert.Empty(t, before.failure+after.failure)
		assert.Contains(t, after.skip, "ended before the guest was reset")
	}
}
