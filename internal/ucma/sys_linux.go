package ucma

import (
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"
)

func open() (int, error) {
	for {
		fd, err := unix.Open(Path, unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
		if !errors.Is(err, unix.EINTR) {
			return fd, err
		}
	}
}

// quickWrite is write for a command that does not sleep. It keeps its processor,
// so that many at once start no threads.
func quickWrite(fd int, wire []byte) error {
	_, _, errno := unix.RawSyscall(unix.SYS_WRITE, uintptr(fd), uintptr(unsafe.Pointer(&wire[0])), uintptr(len(wire)))
	if errno != 0 {
		return errno
	}
	return nil
}

func write(fd int, wire []byte) error {
	for {
		if _, err := unix.Write(fd, wire); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}
