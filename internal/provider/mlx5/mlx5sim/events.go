//go:build linux

package mlx5sim

import (
	"golang.org/x/sys/unix"

	"github.com/netverbs/netverbs/internal/abi"
)

// From enum ib_event_type.
const (
	eventCQError        = 0
	eventQPRequestError = 2
	eventQPAccessError  = 3
	eventDeviceFatal    = 8
	eventSRQLimit       = 15
	eventQPLastReceive  = 16
)

// An eventPipe is the kernel's end of an event descriptor. Nil drops events.
type eventPipe struct {
	card   *Card
	writer int
}

// newEventPipe also returns the user's end, which blocks as the kernel's does.
func (c *Card) newEventPipe() (*eventPipe, int, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, 0, err
	}
	return &eventPipe{c, ends[1]}, ends[0], unix.SetNonblock(ends[1], true)
}

func (p *eventPipe) post(event []byte) {
	if p == nil || p.writer < 0 {
		return
	}
	if _, err := unix.Write(p.writer, event); err == unix.EAGAIN {
		p.card.fault("too many events are unread")
	}
}

func (p *eventPipe) close() {
	if p != nil && p.writer >= 0 {
		_ = unix.Close(p.writer)
		p.writer = -1
	}
}

func (f *file) openAsync(c *Command) (err error) {
	var fd int
	f.async.close()
	f.async, fd, err = f.card.newEventPipe()
	c.Attr(abi.UVERBS_ATTR_ASYNC_EVENT_ALLOC_FD_HANDLE).Data = uint64(fd)
	return err
}

func (f *file) createChannel(_ *Command, _ *abi.CreateCompChannel, resp *abi.CreateCompChannelResp) error {
	channel, fd, err := f.card.newEventPipe()
	if err != nil {
		return err
	}
	f.channels[fd].close() // its number is reused, so the user has closed it
	f.channels[fd], resp.FD = channel, uint32(fd)
	return nil
}

func (o *object) raise(event uint32) {
	o.file.async.post(abi.Bytes(&abi.AsyncEventDesc{Element: o.tag, EventType: event}))
}
