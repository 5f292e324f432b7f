//go:build linux

package netpoll_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log"
	"time"

	"golang.org/x/sys/unix"

	"github.com/netverbs/netverbs/netpoll"
)

// Wait for an eventfd without holding a thread.
func Example() {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		log.Fatal(err)
	}
	counter, err := netpoll.New(fd, "eventfd")
	if err != nil {
		log.Fatal(err)
	}
	defer counter.Close()

	time.AfterFunc(time.Millisecond, func() {
		_ = counter.Control(func(fd uintptr) {
			_, _ = unix.Write(int(fd), binary.NativeEndian.AppendUint64(nil, 7))
		})
	})

	var value [8]byte
	var readErr error
	err = counter.Wait(context.Background(), func(fd uintptr) bool {
		_, readErr = unix.Read(int(fd), value[:])
		return !errors.Is(readErr, unix.EAGAIN)
	})
	fmt.Println(binary.NativeEndian.Uint64(value[:]), errors.Join(err, readErr))
	// Output: 7 <nil>
}
