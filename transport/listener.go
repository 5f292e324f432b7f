package transport

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/netverbs/netverbs/cm"
)

// A listener shakes hands ahead of Accept, as the kernel does for TCP.
type listener struct {
	network string
	config  ListenConfig
	addr    *net.TCPAddr

	rdma   *cm.Listener          // nil if it never served RDMA
	noRDMA atomic.Pointer[error] // why it does not
	tcp    *net.TCPListener      // with Fallback

	places  chan struct{} // a token for each connection in handshake or in ready
	ready   chan *conn
	fromTCP chan tcpResult

	closed  atomic.Bool
	ctx     context.Context // its life, which Close or a failure ends
	stop    context.CancelCauseFunc
	running sync.WaitGroup
}

func newListener(network string, config ListenConfig) *listener {
	return &listener{
		network: network, config: config,
		places: make(chan struct{}, config.Backlog), ready: make(chan *conn, config.Backlog), fromTCP: make(chan tcpResult),
	}
}

func (l *listener) openRDMA(local endpoint) error {
	channel, err := shared.acquire()
	if err != nil {
		return err
	}
	l.rdma, err = channel.Listen(netip.AddrPortFrom(local.listenAddr(), local.port), cm.Config{V6Only: local.family == "ip6"})
	if err == nil {
		if err = checkDevices(local.listenAddr()); err != nil {
			_ = l.rdma.Close() // err says more
		}
	}
	if err != nil {
		l.rdma = nil
		shared.release()
		return err
	}
	l.addr = net.TCPAddrFromAddrPort(l.rdma.Addr())
	return nil
}

func (l *listener) start() {
	l.ctx, l.stop = context.WithCancelCause(context.Background())
	if l.rdma != nil {
		l.running.Go(l.takeRequests)
	}
	if l.tcp != nil {
		l.running.Go(l.takeTCP)
	}
}

func (l *listener) takeRequests() {
	for {
		select {
		case l.places <- struct{}{}:
		case <-l.ctx.Done():
			return
		}
		switch id, err := l.rdma.Next(l.ctx); {
		case err == nil:
			l.running.Go(func() { l.shakeHands(id) })
		case l.ctx.Err() != nil:
			return
		case l.rdma.Err() != nil:
			if l.tcp == nil {
				l.stop(err)
			} else {
				l.noRDMA.Store(&err)
			}
			return
		default: // one request's device could not be found, perhaps for want of a descriptor
			liveConns.refused.Add(1)
			<-l.places
			time.Sleep(10 * time.Millisecond)
		}
	}
}

func (l *listener) shakeHands(id *cm.ID) {
	growStack()
	ctx, cancel := context.WithTimeout(l.ctx, l.config.HandshakeTimeout)
	defer cancel()
	if c := accept(ctx, id, l.network, l.config.Options); c != nil {
		l.ready <- c // it has a place
		return
	}
	liveConns.refused.Add(1)
	<-l.places
}

func (l *listener) accept() (net.Conn, error) {
	if l.ctx.Err() == nil {
		select {
		case c := <-l.ready:
			<-l.places
			return c.public(), nil
		case result := <-l.fromTCP:
			return l.adoptTCP(result)
		case <-l.ctx.Done():
		}
	}
	if l.closed.Load() {
		return nil, errClosed
	}
	return nil, context.Cause(l.ctx)
}

func (l *listener) close() (err error) {
	if l.closed.Swap(true) {
		return errClosed
	}
	l.stop(errClosed)
	if l.tcp != nil {
		err = l.tcp.Close()
	}
	if l.rdma != nil {
		err = errors.Join(err, l.rdma.Close())
		defer shared.release()
	}
	l.running.Wait()

	var resets sync.WaitGroup
	defer resets.Wait()
	for {
		select {
		case c := <-l.ready:
			resets.Go(c.reset)
		default:
			return err
		}
	}
}

func (l *listener) opError(op string, err error) error {
	if err == nil {
		return nil
	}
	return &net.OpError{Op: op, Net: l.network, Addr: l.addr, Err: err}
}
