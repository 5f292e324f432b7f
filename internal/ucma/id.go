package ucma

import (
	"errors"
	"sync"
	"syscall"
	"time"

	"github.com/netverbs/netverbs/internal/abi"
	"github.com/netverbs/netverbs/netpoll"
)

// An ID is the kernel's rdma_cm_id. Its commands return a bare errno, which is
// ENXIO once its device is removed, or netpoll.ErrClosed after Destroy.
type ID struct {
	UID uint64 // names the id in its events

	file     *File
	number   uint32
	stranded bool // died with a retired descriptor; guarded by file.mu

	// mu is held across each command. The kernel reuses numbers, so one that
	// came after Destroy could reach another id.
	mu        sync.Mutex
	destroyed bool
}

func (id *ID) send(command uint32, in []byte, address *uint64, extra []byte) error {
	id.mu.Lock()
	defer id.mu.Unlock()
	if id.destroyed {
		return netpoll.ErrClosed
	}
	return id.file.use(func(d *descriptor) error {
		if id.stranded {
			return syscall.ENXIO
		}
		return d.send(command, in, address, extra)
	})
}

// Destroy frees the id, its memberships and its unread events, and rejects or
// disconnects its peer. Further calls do nothing.
func (id *ID) Destroy() error {
	id.mu.Lock()
	defer id.mu.Unlock()
	if id.destroyed {
		return nil
	}
	id.destroyed = true
	err := id.file.use(func(d *descriptor) error {
		if id.stranded {
			return nil
		}
		in := abi.UcmDestroyID{ID: id.number}
		var out abi.UcmDestroyIDResp
		err := d.send(abi.RDMA_USER_CM_CMD_DESTROY_ID, abi.Bytes(&in), &in.Response, abi.Bytes(&out))
		if err == nil {
			id.file.forget(id)
		}
		return err
	})
	if errors.Is(err, netpoll.ErrClosed) {
		return nil // it went with the file
	}
	return err
}

// SetByte sets RDMA_OPTION_ID_TOS or RDMA_OPTION_ID_ACK_TIMEOUT.
func (id *ID) SetByte(option uint32, value uint8) error {
	return id.setOption(option, abi.Bytes(&value))
}

// SetFlag sets RDMA_OPTION_ID_REUSEADDR or RDMA_OPTION_ID_AFONLY.
func (id *ID) SetFlag(option uint32, on bool) error {
	var value int32
	if on {
		value = 1
	}
	return id.setOption(option, abi.Bytes(&value))
}

func (id *ID) setOption(option uint32, value []byte) error {
	in := abi.UcmSetOption{ID: id.number, Level: abi.RDMA_OPTION_ID, Optname: option, Optlen: uint32(len(value))}
	return id.send(abi.RDMA_USER_CM_CMD_SET_OPTION, abi.Bytes(&in), &in.Optval, value)
}

// Bind takes a local address, and its device unless it is a wildcard.
func (id *ID) Bind(local Address) error {
	in := abi.UcmBind{ID: id.number}
	in.AddrSize = local.encode(&in.Addr)
	return id.send(abi.RDMA_USER_CM_CMD_BIND, abi.Bytes(&in), nil, nil)
}

// Listen starts ConnectRequest events. The backlog is the system's largest,
// because it counts only the unread ones.
func (id *ID) Listen() error {
	in := abi.UcmListen{ID: id.number}
	return id.send(abi.RDMA_USER_CM_CMD_LISTEN, abi.Bytes(&in), nil, nil)
}

// ResolveAddr leads to AddrResolved or AddrError.
func (id *ID) ResolveAddr(destination Address, timeout time.Duration) error {
	in := abi.UcmResolveAddr{ID: id.number, TimeoutMs: uint32(timeout.Milliseconds())}
	in.DstSize = destination.encode(&in.DstAddr)
	return id.send(abi.RDMA_USER_CM_CMD_RESOLVE_ADDR, abi.Bytes(&in), nil, nil)
}

// ResolveRoute leads to RouteResolved or RouteError.
func (id *ID) ResolveRoute(timeout time.Duration) error {
	in := abi.UcmResolveRoute{ID: id.number, TimeoutMs: uint32(timeout.Milliseconds())}
	return id.send(abi.RDMA_USER_CM_CMD_RESOLVE_ROUTE, abi.Bytes(&in), nil, nil)
}

// A Binding is where an id is.
type Binding struct {
	Local, Remote Address
	DeviceIndex   uint32
	Port          uint8  // zero if the id has no device
	PathMTU       uint32 // enum ib_mtu; zero if the id has no route
}

// Query returns the id's addresses, device and route.
func (id *ID) Query() (Binding, error) {
	in := abi.UcmQuery{ID: id.number}
	var out abi.UcmQueryRouteResp
	err := id.send(abi.RDMA_USER_CM_CMD_QUERY_ROUTE, abi.Bytes(&in), &in.Response, abi.Bytes(&out))
	return Binding{
		Local: decodeAddress(&out.SrcAddr), Remote: decodeAddress(&out.DstAddr),
		DeviceIndex: out.IbdevIndex, Port: out.PortNum, PathMTU: out.IbRoute[0].MTU,
	}, err
}

// QPAttr returns the attributes that take the id's queue pair to an IB_QPS state.
func (id *ID) QPAttr(state uint32) (abi.QPAttr, error) {
	in := abi.UcmInitQPAttr{ID: id.number, QPState: state}
	var out abi.QPAttr
	err := id.send(abi.RDMA_USER_CM_CMD_INIT_QP_ATTR, abi.Bytes(&in), &in.Response, abi.Bytes(&out))
	return out, err
}

// Connect sends a request.
func (id *ID) Connect(param *abi.UcmConnParam) error {
	in := abi.UcmConnect{ID: id.number, ConnParam: *param}
	in.ConnParam.Valid = 1
	return id.send(abi.RDMA_USER_CM_CMD_CONNECT, abi.Bytes(&in), nil, nil)
}

// Accept replies to a request. Only then does the request's id get events.
func (id *ID) Accept(param *abi.UcmConnParam) error {
	in := abi.UcmAccept{ID: id.number, UID: id.UID, ConnParam: *param}
	in.ConnParam.Valid = 1
	return id.send(abi.RDMA_USER_CM_CMD_ACCEPT, abi.Bytes(&in), nil, nil)
}

// Confirm answers a ConnectResponse, which establishes the connection.
func (id *ID) Confirm() error {
	in := abi.UcmAccept{ID: id.number}
	return id.send(abi.RDMA_USER_CM_CMD_ACCEPT, abi.Bytes(&in), nil, nil)
}

// Reject refuses a request or a reply.
func (id *ID) Reject(data []byte) error {
	in := abi.UcmReject{ID: id.number}
	in.PrivateDataLen = uint8(copy(in.PrivateData[:], data))
	return id.send(abi.RDMA_USER_CM_CMD_REJECT, abi.Bytes(&in), nil, nil)
}

// Disconnect asks the peer to disconnect, or answers its asking. Before the
// connection is established it does nothing.
func (id *ID) Disconnect() error {
	in := abi.UcmDisconnect{ID: id.number}
	return id.send(abi.RDMA_USER_CM_CMD_DISCONNECT, abi.Bytes(&in), nil, nil)
}

// NotifyEstablished leads to Established without the dialler's confirmation.
func (id *ID) NotifyEstablished() error {
	const communicationEstablished = 4 // IB_EVENT_COMM_EST
	in := abi.UcmNotify{ID: id.number, Event: communicationEstablished}
	return id.send(abi.RDMA_USER_CM_CMD_NOTIFY, abi.Bytes(&in), nil, nil)
}

// A Membership is the kernel's number for a joined multicast group.
type Membership uint32

// Join leads to MulticastJoin or MulticastError, which carry uid.
func (id *ID) Join(uid uint64, group Address, sendOnly bool) (Membership, error) {
	in := abi.UcmJoinMcast{ID: id.number, UID: uid, JoinFlags: abi.RDMA_MC_JOIN_FLAG_FULLMEMBER}
	if sendOnly {
		in.JoinFlags = abi.RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER
	}
	in.AddrSize = group.encode(&in.Addr)
	var out abi.UcmCreateIDResp
	err := id.send(abi.RDMA_USER_CM_CMD_JOIN_MCAST, abi.Bytes(&in), &in.Response, abi.Bytes(&out))
	return Membership(out.ID), err
}

// Leave ends a membership. Call it once: the kernel reuses these numbers too.
func (id *ID) Leave(membership Membership) error {
	in := abi.UcmDestroyID{ID: uint32(membership)}
	var out abi.UcmDestroyIDResp
	return id.send(abi.RDMA_USER_CM_CMD_LEAVE_MCAST, abi.Bytes(&in), &in.Response, abi.Bytes(&out))
}
