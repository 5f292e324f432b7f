package cm_test

import (
	"context"
	"errors"
	"net/netip"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netverbs/netverbs/cm"
	"github.com/netverbs/netverbs/internal/rdmatest"
	"github.com/netverbs/netverbs/verbs"
)

var (
	group      = netip.MustParseAddr("239.1.2.3")
	otherGroup = netip.MustParseAddr("239.1.2.4")
)

// member is ready for Join. A join is heard on the link, so it needs the guest.
func (b *bed) member(t *testing.T, local netip.Addr) *end {
	t.Helper()
	rdmatest.RequireGuest(t)
	id, err := b.Bind(anyPort(local), datagram)
	require.NoError(t, err)
	return b.end(t, id, verbs.UD)
}

func join(t *testing.T, e *end, addr netip.Addr, membership cm.Membership) *cm.Group {
	t.Helper()
	g, err := e.Join(patient(t), addr, membership)
	require.NoError(t, err)
	return g
}

func requireSilence(t *testing.T, e *end) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), moment)
	defer cancel()
	require.ErrorIs(t, e.expect(ctx, ""), context.DeadlineExceeded)
}

func TestMulticast(t *testing.T) {
	b := newBed(t)
	stays, leaves, closes := b.member(t, rdmatest.Addr(t)), b.member(t, rdmatest.Addr(t)), b.member(t, rdmatest.Addr(t))
	sender := b.end(t, b.resolve(t, anyPort(group), datagram), verbs.UD)
	join(t, stays, group, cm.FullMember)
	join(t, closes, group, cm.FullMember)
	join(t, leaves, otherGroup, cm.FullMember)
	membership := join(t, leaves, group, cm.FullMember)
	assert.Equal(t, group, membership.Addr())
	to := join(t, sender, group, cm.SendOnly).Destination()
	assert.Equal(t, verbs.MulticastQP, to.QP)

	sendTo(t, sender, to, "to all")
	for _, e := range []*end{stays, leaves, closes} {
		require.NoError(t, e.expect(patient(t), "to all"))
	}

	require.NoError(t, membership.Leave())
	require.NoError(t, membership.Leave())
	require.NoError(t, closes.Close())
	sendTo(t, sender, to, "to one")
	require.NoError(t, stays.expect(patient(t), "to one"))
	for _, e := range []*end{leaves, closes, sender} {
		requireSilence(t, e)
	}

	sendTo(t, sender, join(t, sender, otherGroup, cm.SendOnly).Destination(), "to the other group")
	require.NoError(t, leaves.expect(patient(t), "to the other group"))
	join(t, leaves, group, cm.FullMember)
	sendTo(t, sender, to, "again")
	require.NoError(t, leaves.expect(patient(t), "again"))

	require.NoError(t, leaves.qp.Close())
	require.NoError(t, leaves.Close(), "the queue pair may go first")
}

func TestIPv6GroupIsUnsupported(t *testing.T) {
	_, err := newBed(t).member(t, rdmatest.Addr6(t)).Join(patient(t), netip.MustParseAddr("ff05::1:3"), cm.FullMember)
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.ErrorIs(t, err, syscall.Errno(524))
}

func TestMulticastMisuse(t *testing.T) {
	b := newBed(t)
	ctx := patient(t)
	e := b.member(t, rdmatest.Addr(t))
	join(t, e, group, cm.FullMember)
	_, err := e.Join(ctx, group, cm.SendOnly)
	require.ErrorIs(t, err, syscall.EADDRINUSE)

	bare, err := b.Bind(anyPort(rdmatest.Addr(t)), datagram)
	require.NoError(t, err)
	_, err = bare.Join(ctx, group, cm.FullMember)
	require.NoError(t, err)

	_, unicast := e.Join(ctx, rdmatest.Addr(t), cm.FullMember)
	_, unknown := e.Join(ctx, otherGroup, 9)
	_, routed := b.resolve(t, e.LocalAddr(), datagram).Join(ctx, group, cm.FullMember)
	_, connected := b.Bind(anyPort(rdmatest.Addr(t)), cm.Config{})
	_, wildcard := b.Bind(anyPort(netip.IPv4Unspecified()), datagram)
	for want, err := range map[string]error{
		"not a multicast address": unicast, "membership 9": unknown, "not bound for multicast": routed,
		"Datagram port space": connected, "address of an interface": wildcard, "before Join": bare.Attach(e.qp),
	} {
		require.ErrorIs(t, err, verbs.ErrInvalid, want)
		require.ErrorContains(t, err, want)
	}

	// None of that cost the first membership.
	sender := b.member(t, rdmatest.Addr(t))
	sendTo(t, sender, join(t, sender, group, cm.SendOnly).Destination(), "hello")
	require.NoError(t, e.expect(ctx, "hello"))
}
