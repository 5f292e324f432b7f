package abi

// The kernel sends and accepts the values below but leaves them out of its
// uapi headers. They come from include/rdma/ib_verbs.h.

// enum ib_qp_attr_mask
const (
	IB_QP_STATE = 1 << iota
	IB_QP_CUR_STATE
	IB_QP_EN_SQD_ASYNC_NOTIFY
	IB_QP_ACCESS_FLAGS
	IB_QP_PKEY_INDEX
	IB_QP_PORT
	IB_QP_QKEY
	IB_QP_AV
	IB_QP_PATH_MTU
	IB_QP_TIMEOUT
	IB_QP_RETRY_CNT
	IB_QP_RNR_RETRY
	IB_QP_RQ_PSN
	IB_QP_MAX_QP_RD_ATOMIC
	IB_QP_ALT_PATH
	IB_QP_MIN_RNR_TIMER
	IB_QP_SQ_PSN
	IB_QP_MAX_DEST_RD_ATOMIC
	IB_QP_PATH_MIG_STATE
	IB_QP_CAP
	IB_QP_DEST_QPN
)

// enum ib_qp_state
const (
	IB_QPS_RESET = iota
	IB_QPS_INIT
	IB_QPS_RTR
	IB_QPS_RTS
	IB_QPS_SQD
	IB_QPS_SQE
	IB_QPS_ERR
)

// enum ib_send_flags
const (
	IB_SEND_FENCE = 1 << iota
	IB_SEND_SIGNALED
	IB_SEND_SOLICITED
	IB_SEND_INLINE
)

// enum ib_wc_flags
const (
	IB_WC_GRH = 1 << iota
	IB_WC_WITH_IMM
	IB_WC_WITH_INVALIDATE
)

// The receive half of enum ib_wc_opcode.
const (
	IB_WC_RECV               = 128
	IB_WC_RECV_RDMA_WITH_IMM = 129
)

// IB_SRQ_LIMIT is from enum ib_srq_attr_mask.
const IB_SRQ_LIMIT = 2

// IB_MW_TYPE_2 is from enum ib_mw_type.
const IB_MW_TYPE_2 = 2
