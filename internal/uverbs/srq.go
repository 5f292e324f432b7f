package uverbs

import "github.com/netverbs/netverbs/internal/abi"

// SRQParams describes a shared receive queue.
type SRQParams struct {
	PD            Handle
	MaxWR, MaxSGE uint32
	UserHandle    uint64 // comes back in events
}

// SRQ is a shared receive queue as the kernel made it.
type SRQ struct {
	Handle        Handle
	MaxWR, MaxSGE uint32
}

// CreateSRQ makes a shared receive queue.
func (f *File) CreateSRQ(params SRQParams, p Private) (srq SRQ, err error) {
	srq.Handle, err = f.Command(abi.UVERBS_OBJECT_SRQ, abi.UVERBS_METHOD_SRQ_CREATE).
		Object(abi.UVERBS_ATTR_CREATE_SRQ_PD_HANDLE, params.PD).
		Uint64(abi.UVERBS_ATTR_CREATE_SRQ_TYPE, abi.IB_UVERBS_SRQT_BASIC).
		Uint64(abi.UVERBS_ATTR_CREATE_SRQ_USER_HANDLE, params.UserHandle).
		Uint32(abi.UVERBS_ATTR_CREATE_SRQ_MAX_WR, params.MaxWR).
		Uint32(abi.UVERBS_ATTR_CREATE_SRQ_MAX_SGE, params.MaxSGE).
		Uint32(abi.UVERBS_ATTR_CREATE_SRQ_LIMIT, 0).
		Out(abi.UVERBS_ATTR_CREATE_SRQ_RESP_MAX_WR, abi.Bytes(&srq.MaxWR)).
		Out(abi.UVERBS_ATTR_CREATE_SRQ_RESP_MAX_SGE, abi.Bytes(&srq.MaxSGE)).
		private(p).Create(abi.UVERBS_ATTR_CREATE_SRQ_HANDLE)
	return srq, err
}

// SetSRQLimit asks for one event when fewer than limit receives are left.
func (f *File) SetSRQLimit(srq Handle, limit uint32, p Private) error {
	req := abi.ModifySRQ{SRQHandle: uint32(srq), AttrMask: abi.IB_SRQ_LIMIT, SRQLimit: limit}
	return f.legacy(abi.IB_USER_VERBS_CMD_MODIFY_SRQ, abi.Bytes(&req), nil).private(p).Run()
}

// QuerySRQ returns a shared receive queue's sizes and limit.
func (f *File) QuerySRQ(srq Handle) (resp abi.QuerySRQResp, err error) {
	req := abi.QuerySRQ{SRQHandle: uint32(srq)}
	err = f.legacy(abi.IB_USER_VERBS_CMD_QUERY_SRQ, abi.Bytes(&req), abi.Bytes(&resp)).Run()
	return resp, err
}

// DestroySRQ frees a shared receive queue.
func (f *File) DestroySRQ(srq Handle) error {
	return f.Command(abi.UVERBS_OBJECT_SRQ, abi.UVERBS_METHOD_SRQ_DESTROY).
		Object(abi.UVERBS_ATTR_DESTROY_SRQ_HANDLE, srq).
		Out(abi.UVERBS_ATTR_DESTROY_SRQ_RESP, abi.Bytes(&abi.DestroySRQResp{})).Run()
}
