package ucma

import (
	"errors"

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

func write(fd int, wire []byte) error {
	for {
		if _, err := unix.Write(fd, wire); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}
