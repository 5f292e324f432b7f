package cm_test

import (
	"net/netip"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netverbs/netverbs/cm"
	"github.com/netverbs/netverbs/internal/rdmatest"
)

// Within one device packets skip the interface, and both ends have one address.
func TestTwoHostsConnect(t *testing.T) {
	h := rdmatest.TwoHosts(t)
	b := newBed(t)
	const port = 7000
	l := b.listen(t, netip.AddrPortFrom(netip.Addr{}, port), cm.Config{})
	scoped := rdmatest.LinkLocalAddr(t)
	h.Send("link-local", scoped.String())
	peerScoped := netip.MustParseAddr(h.Receive("link-local")).WithZone(scoped.Zone())

	ctx := patient(t)
	for i, peer := range []netip.Addr{h.Peer, h.Peer6, peerScoped} {
		dialler := b.dialler(t, netip.AddrPortFrom(peer, port), cm.Config{})
		acceptor := b.connect(t, dialler, l, cm.Params{}, cm.Params{}) // with the other host's two ends
		assert.Equal(t, peer, acceptor.RemoteAddr().Addr())
		assert.Equal(t, netip.AddrPortFrom(dialler.LocalAddr().Addr(), port), acceptor.LocalAddr())
		require.NoError(t, dialler.send(ctx, "hello"))
		require.NoError(t, dialler.Disconnect())
		require.NoError(t, acceptor.expect(ctx, "hello"))
		require.ErrorIs(t, cause(t, acceptor), cm.ErrDisconnected)
		h.Meet(strconv.Itoa(i))
	}
}

func TestTwoHostsMulticast(t *testing.T) {
	h := rdmatest.TwoHosts(t)
	e := newBed(t).member(t, rdmatest.Addr(t))
	hears, tells := group, otherGroup
	if h.ID == 2 {
		hears, tells = tells, hears
	}
	join(t, e, hears, cm.FullMember)
	h.Meet("joined")
	sendTo(t, e, join(t, e, tells, cm.SendOnly).Destination(), "hello")
	require.NoError(t, e.expect(patient(t), "hello"))
	h.Meet("heard")
}
