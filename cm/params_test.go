package cm_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netverbs/netverbs/cm"
	"github.com/netverbs/netverbs/internal/rdmatest"
	"github.com/netverbs/netverbs/verbs"
)

// counts returns the settings in force, in the terms of Params.
func counts(t *testing.T, e *end) cm.Params {
	t.Helper()
	a := attributes(t, e)
	return cm.Params{
		ReadDepth: a.RTS.ReadDepth, ResponderDepth: a.RTR.ResponderDepth,
		Retries: a.RTS.Retries, RNRRetries: a.RTS.RNRRetries,
	}
}

func TestDefaults(t *testing.T) {
	b := newBed(t)
	dialler, acceptor := b.pair(t, cm.Config{}, cm.Params{}, cm.Params{})
	ctx := patient(t)
	for e, peer := range map[*end]*end{dialler: acceptor, acceptor: dialler} {
		assert.Equal(t, cm.Params{ReadDepth: 16, ResponderDepth: 16, Retries: 6, RNRRetries: verbs.RetryForever}, counts(t, e))
		a := attributes(t, e)
		assert.Equal(t, 640*time.Microsecond, a.RTR.RNRDelay)
		assert.Equal(t, peer.qp.Number(), a.RTR.RemoteQP)
		port, err := e.qp.PD().Device().Port(e.Port())
		require.NoError(t, err)
		assert.Equal(t, port.MTU, e.PathMTU())
		assert.Equal(t, port.MTU, a.RTR.MTU)

		remote := peer.mr.Remote().From(sharedPart)
		require.NoError(t, e.run(ctx, verbs.SendRequest{Op: verbs.OpWrite, Remote: remote}, "11111111"))
		require.NoError(t, e.run(ctx, verbs.SendRequest{Op: verbs.OpFetchAdd, Remote: remote, Add: 0x0101010101010101}, "........"))
		require.NoError(t, e.run(ctx, verbs.SendRequest{Op: verbs.OpRead, Remote: remote}, "........"))
		assert.Equal(t, "22222222", string(e.mr.Bytes()[sendPart:][:8]))
	}
}

func TestCounts(t *testing.T) {
	b := newBed(t)
	// Soft-RoCE rounds depths up to a power of two.
	dialler, acceptor := b.pair(t, cm.Config{},
		cm.Params{ReadDepth: 32, ResponderDepth: 2, Retries: 3, RNRRetries: 4},
		cm.Params{ReadDepth: 4, ResponderDepth: 8, Retries: 1, RNRRetries: verbs.None})

	assert.Equal(t, cm.Params{ReadDepth: 8, ResponderDepth: 2, Retries: 3, RNRRetries: verbs.None}, counts(t, dialler))
	assert.Equal(t, cm.Params{ReadDepth: 2, ResponderDepth: 8, Retries: 3, RNRRetries: 4}, counts(t, acceptor))
	request, reply := acceptor.Peer(), dialler.Peer()
	request.PrivateData, reply.PrivateData = nil, nil
	assert.Equal(t, cm.Params{ReadDepth: 32, ResponderDepth: 2, Retries: 3, RNRRetries: 4}, request)
	assert.Equal(t, cm.Params{ReadDepth: 2, ResponderDepth: 8, RNRRetries: verbs.None}, reply)

	require.NoError(t, dialler.send(patient(t), "takes the one receive"))
	require.ErrorIs(t, dialler.send(patient(t), "finds none"), verbs.StatusRNRRetriesExceeded)
}

func TestNoResponderDepthRefusesReads(t *testing.T) {
	b := newBed(t)
	dialler, acceptor := b.pair(t, cm.Config{}, cm.Params{ResponderDepth: verbs.None},
		cm.Params{Tune: func(_ cm.Params, _ *verbs.ToRTR, rts *verbs.ToRTS) error {
			assert.Equal(t, verbs.None, rts.ReadDepth)
			rts.ReadDepth = 1 // more than was agreed
			return nil
		}})
	var status verbs.Status
	require.ErrorAs(t, acceptor.run(patient(t), verbs.SendRequest{Op: verbs.OpRead, Remote: dialler.mr.Remote()}, "...."), &status)
}

func TestAckTimeout(t *testing.T) {
	b := newBed(t)
	const unit = 4096 * time.Nanosecond
	l := b.listenHere(t, cm.Config{AckTimeout: time.Second})
	dialler := b.dialler(t, l.Addr(), cm.Config{AckTimeout: 100 * time.Millisecond})
	acceptor := b.connect(t, dialler, l, cm.Params{}, cm.Params{})
	assert.Equal(t, unit<<15, attributes(t, dialler).RTS.AckTimeout)
	assert.Equal(t, unit<<18, attributes(t, acceptor).RTS.AckTimeout)

	// An acceptor with none of its own follows the dialler, plus its device's delay.
	_, acceptor = b.pair(t, cm.Config{AckTimeout: unit << 22}, cm.Params{}, cm.Params{})
	assert.Contains(t, []time.Duration{unit << 22, unit << 23}, attributes(t, acceptor).RTS.AckTimeout)
}

func TestTrafficClass(t *testing.T) {
	b := newBed(t)
	dialler, acceptor := b.pair(t, cm.Config{TrafficClass: 0x68}, cm.Params{}, cm.Params{})
	for _, e := range []*end{dialler, acceptor} {
		path := attributes(t, e).RTR.Path
		assert.Equal(t, uint8(0x68), path.TrafficClass)
		assert.Equal(t, rdmatest.Addr(t), path.DestGID.Addr())
	}
	exchange(t, dialler, acceptor)
}

func TestTune(t *testing.T) {
	b := newBed(t)
	tuned := func(own, peers byte) cm.Params {
		return cm.Params{PrivateData: []byte{own}, Tune: func(peer cm.Params, rtr *verbs.ToRTR, rts *verbs.ToRTS) error {
			assert.Equal(t, peers, peer.PrivateData[0])
			rtr.MTU, rts.Retries = 512, int(own)
			return nil
		}}
	}
	dialler, acceptor := b.pair(t, cm.Config{}, tuned(1, 2), tuned(2, 1))
	for e, retries := range map[*end]int{dialler: 1, acceptor: 2} {
		assert.Equal(t, verbs.MTU(512), attributes(t, e).RTR.MTU)
		assert.Equal(t, retries, attributes(t, e).RTS.Retries)
	}
	exchange(t, dialler, acceptor)
}
