//go:build linux

package verbs_test

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netverbs/netverbs/internal/rdmatest"
	"github.com/netverbs/netverbs/verbs"
)

const header = verbs.DatagramHeaderSize

func TestDatagramAndReply(t *testing.T) {
	for name, addr := range map[string]func(testing.TB) netip.Addr{"IPv4": rdmatest.Addr, "IPv6": rdmatest.Addr6} {
		t.Run(name, func(t *testing.T) {
			b := newBed(t)
			var err error
			_, b.gid, err = verbs.FindByAddr(addr(t))
			require.NoError(t, err)
			x, y := b.newPair(verbs.QPConfig{Type: verbs.UD, MaxInline: 8})
			mtu := int(must(b.device.Port(b.gid.Port)).MTU)

			for _, size := range []int{0, 1, mtu} {
				copy(x.memory, rdmatest.Payload(size).Bytes(size))
				y.recv(1, y.at(0, header+size)...)
				x.do(verbs.SendRequest{Op: verbs.OpSendImm, Local: x.at(0, size), Immediate: immediate, To: x.to(y)})
				c := y.received()
				assert.Equal(t, verbs.Completion{
					ID: 1, Op: verbs.OpRecv, Length: header + size, QP: y.Number(), HasHeader: true, HasImmediate: true, Immediate: immediate,
				}, withoutSender(c))
				require.NoError(t, rdmatest.Payload(size).Check(y.memory[header:c.Length], 0))

				back := must(b.device.ReplyPath(b.gid.Port, c, y.memory))
				assert.Equal(t, b.gid.GID, back.DestGID)
				assert.Equal(t, b.gid.Index, back.SourceGIDIndex)
				x.recv(2, x.at(0, 100)...)
				y.do(verbs.SendRequest{Inline: []byte("reply"), To: verbs.Destination{AH: must(b.pd.NewAH(back)), QP: c.SourceQP, QKey: qkey}})
				assert.Equal(t, "reply", string(x.memory[header:x.received().Length]))
			}
		})
	}
}

func TestDatagramWithTheWrongQKeyIsDropped(t *testing.T) {
	x, y := newBed(t).newPair(verbs.QPConfig{Type: verbs.UD})
	assert.EqualValues(t, qkey, must(y.Query()).Init.QKey)
	right := x.to(y)
	wrong := right
	wrong.QKey++
	y.recv(1, y.at(0, 100)...)
	x.do(verbs.SendRequest{Local: x.at(0, 1), To: wrong})
	x.do(verbs.SendRequest{Local: x.at(0, 2), To: right})
	assert.Equal(t, header+2, y.received().Length)
}

func TestBadDatagramsAreRefused(t *testing.T) {
	b := newBed(t)
	x, y := b.newPair(verbs.QPConfig{Type: verbs.UD})
	to := x.to(y)
	for cause, request := range map[string]verbs.SendRequest{
		"To.AH is missing": {},
		"another PD":       {To: verbs.Destination{AH: must(must(b.device.NewPD()).NewAH(b.path()))}},
		"over 24 bits":     {To: verbs.Destination{AH: to.AH, QP: 1 << 24}},
		"the port's MTU":   {To: to, Local: x.at(0, 4097)},
	} {
		requireInvalid(t, second(x.PostSend(request)), cause)
	}
	requireInvalid(t, second(b.device.ReplyPath(1, verbs.Completion{HasHeader: true}, nil)), "no header")
	requireInvalid(t, second(b.device.ReplyPath(1, verbs.Completion{HasHeader: true}, make([]byte, header))), "no GID")
	requireInvalid(t, second(b.pd.NewAH(verbs.Path{Port: 99})), "Path.Port is 99")

	require.NoError(t, to.AH.Close())
	require.ErrorIs(t, second(x.PostSend(verbs.SendRequest{To: to})), verbs.ErrClosed)
}

// The cm package's tests send to a group; that takes a join.
func TestMulticastMembership(t *testing.T) {
	rdmatest.RequireGuest(t)
	b := newBed(t)
	x, _ := b.newPair(verbs.QPConfig{Type: verbs.UD})
	group := verbs.GIDOf(netip.MustParseAddr("239.1.2.3"))
	requireInvalid(t, x.AttachMulticast(b.gid.GID, 0), "not a multicast GID")
	requireInvalid(t, b.newEnd(verbs.QPConfig{}).AttachMulticast(group, 0), "RC queue pair")

	require.NoError(t, x.AttachMulticast(group, 0))
	require.NoError(t, x.AttachMulticast(group, 0))
	require.NoError(t, x.DetachMulticast(group, 0))
	requireInvalid(t, x.DetachMulticast(group, 0), "not attached")

	require.NoError(t, x.AttachMulticast(group, 0))
	require.NoError(t, x.Close(), "the kernel refuses to destroy a member")
}
