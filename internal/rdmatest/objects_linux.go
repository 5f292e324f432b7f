package rdmatest

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// From the kernel's include/uapi/rdma/rdma_netlink.h.
const (
	nldevClient     = 5 << 10
	cmdGetDevices   = 1
	attrDeviceIndex = 1
	attrDeviceName  = 2
	attrThreadID    = 28 // RES_PID, which holds the id of the creating thread
	attrKernelOwner = 29
)

var objectKinds = []struct {
	name                   string
	command, table, number uint16
}{
	{"qp", 10, 19, 21},
	{"cm_id", 11, 30, 63},
	{"cq", 12, 35, 61},
	{"mr", 13, 40, 62},
	{"pd", 14, 46, 60},
	{"ctx", 22, 86, 64},
	{"srq", 23, 88, 90},
}

// addKernelObjects adds this process's share of what `rdma resource show` lists.
func (h holdings) addKernelObjects() error {
	if devices, _ := os.ReadDir(sysDevices); len(devices) == 0 {
		return nil
	}
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_RDMA)
	if err != nil {
		return fmt.Errorf("open RDMA netlink: %w", err)
	}
	defer func() { _ = unix.Close(fd) }()
	nl := netlink{fd: fd, buf: make([]byte, 32<<10)}

	names := map[uint32]string{}
	err = nl.dump(cmdGetDevices, nil, func(device attributes) {
		names[device.uint32(attrDeviceIndex)] = unix.ByteSliceToString(device.find(attrDeviceName))
	})
	if err != nil {
		return fmt.Errorf("list RDMA devices: %w", err)
	}
	for index, name := range names {
		// EINVAL means that the device has gone, and its objects with it.
		if err := h.addDeviceObjects(nl, index, name); err != nil && !errors.Is(err, unix.EINVAL) {
			return fmt.Errorf("list the objects of %s: %w", name, err)
		}
	}
	return nil
}

func (h holdings) addDeviceObjects(nl netlink, index uint32, device string) error {
	filter := binary.NativeEndian.AppendUint16(nil, unix.SizeofNlAttr+4)
	filter = binary.NativeEndian.AppendUint16(filter, attrDeviceIndex)
	filter = binary.NativeEndian.AppendUint32(filter, index)
	for _, kind := range objectKinds {
		err := nl.dump(kind.command, filter, func(reply attributes) {
			for _, object := range reply.find(kind.table).all() {
				if isOurs(object) {
					description := fmt.Sprintf("%s %d on %s", kind.name, object.uint32(kind.number), device)
					h[description] = description
				}
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// isOurs also claims objects whose thread has exited, which the kernel lists with no owner.
func isOurs(object attributes) bool {
	if object.find(attrThreadID) == nil {
		return len(object) > 0 && object.find(attrKernelOwner) == nil
	}
	return unix.Tgkill(os.Getpid(), int(object.uint32(attrThreadID)), 0) == nil
}

type netlink struct {
	fd  int
	buf []byte
}

// dump sends a command and passes each reply, which is valid only during the call, to visit.
func (nl netlink) dump(command uint16, filter attributes, visit func(attributes)) error {
	request := make([]byte, unix.SizeofNlMsghdr, unix.SizeofNlMsghdr+len(filter))
	binary.NativeEndian.PutUint32(request, uint32(cap(request)))
	binary.NativeEndian.PutUint16(request[4:], nldevClient|command)
	binary.NativeEndian.PutUint16(request[6:], unix.NLM_F_REQUEST|unix.NLM_F_DUMP)
	if _, err := unix.Write(nl.fd, append(request, filter...)); err != nil {
		return err
	}
	for {
		n, err := unix.Read(nl.fd, nl.buf)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil {
			return err
		}
		messages, err := syscall.ParseNetlinkMessage(nl.buf[:n])
		if err != nil {
			return err
		}
		for _, m := range messages {
			if m.Header.Type != unix.NLMSG_DONE && m.Header.Type != unix.NLMSG_ERROR {
				visit(m.Data)
			} else if code := int32(binary.NativeEndian.Uint32(m.Data)); code < 0 {
				return unix.Errno(-code)
			} else {
				return nil
			}
		}
	}
}

// attributes is a run of netlink attributes.
type attributes []byte

func (a attributes) all() iter.Seq2[uint16, attributes] {
	return func(yield func(uint16, attributes) bool) {
		for rest := a; len(rest) >= unix.SizeofNlAttr; {
			size := int(binary.NativeEndian.Uint16(rest))
			kind := binary.NativeEndian.Uint16(rest[2:]) &^ unix.NLA_F_NESTED
			if size < unix.SizeofNlAttr || size > len(rest) || !yield(kind, rest[unix.SizeofNlAttr:size]) {
				return
			}
			rest = rest[min((size+3)&^3, len(rest)):]
		}
	}
}

func (a attributes) find(want uint16) attributes {
	for kind, value := range a.all() {
		if kind == want {
			return value
		}
	}
	return nil
}

func (a attributes) uint32(kind uint16) uint32 {
	if value := a.find(kind); len(value) == 4 {
		return binary.NativeEndian.Uint32(value)
	}
	return 0
}
