package netpoll

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func open(fd int, name string) (*os.File, error) {
	// os.NewFile registers only descriptors that are already non-blocking.
	if err := unix.SetNonblock(fd, true); err != nil {
		if !errors.Is(err, unix.EBADF) {
			_ = unix.Close(fd)
		}
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}
