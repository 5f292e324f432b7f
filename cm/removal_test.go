package cm_test

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netverbs/netverbs/cm"
	"github.com/netverbs/netverbs/internal/rdmatest"
	"github.com/netverbs/netverbs/verbs"
)

func TestDeviceRemoval(t *testing.T) {
	rdmatest.RequireGuest(t)
	b := newBed(t)
	name, iface, addr := rdmatest.DeviceName(t), rdmatest.Interface(t), rdmatest.Addr(t)
	bound, wildcard := b.listenHere(t, cm.Config{}), b.listen(t, netip.AddrPort{}, cm.Config{})
	dialler, acceptor := b.pair(t, cm.Config{}, cm.Params{}, cm.Params{})
	resolved := b.dialler(t, bound.Addr(), cm.Config{})

	removal := rdmatest.StartProgram(t, "rdma", "link", "delete", name)
	_, err := bound.Next(patient(t))
	require.ErrorIs(t, err, verbs.ErrDeviceRemoved)
	require.ErrorIs(t, cause(t, resolved), verbs.ErrDeviceRemoved)
	require.ErrorIs(t, resolved.Connect(patient(t), cm.Params{}), verbs.ErrDeviceRemoved)
	for _, e := range []*end{dialler, acceptor} {
		// The end that is removed first may disconnect the other.
		for nextEvent(t, e).Type != cm.EventDeviceRemoved {
		}
		require.Error(t, cause(t, e))
	}

	// The open channel and its dead ids do not hold up the removal.
	require.NoError(t, b.closeDevice())
	require.NoError(t, removal.Wait())
	rdmatest.Run(t, "rdma", "link", "add", name, "type", "rxe", "netdev", iface)

	again := b.dialler(t, netip.AddrPortFrom(addr, wildcard.Addr().Port()), cm.Config{})
	assert.NotEqual(t, dialler.Device().Index, again.Device().Index)
	exchange(t, again, b.connect(t, again, wildcard, cm.Params{}, cm.Params{}))
}
