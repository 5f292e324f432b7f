package cm_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"

	"github.com/netverbs/netverbs/cm"
	"github.com/netverbs/netverbs/verbs"
)

// A host is a program's channel and device. It needs no test, so roles use it too.
type host struct {
	*cm.Channel

	mu sync.Mutex
	pd *verbs.PD // on the first device that an id names
}

func openHost() (*host, error) {
	channel, err := cm.NewChannel()
	return &host{Channel: channel}, err
}

func (h *host) close() error { return errors.Join(h.Close(), h.closeDevice()) }

func (h *host) closeDevice() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	pd := h.pd
	if h.pd = nil; pd == nil {
		return nil
	}
	return pd.Device().Close()
}

func (h *host) domain(info verbs.DeviceInfo) (*verbs.PD, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.pd != nil {
		return h.pd, nil
	}
	device, err := info.Open()
	if err == nil {
		h.pd, err = device.NewPD()
	}
	return h.pd, err
}

// The memory of queues: a receive, a send, and a part for the peer.
const (
	partSize   = 256
	sendPart   = partSize
	sharedPart = 2 * partSize
)

// queues is a queue pair that has one send and one receive at a time.
type queues struct {
	qp *verbs.QP
	mr *verbs.MR
}

func (h *host) newQueues(info verbs.DeviceInfo, kind verbs.QPType) (q queues, err error) {
	pd, err := h.domain(info)
	if err != nil {
		return q, err
	}
	config := verbs.QPConfig{Type: kind, SendDepth: 1, RecvDepth: 1, SignalAll: true}
	if config.SendCQ, err = pd.Device().NewCQ(verbs.CQConfig{Depth: 3}); err != nil {
		return q, err
	}
	if config.RecvCQ, err = pd.Device().NewCQ(verbs.CQConfig{Depth: 3}); err != nil {
		return q, err
	}
	if q.mr, err = pd.Alloc(3*partSize, verbs.AccessRemoteRead|verbs.AccessRemoteWrite|verbs.AccessRemoteAtomic); err != nil {
		return q, err
	}
	q.qp, err = pd.NewQP(config)
	return q, err
}

func complete(ctx context.Context, cq *verbs.CQ) (verbs.Completion, error) {
	var out [1]verbs.Completion
	if _, err := cq.Wait(ctx, out[:]); err != nil {
		return out[0], err
	}
	return out[0], out[0].Err()
}

func (q queues) postReceive() error {
	_, err := q.qp.PostRecv(verbs.RecvRequest{Local: []verbs.Segment{q.mr.Segment(0, partSize)}})
	return err
}

// run performs a request whose local memory starts as text.
func (q queues) run(ctx context.Context, request verbs.SendRequest, text string) error {
	request.Local = []verbs.Segment{q.mr.Segment(sendPart, copy(q.mr.Bytes()[sendPart:], text))}
	if _, err := q.qp.PostSend(request); err != nil {
		return err
	}
	_, err := complete(ctx, q.qp.Config().SendCQ)
	return err
}

func (q queues) send(ctx context.Context, text string) error {
	return q.run(ctx, verbs.SendRequest{}, text)
}

// expect receives a message, and posts the receive again.
func (q queues) expect(ctx context.Context, want string) error {
	c, err := complete(ctx, q.qp.Config().RecvCQ)
	if err != nil {
		return err
	}
	got := q.mr.Bytes()[:c.Length]
	if q.qp.Config().Type == verbs.UD {
		got = got[verbs.DatagramHeaderSize:]
	}
	if string(got) != want {
		return fmt.Errorf("received %q, want %q", got, want)
	}
	return q.postReceive()
}

// An end is an id with its queue pair attached and a receive posted.
type end struct {
	*cm.ID
	queues
}

func (h *host) equip(id *cm.ID, kind verbs.QPType) (*end, error) {
	q, err := h.newQueues(id.Device(), kind)
	if err != nil {
		return nil, err
	}
	if err := id.Attach(q.qp); err != nil {
		return nil, err
	}
	return &end{id, q}, q.postReceive()
}

func (h *host) dial(ctx context.Context, remote netip.AddrPort) (*end, error) {
	id, err := h.Resolve(ctx, remote, cm.Config{})
	if err != nil {
		return nil, err
	}
	e, err := h.equip(id, verbs.RC)
	if err != nil {
		return nil, err
	}
	return e, e.Connect(ctx, cm.Params{})
}

func (h *host) accept(ctx context.Context, l *cm.Listener) (*end, error) {
	id, err := l.Next(ctx)
	if err != nil {
		return nil, err
	}
	return h.acceptRequest(ctx, id)
}

func (h *host) acceptRequest(ctx context.Context, id *cm.ID) (*end, error) {
	e, err := h.equip(id, verbs.RC)
	if err != nil {
		return nil, errors.Join(err, id.Close())
	}
	return e, e.Accept(ctx, cm.Params{})
}
