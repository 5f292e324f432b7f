package trace

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A process is named by its PID namespace and its id there.
type process struct {
	name                            string
	namespaceDevice, namespaceInode uint64
	innerPID                        int32
}

func findProcess(pid int) (process, error) {
	folder := "/proc/" + strconv.Itoa(pid)
	status, err := os.ReadFile(folder + "/status")
	if err != nil {
		return process{}, fmt.Errorf("tracing needs /proc: %w", err)
	}
	var namespace unix.Stat_t
	if err := unix.Stat(folder+"/ns/pid", &namespace); err != nil {
		return process{}, fmt.Errorf("%s/ns/pid: %w", folder, err)
	}
	device := uint64(namespace.Dev) //nolint:unconvert // narrower on some architectures
	found := process{
		// The kernel's own form of a device number.
		namespaceDevice: uint64(unix.Major(device))<<20 | uint64(unix.Minor(device)),
		namespaceInode:  namespace.Ino,
		innerPID:        int32(pid),
	}
	for line := range strings.Lines(string(status)) {
		switch fields := strings.Fields(line); {
		case len(fields) < 2:
		case fields[0] == "Name:":
			found.name = strings.Join(fields[1:], " ")
		case fields[0] == "NStgid:":
			inner, err := strconv.ParseInt(fields[len(fields)-1], 10, 32)
			if err != nil {
				return process{}, err
			}
			found.innerPID = int32(inner)
		}
	}
	return found, nil
}

// watchExit returns a file that becomes readable when the process has exited.
func watchExit(pid int) (*os.File, error) {
	fd, err := unix.PidfdOpen(pid, unix.PIDFD_NONBLOCK)
	switch {
	case errors.Is(err, unix.ESRCH):
		return nil, fmt.Errorf("there is no process %d", pid)
	case errors.Is(err, unix.EINVAL), errors.Is(err, unix.ENOENT):
		return nil, fmt.Errorf("%d is a thread, not a process", pid)
	case err != nil:
		return nil, fmt.Errorf("process %d: %w", pid, err)
	}
	return os.NewFile(uintptr(fd), "pidfd"), nil
}

// awaitExit returns when the process exits or the file is closed.
func awaitExit(pidfd *os.File) {
	if raw, err := pidfd.SyscallConn(); err == nil {
		_ = raw.Read(func(fd uintptr) bool { // fails only on Close
			ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			return ready > 0
		})
	}
}
