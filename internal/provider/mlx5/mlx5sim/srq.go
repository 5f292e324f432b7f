//go:build linux

package mlx5sim

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/netverbs/netverbs/internal/abi"
)

func (f *file) createSRQ(c *Command) error {
	req := in[abi.Mlx5CreateSRQ](c, driverIn)
	depth, segments := in[uint32](c, abi.UVERBS_ATTR_CREATE_SRQ_MAX_WR), in[uint32](c, abi.UVERBS_ATTR_CREATE_SRQ_MAX_SGE)
	switch {
	case depth >= f.card.config.SRQSlots, segments > maxReceiveSize/unitSize:
		return unix.EINVAL
	case req.Reserved0 != 0, req.Reserved1 != 0, !c.isClearFrom(unsafe.Sizeof(req)):
		return unix.EINVAL
	case in[uint64](c, abi.UVERBS_ATTR_CREATE_SRQ_TYPE) != abi.IB_UVERBS_SRQT_BASIC, req.Flags != 0:
		return unix.EOPNOTSUPP
	}
	slots, stride := roundUp(uint64(depth)+1), max(32, roundUp(uint64(1+segments)*unitSize))
	memory, err := pin(req.BufAddr, slots*stride, blockSize, req.DbAddr)
	if err != nil {
		return err
	}
	memory.Record = memory.Record[:4] // an SRQ uses only the first word
	r := &receiveRing{slots: uint32(slots), stride: uint32(stride), shared: true}
	r.owner = f.add(&object{
		kind: abi.UVERBS_OBJECT_SRQ, Queue: memory, state: r, tag: in[uint64](c, abi.UVERBS_ATTR_CREATE_SRQ_USER_HANDLE),
		parents: []*object{c.Attr(abi.UVERBS_ATTR_CREATE_SRQ_PD_HANDLE).object},
	})
	c.Attr(abi.UVERBS_ATTR_CREATE_SRQ_HANDLE).Data = uint64(r.owner.Handle)
	out(c, abi.UVERBS_ATTR_CREATE_SRQ_RESP_MAX_WR, r.slots-1)
	out(c, abi.UVERBS_ATTR_CREATE_SRQ_RESP_MAX_SGE, segments)
	out(c, driverOut, abi.Mlx5CreateSRQResp{Srqn: r.owner.Number})
	return nil
}

func (f *file) modifySRQ(_ *Command, req *abi.ModifySRQ, _ *struct{}) error {
	o, err := f.find(abi.UVERBS_OBJECT_SRQ, uint64(req.SRQHandle))
	if err != nil {
		return err
	}
	r := o.state.(*receiveRing)
	if req.AttrMask != abi.IB_SRQ_LIMIT || req.SRQLimit >= r.slots {
		return unix.EINVAL
	}
	r.limit = req.SRQLimit
	return nil
}

func (f *file) querySRQ(_ *Command, req *abi.QuerySRQ, resp *abi.QuerySRQResp) error {
	o, err := f.find(abi.UVERBS_OBJECT_SRQ, uint64(req.SRQHandle))
	if err != nil {
		return err
	}
	r := o.state.(*receiveRing)
	*resp = abi.QuerySRQResp{MaxWR: r.slots - 1, MaxSGE: r.stride/unitSize - 1, SRQLimit: r.limit}
	return nil
}
