package uverbs

import "github.com/netverbs/netverbs/internal/abi"

// CreateCompChannel returns the descriptor of a new completion channel.
func (f *File) CreateCompChannel() (int, error) {
	var resp abi.CreateCompChannelResp
	err := f.legacy(abi.IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL, abi.Bytes(&abi.CreateCompChannel{}), abi.Bytes(&resp)).Run()
	return int(resp.FD), err
}

// NoChannel is the Channel of a completion queue that raises no events.
const NoChannel = -1

// CQParams describes a completion queue.
type CQParams struct {
	Depth      uint32
	Vector     uint32
	Channel    int
	UserHandle uint64 // comes back in events
}

// CreateCQ makes a completion queue.
func (f *File) CreateCQ(params CQParams, p Private) (Handle, error) {
	var depth uint32 // the kernel insists on reporting it, and each provider knows better
	c := f.Command(abi.UVERBS_OBJECT_CQ, abi.UVERBS_METHOD_CQ_CREATE).
		Uint32(abi.UVERBS_ATTR_CREATE_CQ_CQE, params.Depth).
		Uint64(abi.UVERBS_ATTR_CREATE_CQ_USER_HANDLE, params.UserHandle).
		Uint32(abi.UVERBS_ATTR_CREATE_CQ_COMP_VECTOR, params.Vector).
		Out(abi.UVERBS_ATTR_CREATE_CQ_RESP_CQE, abi.Bytes(&depth))
	if params.Channel != NoChannel {
		c.Object(abi.UVERBS_ATTR_CREATE_CQ_COMP_CHANNEL, Handle(params.Channel))
	}
	return c.private(p).Create(abi.UVERBS_ATTR_CREATE_CQ_HANDLE)
}

// ResizeCQ changes a completion queue's depth.
func (f *File) ResizeCQ(cq Handle, depth uint32, p Private) error {
	req := abi.ResizeCQ{CQHandle: uint32(cq), CQE: depth}
	return f.legacy(abi.IB_USER_VERBS_CMD_RESIZE_CQ, abi.Bytes(&req), abi.Bytes(&abi.ResizeCQResp{})).private(p).Run()
}

// DestroyCQ frees a completion queue. The kernel drops its unread events.
func (f *File) DestroyCQ(cq Handle) error {
	return f.Command(abi.UVERBS_OBJECT_CQ, abi.UVERBS_METHOD_CQ_DESTROY).
		Object(abi.UVERBS_ATTR_DESTROY_CQ_HANDLE, cq).
		Out(abi.UVERBS_ATTR_DESTROY_CQ_RESP, abi.Bytes(&abi.DestroyCQResp{})).Run()
}

// ArmCommand prepares REQ_NOTIFY_CQ, for drivers that arm in the kernel.
func (f *File) ArmCommand(cq Handle, solicitedOnly bool) *Command {
	req := abi.ReqNotifyCQ{CQHandle: uint32(cq)}
	if solicitedOnly {
		req.SolicitedOnly = 1
	}
	return f.legacy(abi.IB_USER_VERBS_CMD_REQ_NOTIFY_CQ, abi.Bytes(&req), nil)
}
