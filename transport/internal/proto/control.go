package proto

import (
	"encoding/binary"
	"slices"
)

type controlKind uint8

const (
	controlAsk controlKind = iota + 1
	controlOffer
	controlSwitch
	controlDecline
	controlSwitchHome
	controlLaneOpen
	controlLaneReady
)

// A control is a message about the connection itself.
type control struct {
	kind  controlKind
	size  uint32 // ask, offer; an offer of 0 refuses
	place Place  // offer
	lane  Lane
}

// A Lane is one end of a queue pair for one-sided access.
type Lane struct {
	Serial    uint32 // the opener's, which the answer repeats
	QP, PSN   uint32 // 24 bits each; an answer with QP 0 refuses
	ReadDepth uint8  // how many READs the answering end can serve at once
}

var controlLengths = [...]int{
	controlAsk: 5, controlOffer: 17, controlSwitch: 1, controlDecline: 1, controlSwitchHome: 1,
	controlLaneOpen: 14, controlLaneReady: 14,
}

var wire = binary.BigEndian

func (c *control) encode(b []byte) []byte {
	b = append(b, byte(c.kind))
	switch c.kind {
	case controlAsk:
		return wire.AppendUint32(b, c.size)
	case controlOffer:
		return c.place.encode(wire.AppendUint32(b, c.size))
	case controlLaneOpen, controlLaneReady:
		b = wire.AppendUint32(wire.AppendUint32(b, c.lane.Serial), c.lane.QP)
		return append(wire.AppendUint32(b, c.lane.PSN), c.lane.ReadDepth)
	default:
		return b
	}
}

func (p Place) encode(b []byte) []byte { return wire.AppendUint32(wire.AppendUint64(b, p.Addr), p.Key) }

func parsePlace(b []byte) Place { return Place{wire.Uint64(b), wire.Uint32(b[8:])} }

// parseControl reads each byte once, since the peer can still write to b.
func parseControl(b []byte) (c control, err error) {
	c.kind = controlKind(b[0])
	if c.kind == 0 || int(c.kind) >= len(controlLengths) {
		return c, violation("it sent a control message of the unknown kind %d", c.kind)
	}
	if want := controlLengths[c.kind]; len(b) != want {
		return c, violation("its control message of kind %d has %d bytes, not %d", c.kind, len(b), want)
	}
	switch c.kind {
	case controlAsk:
		c.size = wire.Uint32(b[1:])
	case controlOffer:
		c.size, c.place = wire.Uint32(b[1:]), parsePlace(b[5:])
	case controlLaneOpen, controlLaneReady:
		c.lane = Lane{wire.Uint32(b[1:]), wire.Uint32(b[5:]), wire.Uint32(b[9:]), b[13]}
		if c.lane.QP>>24 != 0 || c.lane.PSN>>24 != 0 {
			return c, violation("its lane has a queue pair or sequence number of over 24 bits")
		}
	default:
	}
	return c, nil
}

// say queues c in place of any older one of its kind, which bounds the queue.
func (s *Stream) say(c control) {
	s.outbox = append(slices.DeleteFunc(s.outbox, func(old control) bool { return old.kind == c.kind }), c)
}

func (s *Stream) obey(c control) error {
	switch c.kind {
	case controlAsk:
		return s.takeAsk(c.size)
	case controlOffer:
		return s.takeOffer(c.size, c.place)
	case controlSwitch, controlDecline:
		return s.takeAnswer(c.kind == controlSwitch)
	case controlSwitchHome:
		return s.takeSwitchHome()
	case controlLaneOpen:
		s.addLaneTask(ServeLane, c.lane)
	case controlLaneReady:
		s.addLaneTask(UseLane, c.lane)
	}
	return nil
}

// OpenLane asks the peer to serve a new lane in place of the last. Its answer is a UseLane task.
func (s *Stream) OpenLane(lane Lane) { s.say(control{kind: controlLaneOpen, lane: lane}) }

// AnswerLane answers a ServeLane task.
func (s *Stream) AnswerLane(lane Lane) { s.say(control{kind: controlLaneReady, lane: lane}) }
