package transport

import "github.com/netverbs/netverbs/transport/internal/proto"

// work does the stream's tasks, which sleep in the kernel, on a goroutine of its own.
func (c *conn) work() {
	for {
		c.mu.Lock()
		task, ok := c.stream.NextTask()
		if c.working = ok && c.running; !c.working {
			c.mu.Unlock()
			return
		}
		c.mu.Unlock()

		switch task.Kind {
		case proto.MakeReceiveWindow:
			c.growReceiveWindow(task.Size)
		case proto.MakeSendWindow:
			c.growSendWindow(task.Size)
		case proto.FreeWindow:
			c.freeWindow(task.Window)
		case proto.ServeLane:
			c.serveLane(task.Lane)
		case proto.UseLane:
			c.deliverLaneAnswer(task.Lane)
		}
	}
}
