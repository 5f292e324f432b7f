//go:build linux

package verbs_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netverbs/netverbs/internal/rdmatest"
	"github.com/netverbs/netverbs/verbs"
)

func TestQueuePairsShareReceives(t *testing.T) {
	b := newBed(t)
	srq, cq := must(b.pd.NewSRQ(verbs.SRQConfig{Depth: 4, Segments: 2})), b.newCQ(verbs.CQConfig{})
	var senders, receivers [3]*end
	for i := range senders {
		senders[i], receivers[i] = b.connect(b.newEnd(verbs.QPConfig{}), b.newEnd(verbs.QPConfig{SendCQ: cq, SRQ: srq}))
	}
	mr := receivers[0].mr
	for id := range uint64(30) {
		must(srq.PostRecv(verbs.RecvRequest{ID: id, Local: []verbs.Segment{mr.Segment(0, 10), mr.Segment(10, 90)}}))
		x, y := senders[id%3], receivers[id%3]
		copy(x.memory, rdmatest.Payload(id).Bytes(100))
		x.do(verbs.SendRequest{Local: x.at(0, 100)})
		assert.Equal(t, verbs.Completion{ID: id, Op: verbs.OpRecv, Length: 100, QP: y.Number()}, withoutSender(y.received()))
		require.NoError(t, rdmatest.Payload(id).Check(mr.Bytes()[:100], 0))
	}
	requireInvalid(t, second(receivers[0].PostRecv(verbs.RecvRequest{})), "from an SRQ")

	depth := srq.Config().Depth
	require.GreaterOrEqual(t, depth, 4)
	n, err := srq.PostRecv(make([]verbs.RecvRequest, depth+1)...)
	assert.Equal(t, depth, n)
	require.ErrorIs(t, err, verbs.ErrQueueFull)

	assert.Empty(t, receivers[0].drain(), "the shared receives are for the others")
	senders[1].do(verbs.SendRequest{})
	receivers[1].received()
}

func TestSRQLimitRaisesOneEvent(t *testing.T) {
	b := newBed(t)
	srq := must(b.pd.NewSRQ(verbs.SRQConfig{}))
	x, _ := b.connect(b.newEnd(verbs.QPConfig{}), b.newEnd(verbs.QPConfig{SRQ: srq}))
	must(srq.PostRecv(make([]verbs.RecvRequest, 5)...))
	require.NoError(t, srq.SetLimit(4))

	x.do(verbs.SendRequest{})
	assert.Equal(t, 4, must(srq.Limit()))
	x.do(verbs.SendRequest{})
	assert.Equal(t, verbs.Event{Type: verbs.EventSRQLimit, SRQ: srq}, b.event(verbs.EventSRQLimit))
	assert.Zero(t, must(srq.Limit()))

	x.do(verbs.SendRequest{})
	require.Error(t, second(b.device.NextEvent(b.briefly())))
}
