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

var datagram = cm.Config{PortSpace: cm.Datagram}

func sendTo(t *testing.T, from *end, to cm.Destination, text string) {
	t.Helper()
	ah, err := from.qp.PD().NewAH(to.Path)
	require.NoError(t, err)
	require.NoError(t, from.run(patient(t), verbs.SendRequest{To: verbs.Destination{AH: ah, QP: to.QP, QKey: to.QKey}}, text))
}

func TestDatagramLookup(t *testing.T) {
	b := newBed(t)
	l := b.listen(t, netip.AddrPort{}, datagram)
	request := rdmatest.Payload(1).Bytes(cm.MaxDatagramConnectData)
	reply := rdmatest.Payload(2).Bytes(cm.MaxDatagramReplyData)
	var server *end // its queue pair answers every request
	for _, addr := range []netip.Addr{rdmatest.Addr(t), rdmatest.Addr6(t)} {
		config := cm.Config{PortSpace: cm.Datagram, TrafficClass: 0x20}
		client := b.end(t, b.resolve(t, netip.AddrPortFrom(addr, l.Addr().Port()), config), verbs.UD)
		_, err := client.Destination()
		require.ErrorIs(t, err, verbs.ErrInvalid)
		require.ErrorContains(t, client.Connect(patient(t), cm.Params{PrivateData: append(request, 0)}), "holds 180")
		dialled := startConnect(t, client.ID, cm.Params{PrivateData: request})

		id := b.next(t, l)
		assert.Equal(t, request, id.Peer().PrivateData)
		assert.Equal(t, client.LocalAddr(), id.RemoteAddr())
		if server == nil {
			server = b.end(t, id, verbs.UD)
		} else {
			require.NoError(t, id.Attach(server.qp))
		}
		require.ErrorContains(t, id.Accept(patient(t), cm.Params{PrivateData: append(reply, 0)}), "holds 136")
		require.NoError(t, id.Accept(patient(t), cm.Params{PrivateData: reply}))
		require.NoError(t, <-dialled)
		assert.Equal(t, reply, client.Peer().PrivateData)

		to, err := client.Destination()
		require.NoError(t, err)
		assert.Equal(t, server.qp.Number(), to.QP)
		assert.Equal(t, addr, to.Path.DestGID.Addr())
		assert.Equal(t, config.TrafficClass, to.Path.TrafficClass)
		require.NoError(t, id.Close())
		require.NoError(t, client.Close())
		sendTo(t, client, to, "hello")
		require.NoError(t, server.expect(patient(t), "hello"))
	}
}

func TestDatagramRefusals(t *testing.T) {
	b := newBed(t)
	l := b.listenHere(t, datagram)
	dialled := startConnect(t, b.resolve(t, l.Addr(), datagram), cm.Params{}) // needs no queue pair
	request := b.next(t, l)

	q, err := b.newQueues(request.Device(), verbs.UD)
	require.NoError(t, err)
	for _, transition := range []verbs.Transition{verbs.ToInit{QKey: 0x11}, verbs.ToRTR{}, verbs.ToRTS{}} {
		require.NoError(t, q.qp.Modify(transition))
	}
	require.ErrorContains(t, request.Attach(q.qp), "Q_Key 0x11")

	require.NoError(t, request.Reject([]byte("busy")))
	want := &cm.RejectError{Reason: cm.ReasonRefused, PrivateData: padded([]byte("busy"), cm.MaxDatagramReplyData)}
	assert.Equal(t, want, rejection(t, <-dialled))

	require.NoError(t, l.Close())
	err = b.resolve(t, l.Addr(), datagram).Connect(patient(t), cm.Params{})
	assert.Equal(t, cm.ReasonNoListener, rejection(t, err).Reason)
}
