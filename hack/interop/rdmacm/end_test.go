package rdmacm

import (
	"bytes"
	"context"

	"github.com/stretchr/testify/require"

	"github.com/netverbs/netverbs/cm"
	"github.com/netverbs/netverbs/verbs"
)

// An end keeps a receive posted in each of its slots.
const (
	slots    = 16
	slotSize = 256
)

// An end is an id and its queue pair.
type end struct {
	*side
	id    *cm.ID
	qp    *verbs.QP
	inbox *verbs.MR
}

func (s *side) newEnd(id *cm.ID, config cm.Config) *end {
	s.t.Helper()
	shape := verbs.QPConfig{SendCQ: s.newCQ(), RecvCQ: s.newCQ(), MaxInline: 128}
	if config.PortSpace == cm.Datagram {
		shape.Type = verbs.UD
	}
	qp, err := s.pd.NewQP(shape)
	require.NoError(s.t, err)
	require.NoError(s.t, id.Attach(qp))
	e := &end{side: s, id: id, qp: qp, inbox: s.alloc(slots * slotSize)}
	for slot := range slots {
		e.postReceive(slot)
	}
	return e
}

func (s *side) newCQ() *verbs.CQ {
	cq, err := s.pd.Device().NewCQ(verbs.CQConfig{})
	require.NoError(s.t, err)
	return cq
}

func (s *side) alloc(size int) *verbs.MR {
	mr, err := s.pd.Alloc(size, verbs.AccessRemoteRead|verbs.AccessRemoteWrite)
	require.NoError(s.t, err)
	return mr
}

func (e *end) postReceive(slot int) {
	_, err := e.qp.PostRecv(verbs.RecvRequest{ID: uint64(slot), Local: []verbs.Segment{e.inbox.Segment(slot*slotSize, slotSize)}})
	require.NoError(e.t, err)
}

func (e *end) complete(cq *verbs.CQ) verbs.Completion {
	e.t.Helper()
	var out [1]verbs.Completion
	_, err := cq.Wait(e.ctx, out[:])
	require.NoError(e.t, err)
	require.NoError(e.t, out[0].Err())
	return out[0]
}

// send asks for no completion, since a peer may leave before it acknowledges its
// last message. Each test has the peer show that it got them.
func (e *end) send(request verbs.SendRequest) {
	e.t.Helper()
	_, err := e.qp.PostSend(request)
	require.NoError(e.t, err)
}

// run posts a request and waits for its success.
func (e *end) run(request verbs.SendRequest) {
	e.t.Helper()
	request.Flags = verbs.Signaled
	e.send(request)
	e.complete(e.qp.Config().SendCQ)
}

func (e *end) receive() ([]byte, verbs.Completion) {
	e.t.Helper()
	c := e.complete(e.qp.Config().RecvCQ)
	message := bytes.Clone(e.inbox.Bytes()[c.ID*slotSize:][:c.Length])
	e.postReceive(int(c.ID))
	return message, c
}

func (e *end) awaitDisconnect() {
	e.t.Helper()
	select {
	case <-e.id.Context().Done():
	case <-e.ctx.Done():
	}
	require.ErrorIs(e.t, context.Cause(e.id.Context()), cm.ErrDisconnected)
}

func (e *end) destination(to cm.Destination) verbs.Destination {
	e.t.Helper()
	ah, err := e.pd.NewAH(to.Path)
	require.NoError(e.t, err)
	return verbs.Destination{AH: ah, QP: to.QP, QKey: to.QKey}
}
