package rxe

import (
	"errors"

	"github.com/netverbs/netverbs/internal/abi"
	"github.com/netverbs/netverbs/internal/provider"
	"github.com/netverbs/netverbs/internal/uverbs"
)

// receiver is the receive queue of a queue pair or of an SRQ.
type receiver struct {
	receives ring
	depth    uint32
}

func (q *receiver) PostRecv(ids []uint64, segments []abi.SGE, width int) int {
	ids = ids[:min(len(ids), int(q.depth-min(q.depth, q.receives.queued())))]
	for i, id := range ids {
		q.put(id, segments[i*width:][:width])
	}
	q.receives.publish()
	return len(ids)
}

func (q *receiver) put(id uint64, segments []abi.SGE) {
	var length uint32
	for i := range segments {
		length += segments[i].Length
	}
	wqe, list := slot[abi.RxeRecvWQE](&q.receives)
	*wqe = abi.RxeRecvWQE{WRID: id, DMA: abi.RxeDMAInfo{Length: length, Resid: length, NumSGE: uint32(len(segments))}}
	putSegments(list, segments)
	q.receives.advance()
}

type srq struct {
	receiver
	file    *uverbs.File
	granted uverbs.SRQ
}

func (c *context) CreateSRQ(params uverbs.SRQParams) (provider.SRQ, error) {
	var resp abi.RxeCreateSRQResp
	granted, err := c.file.CreateSRQ(params, uverbs.Private{Out: abi.Bytes(&resp)})
	if err != nil {
		return nil, err
	}
	q := &srq{file: c.file, granted: granted, receiver: receiver{depth: granted.MaxWR}}
	if q.receives, err = mapRing(c.file.Node, resp.Mi); err != nil {
		return nil, errors.Join(err, q.Destroy())
	}
	return q, nil
}

func (q *srq) Granted() uverbs.SRQ { return q.granted }

func (q *srq) SetLimit(limit uint32) error {
	// The driver insists on its argument, which only a resize uses.
	return q.file.SetSRQLimit(q.granted.Handle, limit, uverbs.Private{In: abi.Bytes(new(uint64))})
}

func (q *srq) Destroy() error {
	return errors.Join(q.file.DestroySRQ(q.granted.Handle), q.receives.unmap(q.file.Node))
}
