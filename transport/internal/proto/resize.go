package proto

import (
	"bytes"
	"math/bits"
)

const (
	firstGrowth   = 64 << 10
	growthFactor  = 4
	stallsToGrow  = 4
	windowsPerAsk = 8 // after an ask has failed
)

type resizeStage uint8

const (
	settled resizeStage = iota
	asked
	allocating
	switching
)

// resizing is the sender's part in changing windows, which it leads: ask, the
// peer's offer, and then switch or decline.
type resizing struct {
	stage    resizeStage
	stalls   int
	askAfter uint64 // a position
	askedFor int

	next     *Window // to switch to, once all is sent
	nextPeer Place

	home     *Window
	peerHome Place
	leftHome uint64 // a position

	retired    *Window // in use by the device until retiredSeq completes
	retiredSeq uint64
}

// Stalled notes that a writer with more bytes to go has found no room. The host
// could afford a window of up to affordable bytes.
func (s *Stream) Stalled(more, affordable int) {
	tx := &s.tx
	size := len(tx.window.Bytes)
	tx.stalls++
	if tx.stage != settled || tx.retired != nil || tx.written < tx.askAfter || tx.stalls < stallsToGrow && more < growthFactor*size {
		return
	}
	// Two such writes should fit, so that one is copied while the other travels.
	want := max(firstGrowth, growthFactor*size, 2*min(more, LargestWindow))
	if want = min(1<<bits.Len(uint(want-1)), s.maxWindow, affordable); want > size {
		tx.stage, tx.askedFor = asked, want
		s.say(control{kind: controlAsk, size: uint32(want)})
	}
}

// Shrink goes back to the home window, if that can be done at once. The host
// calls it when nothing was written for a while.
func (s *Stream) Shrink() {
	tx := &s.tx
	homeIsFree := tx.freed >= tx.leftHome || tx.finSent // after which the peer reports no room, and none is needed
	if tx.isGrown() && tx.stage == settled && tx.retired == nil && homeIsFree && tx.unsent() == 0 && s.flight.canSend() {
		tx.stage, tx.next, tx.nextPeer = switching, tx.home, tx.peerHome
	}
}

// HoldsGrownWindow reports whether the outgoing direction has, or is moving to, a
// window that Shrink could give back.
func (s *Stream) HoldsGrownWindow() bool { return s.tx.isGrown() || s.tx.next != nil }

func (tx *sender) isGrown() bool { return tx.window != tx.home }

func (s *Stream) takeOffer(size uint32, place Place) error {
	tx := &s.tx
	switch {
	case tx.stage != asked:
		return violation("it offered a window unasked")
	case size == 0:
		tx.giveUp()
	case uint64(size) > uint64(tx.askedFor) || int(size) <= len(tx.window.Bytes):
		return violation("it offered a window of %d bytes, asked for %d in place of %d", size, tx.askedFor, len(tx.window.Bytes))
	default:
		tx.stage, tx.nextPeer = allocating, place
		s.tasks = append(s.tasks, Task{Kind: MakeSendWindow, Size: int(size)})
	}
	return nil
}

func (tx *sender) giveUp() {
	tx.stage, tx.askAfter = settled, tx.written+windowsPerAsk*uint64(len(tx.window.Bytes))
}

// ProvideSendWindow answers a MakeSendWindow task, with nil if there is no memory.
func (s *Stream) ProvideSendWindow(w *Window) {
	if w == nil {
		s.tx.giveUp()
		s.say(control{kind: controlDecline})
		return
	}
	s.tx.stage, s.tx.next = switching, w
}

func (s *Stream) nextSwitch(m *Message) {
	tx := &s.tx
	c := control{kind: controlSwitch}
	if tx.next == tx.home {
		c.kind = controlSwitchHome
	}
	*m = Message{Kind: Control, Signaled: true, Payload: c.encode(s.scratch[:0])}
	if tx.isGrown() {
		tx.retired, tx.retiredSeq = tx.window, s.flight.posted+1
	} else {
		tx.leftHome = tx.written
	}
	tx.window, tx.peer, tx.base, tx.writeAt, tx.sendAt = tx.next, tx.nextPeer, tx.written, 0, 0
	tx.stage, tx.next, tx.stalls, tx.askAfter = settled, nil, 0, 0
}

func (s *Stream) takeAsk(size uint32) error {
	rx := &s.rx
	switch {
	case rx.allocating || rx.offered != nil:
		return violation("it asked for a window before settling the last")
	case uint64(size) > uint64(s.maxWindow) || int(size) <= len(rx.window.Bytes):
		return violation("it asked for a window of %d bytes in place of %d, and the limit is %d", size, len(rx.window.Bytes), s.maxWindow)
	case !rx.starved || rx.spill.size > Buffered || s.closing:
		s.say(control{kind: controlOffer}) // more room would only hold more unread bytes
	default:
		rx.allocating, rx.starved = true, false
		s.tasks = append(s.tasks, Task{Kind: MakeReceiveWindow, Size: int(size)})
	}
	return nil
}

// ProvideReceiveWindow answers a MakeReceiveWindow task with a window larger than
// the present one, or with nil.
func (s *Stream) ProvideReceiveWindow(w *Window) {
	offer := control{kind: controlOffer}
	if w != nil {
		offer.size, offer.place = uint32(len(w.Bytes)), w.Place
	}
	s.rx.allocating, s.rx.offered = false, w
	s.say(offer)
}

func (s *Stream) takeAnswer(accepted bool) error {
	offered := s.rx.offered
	if offered == nil {
		return violation("it answered an offer that was not made")
	}
	if s.rx.offered = nil; accepted {
		s.receiveInto(offered)
	} else {
		s.free(offered)
	}
	return nil
}

func (s *Stream) takeSwitchHome() error {
	if rx := &s.rx; rx.window == rx.home || rx.allocating || rx.offered != nil {
		return violation("it switched to the home window out of turn")
	}
	s.receiveInto(s.rx.home)
	return nil
}

func (s *Stream) receiveInto(next *Window) {
	rx := &s.rx
	if rx.window == rx.home {
		rx.emptyRing(bytes.Clone)
	} else {
		rx.emptyRing(func(unread []byte) []byte { return unread }) // nothing reuses that memory
		s.free(rx.window)
	}
	rx.window, rx.base, rx.readAt = next, rx.received, 0
}
