//go:build linux

package verbs_test

import (
	"encoding/binary"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/netverbs/netverbs/internal/abi"
	"github.com/netverbs/netverbs/internal/sys"
)

// A tap stands between verbs and the real kernel. It counts armings, and can play the parts of
// a hardware driver that Soft-RoCE leaves out.
type tap struct {
	sys.Machine
	armings atomic.Int32
	// removed makes commands fail, as on a device that has been unplugged.
	removed atomic.Bool
	// keepsRegions makes deregistration fail, as on a card whose firmware has.
	keepsRegions atomic.Bool
	// queuePair is the number by which events name the last queue pair made.
	queuePair atomic.Uint64
	// forged, if set, takes the place of the next device's event descriptor.
	forged *[2]int
}

func tapDevices(t *testing.T) *tap {
	tap := &tap{Machine: sys.Current()}
	t.Cleanup(sys.Substitute(tap))
	return tap
}

func (t *tap) Open(device sys.Device) (sys.Node, error) {
	node, err := t.Machine.Open(device)
	return tappedNode{node, t}, err
}

// forgeEvents has the next device read its events from a pipe, and returns the writing end.
func (t *tap) forgeEvents(test *testing.T) int {
	var ends [2]int
	require.NoError(test, unix.Pipe2(ends[:], unix.O_CLOEXEC))
	t.forged = &ends
	return ends[1]
}

type tappedNode struct {
	sys.Node
	tap *tap
}

func (n tappedNode) QuickIoctl(request []byte) error { return n.Ioctl(request) }

func (n tappedNode) Ioctl(request []byte) error {
	var call abi.IoctlHdr
	rest := request[copy(abi.Bytes(&call), request):]
	if call.ObjectID == abi.UVERBS_OBJECT_MR && call.MethodID == abi.UVERBS_METHOD_MR_DESTROY {
		if n.tap.keepsRegions.Load() {
			return syscall.EIO
		}
	} else if n.tap.removed.Load() {
		return syscall.EIO
	}
	err := n.Node.Ioctl(request)
	value := func(id uint16) (data uint64) {
		for attrs := rest; len(attrs) > 0; attrs = attrs[len(abi.Bytes(&abi.Attr{})):] {
			if binary.NativeEndian.Uint16(attrs) == id {
				data = binary.NativeEndian.Uint64(attrs[8:])
			}
		}
		return data
	}
	switch [2]uint16{call.ObjectID, call.MethodID} {
	case [2]uint16{abi.UVERBS_OBJECT_DEVICE, abi.UVERBS_METHOD_INVOKE_WRITE}:
		if value(abi.UVERBS_ATTR_WRITE_CMD) == abi.IB_USER_VERBS_CMD_REQ_NOTIFY_CQ {
			n.tap.armings.Add(1)
		}
	case [2]uint16{abi.UVERBS_OBJECT_QP, abi.UVERBS_METHOD_QP_CREATE}:
		n.tap.queuePair.Store(value(abi.UVERBS_ATTR_CREATE_QP_USER_HANDLE))
	case [2]uint16{abi.UVERBS_OBJECT_ASYNC_EVENT, abi.UVERBS_METHOD_ASYNC_EVENT_ALLOC}:
		if pipe := n.tap.forged; pipe != nil && err == nil {
			n.tap.forged = nil
			defer unix.Close(pipe[0])
			return unix.Dup3(pipe[0], int(value(abi.UVERBS_ATTR_ASYNC_EVENT_ALLOC_FD_HANDLE)), unix.O_CLOEXEC)
		}
	}
	return err
}
