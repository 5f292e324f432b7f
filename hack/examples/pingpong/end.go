package main

import (
	"context"
	"encoding/binary"
	"errors"

	"github.com/netverbs/netverbs/cm"
	"github.com/netverbs/netverbs/verbs"
)

// An end is one side's objects on the device.
type end struct {
	id     *cm.ID
	device *verbs.Device
	cq     *verbs.CQ
	qp     *verbs.QP
	inbox  *verbs.MR
}

// newEnd builds a queue pair on the id's device, with a receive posted.
func newEnd(id *cm.ID) (*end, error) {
	device, err := id.Device().Open()
	if err != nil {
		return nil, err
	}
	e := &end{id: id, device: device}
	if err := e.build(); err != nil {
		return nil, errors.Join(err, device.Close())
	}
	return e, nil
}

func (e *end) build() error {
	pd, err := e.device.NewPD()
	if err != nil {
		return err
	}
	if e.inbox, err = pd.Alloc(8, verbs.AccessLocalWrite); err != nil {
		return err
	}
	if e.cq, err = e.device.NewCQ(verbs.CQConfig{}); err != nil {
		return err
	}
	if e.qp, err = pd.NewQP(verbs.QPConfig{SendCQ: e.cq, MaxInline: 8, SignalAll: true}); err != nil {
		return err
	}
	if err := e.id.Attach(e.qp); err != nil {
		return err
	}
	return e.expect()
}

func (e *end) close() {
	_ = e.id.Close()
	_ = e.device.Close() // and so all that was made from it
}

func (e *end) expect() error {
	_, err := e.qp.PostRecv(verbs.RecvRequest{Local: []verbs.Segment{e.inbox.Segment(0, 8)}})
	return err
}

func (e *end) send(counter uint64) error {
	_, err := e.qp.PostSend(verbs.SendRequest{Op: verbs.OpSend, Inline: binary.BigEndian.AppendUint64(nil, counter)})
	return err
}

// receive passes over the completions of sends.
func (e *end) receive(ctx context.Context) (uint64, error) {
	var done [1]verbs.Completion
	for done[0].Op != verbs.OpRecv {
		if _, err := e.cq.Wait(ctx, done[:]); err != nil {
			return 0, err
		}
		if err := done[0].Err(); err != nil {
			return 0, err
		}
	}
	return binary.BigEndian.Uint64(e.inbox.Bytes()), e.expect()
}
