package cm

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/netverbs/netverbs/internal/abi"
	"github.com/netverbs/netverbs/internal/ucma"
)

// An EventType is a kind of [Event].
type EventType uint8

const (
	// EventDisconnected means that the peer disconnected, or answered
	// [ID.Disconnect]. Err is set if the kernel gave up waiting for that answer.
	EventDisconnected EventType = iota + 1
	// EventTimewaitExit means that no packet of the ended connection is left in
	// the network, so that its queue pair can be reset and used again.
	EventTimewaitExit
	// EventRejected means that the peer rejected the id. Err holds a [*RejectError].
	EventRejected
	// EventUnreachable means that the peer did not answer the handshake or, on an
	// established id, that its link-layer address has changed.
	EventUnreachable
	// EventAddressChange means that the local address has moved to another
	// device, as in the failover of a bond.
	EventAddressChange
	// EventDeviceRemoved means that the id's device has gone.
	EventDeviceRemoved
	// EventMulticastError means that the membership of Group was lost.
	EventMulticastError
)

// String is the counterpart of rdma_event_str.
func (t EventType) String() string {
	names := [...]string{
		EventDisconnected: "disconnected", EventTimewaitExit: "timewait exit", EventRejected: "rejected",
		EventUnreachable: "unreachable", EventAddressChange: "address change",
		EventDeviceRemoved: "device removed", EventMulticastError: "multicast error",
	}
	if t == 0 || int(t) >= len(names) {
		return fmt.Sprintf("event %d", uint8(t))
	}
	return names[t]
}

// An Event is news of an id that no call was waiting for.
type Event struct {
	Type  EventType
	Err   error      // the failure behind it, if any
	Group netip.Addr // for EventMulticastError
}

// NextEvent parks until the id has an event (rdma_get_cm_event), which the
// package has acted on or is about to. After Close it returns [ErrClosed].
//
// Reading events is optional, and leaving them unread holds up nothing. An
// event that is already unread is not queued again, which bounds the queue.
func (id *ID) NextEvent(ctx context.Context) (Event, error) {
	id.mu.Lock()
	defer id.mu.Unlock()
	err := id.mu.await(ctx, func() bool { return id.closed || len(id.events) > 0 })
	if id.closed {
		err = ErrClosed
	}
	if err != nil {
		return Event{}, opError("await event from", id.remote, err)
	}
	event := id.events[0]
	id.events = slices.Delete(id.events, 0, 1)
	return event, nil
}

func (id *ID) reportLocked(event Event) {
	if !slices.ContainsFunc(id.events, func(e Event) bool { return e.Type == event.Type && e.Group == event.Group }) {
		id.events = append(id.events, event)
	}
	id.mu.broadcast()
}

func (id *ID) deliver(event *ucma.Event) {
	id.mu.Lock()
	doubtful := event.Type == ucma.Unreachable && id.config.PortSpace == Connected && id.state != stateEstablished
	id.mu.Unlock()
	if !doubtful {
		id.act(event)
		return
	}
	// The kernel also says this when the peer's neighbour entry changes or is flushed,
	// and goes on with the handshake. Once it has given up, it has no attributes.
	failure := ucma.Event{Type: event.Type, Status: event.Status}
	id.channel.chores.add(func() {
		if _, err := id.kernel.QPAttr(abi.IB_QPS_INIT); err != nil {
			id.act(&failure)
		}
	})
}

// act takes any event in any state, and ignores those that make no sense.
func (id *ID) act(event *ucma.Event) {
	id.mu.Lock()
	defer id.mu.Unlock()
	if id.closed {
		return
	}
	if id.cause == nil {
		id.progressLocked(event)
	}
	report, cause := id.interpretLocked(event)
	if report.Type != 0 {
		id.reportLocked(report)
	}
	ended := cause != nil && id.endLocked(cause)

	switch {
	case event.Type == ucma.Disconnected:
		// Even after our own Disconnect, since the two requests may have crossed.
		id.channel.endings.add(func() {
			id.finish()
			id.channel.chores.add(func() { _ = id.kernel.Disconnect() }) // fails only if the id has gone, which answers too
		})
	case ended:
		id.channel.endings.add(id.finish)
	}
}

// progressLocked moves the handshake on, if the event is the one it waits for.
func (id *ID) progressLocked(event *ucma.Event) {
	datagram := id.config.PortSpace == Datagram
	switch {
	case id.state == stateResolvingAddress && event.Type == ucma.AddrResolved:
		id.state = stateBound
	case id.state == stateResolvingRoute && event.Type == ucma.RouteResolved:
		id.state = stateResolved
	case id.state == stateConnecting && event.Type == ucma.ConnectResponse && !datagram:
		id.state, id.peer = stateReplied, peerParams(Connected, event)
	case id.state == stateConnecting && event.Type == ucma.Established && datagram:
		id.state, id.peer, id.destination = stateEstablished, peerParams(Datagram, event), destinationOf(event)
	case id.state == stateAccepting && (event.Type == ucma.Established || event.Type == ucma.Disconnected):
		// Only a connected peer disconnects: its confirmation was lost, and its data may be here.
		id.state = stateEstablished
	default:
		return
	}
	id.mu.broadcast()
}

// interpretLocked returns what to tell NextEvent, and why the id is now over.
func (id *ID) interpretLocked(event *ucma.Event) (report Event, cause error) {
	switch event.Type {
	case ucma.Disconnected:
		report.Type = EventDisconnected
		if event.Status != 0 {
			report.Err = statusError(event)
		}
		return report, ErrDisconnected
	case ucma.DeviceRemoval:
		return Event{Type: EventDeviceRemoved}, ErrDeviceRemoved
	case ucma.Rejected:
		cause = rejectError(RejectReason(event.Status), peerParams(Connected, event).PrivateData)
		if id.incoming {
			cause = fmt.Errorf("%w (%w)", errPeerLeft, cause)
		}
		return Event{Type: EventRejected, Err: cause}, cause
	case ucma.Unreachable:
		report = Event{Type: EventUnreachable, Err: unreachableError(event)}
		if id.config.PortSpace == Datagram {
			report.Err = lookupError(event)
		}
		cause = report.Err
	case ucma.AddrError, ucma.RouteError, ucma.ConnectError:
		cause = statusError(event)
	case ucma.AddrChange:
		report.Type = EventAddressChange
	case ucma.TimewaitExit:
		report.Type = EventTimewaitExit
	default:
	}
	if id.state == stateEstablished {
		cause = nil // those were failures of the handshake
	}
	return report, cause
}
