// Package proto is the stream protocol of docs/protocol.md as a state machine.
// It has no I/O, no clock and no locks.
//
// Its host reports what the device completed ([Stream.ReceivedData],
// [Stream.ReceivedControl], [Stream.Completed]), posts what [Stream.Next] gives,
// and does what [Stream.NextTask] asks.
package proto

import (
	"errors"
	"fmt"
)

// The queues that a host must provide.
const (
	Receives    = 16 // posted at all times, each of ControlSize bytes
	SendSlots   = 15
	ControlSize = 32
)

// The bounds of a window.
const (
	SmallestWindow = 256
	LargestWindow  = 64 << 20
)

// ErrProtocol is matched by all that a peer can do wrong.
var ErrProtocol = errors.New("the peer broke the stream protocol")

func violation(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrProtocol, fmt.Sprintf(format, args...))
}

// A Place is where a ring starts, as its peer must name it.
type Place struct {
	Addr uint64
	Key  uint32
}

// A Window is registered memory that serves as a ring. Each direction has one at
// each end, of the same size, and a byte has the same offset in both.
type Window struct {
	Bytes []byte
	Place Place // of a receive window
}

// Config is what the greetings have settled.
type Config struct {
	// The home windows last as long as the stream. Both have the same size.
	SendHome, ReceiveHome *Window
	PeerHome              Place
	PeerReceives          int
	MaxWindow             int
	// Coalesce lets small writes wait for a completion. The host must then see
	// completions promptly whenever there is a Backlog.
	Coalesce bool
}

// A Stream is one end of a connection. It must not be copied after Init.
type Stream struct {
	tx     sender
	rx     receiver
	flight flight

	maxWindow int
	coalesce  bool

	outbox  []control // at most one of each kind
	scratch [ControlSize]byte
	tasks   []Task

	probeWanted bool
	closing     bool
	closeSeq    uint64 // of the message that carried flagClose, once it is out
	peerClosed  bool
}

// Init readies a zero Stream.
func (s *Stream) Init(c Config) {
	s.tx.home, s.tx.peerHome = c.SendHome, c.PeerHome
	s.tx.window, s.tx.peer = c.SendHome, c.PeerHome
	s.rx.home, s.rx.window = c.ReceiveHome, c.ReceiveHome
	s.flight.credits = c.PeerReceives
	s.maxWindow, s.coalesce = c.MaxWindow, c.Coalesce
}

// Close sends what was written, and then the end of both directions. It needs
// nothing more of the peer's program.
func (s *Stream) Close() { s.closing, s.tx.finishing = true, true }

// Closed reports whether the peer's device has all that came before Close.
func (s *Stream) Closed() bool { return s.closeSeq != 0 && s.flight.completed >= s.closeSeq }

// PeerClosed reports whether the peer has stopped reading for good.
func (s *Stream) PeerClosed() bool { return s.peerClosed }

// Probe asks for a message that the peer's device answers by itself.
func (s *Stream) Probe() { s.probeWanted = true }

// Counters are a Stream's totals and sizes.
type Counters struct {
	Written, Read             uint64
	SendWindow, ReceiveWindow int
	Unconfirmed               int // written, and not known to have arrived
}

// Counters returns the totals so far.
func (s *Stream) Counters() Counters {
	return Counters{
		Written: s.tx.written, Read: s.rx.received - uint64(s.rx.buffered()),
		SendWindow: len(s.tx.window.Bytes), ReceiveWindow: len(s.rx.window.Bytes),
		Unconfirmed: int(s.tx.written - max(s.tx.freed, s.flight.deliveredBytes)),
	}
}
