// Package pingpong tests verbs, as client and as server, against rdma-core's
// ibv_rc_pingpong, ibv_uc_pingpong and ibv_ud_pingpong.
package pingpong
