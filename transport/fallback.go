package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"syscall"
	"time"
)

const (
	defaultFallbackDelay = 300 * time.Millisecond
	portAttempts         = 32 // at finding a port that is free for both
)

// A FallbackConn is a connection that uses TCP under [Options].Fallback.
type FallbackConn struct {
	*net.TCPConn
	reason error
}

// FallbackReason returns why conn uses TCP, or nil if it is no [*FallbackConn]. It
// looks through wrappers that have a NetConn method, as a tls.Conn does.
func FallbackReason(conn net.Conn) error {
	for {
		switch c := conn.(type) {
		case *FallbackConn:
			return c.reason
		case interface{ NetConn() net.Conn }:
			conn = c.NetConn()
		default:
			return nil
		}
	}
}

func newFallbackConn(conn *net.TCPConn, options *Options, reason error) *FallbackConn {
	// These fail only on a connection that is dead already, which its first use reports.
	_ = conn.SetKeepAliveConfig(net.KeepAliveConfig{Enable: options.KeepAlive > 0, Idle: options.KeepAlive, Interval: 2 * time.Second, Count: 4})
	if options.Linger < 0 {
		_ = conn.SetLinger(0)
	}
	liveConns.fallbacks.Add(1)
	return &FallbackConn{conn, reason}
}

// withFallback starts TCP when RDMA fails or its head start is over, and takes the first to connect.
func (call *dialCall) withFallback(ctx context.Context, d *Dialer) (net.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	delay := cmp.Or(d.FallbackDelay, defaultFallbackDelay)
	headStart := time.NewTimer(delay)
	defer headStart.Stop()
	rdmaErr, tcpErr := timedOut(fmt.Errorf("RDMA had not connected after %v", delay)), error(nil)
	rdma, tcp := startDial(ctx, call.overRDMA), (<-chan dialResult)(nil)
	for rdma != nil || tcpErr == nil {
		select {
		case result := <-rdma:
			if result.err == nil {
				return result.conn, nil
			}
			rdma, rdmaErr = nil, result.err
		case result := <-tcp:
			if conn, ok := result.conn.(*net.TCPConn); ok {
				return newFallbackConn(conn, &call.options, rdmaErr), nil
			}
			tcpErr = result.err
		case <-headStart.C:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		if tcp == nil {
			tcp = startDial(ctx, func(ctx context.Context) (net.Conn, error) { return call.overTCP(ctx, d) })
		}
	}
	return nil, fmt.Errorf("over TCP: %w; over RDMA: %w", tcpErr, rdmaErr)
}

func (call *dialCall) overTCP(ctx context.Context, d *Dialer) (net.Conn, error) {
	dialer := net.Dialer{LocalAddr: d.LocalAddr, Resolver: d.Resolver}
	conn, err := dialer.DialContext(ctx, call.to.family.tcp(), call.address)
	return conn, withoutOp(err)
}

// withoutOp keeps an error of package net from being shaped twice.
func withoutOp(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Err
	}
	return err
}

// openBoth listens on one port for TCP and RDMA, or for TCP alone if RDMA cannot be had.
func (l *listener) openBoth(ctx context.Context, local endpoint) error {
	address := net.JoinHostPort("", strconv.Itoa(int(local.port)))
	if !local.isWildcard() {
		address = netip.AddrPortFrom(local.listenAddr(), local.port).String()
	}
	for attempt := 1; ; attempt++ {
		tcp, err := new(net.ListenConfig).Listen(ctx, local.family.tcp(), address)
		if err != nil {
			return withoutOp(err)
		}
		l.tcp, _ = tcp.(*net.TCPListener)
		l.addr, _ = tcp.Addr().(*net.TCPAddr)
		same := local
		same.port = uint16(l.addr.Port)
		noRDMA := l.openRDMA(same)
		if !errors.Is(noRDMA, syscall.EADDRINUSE) {
			l.noRDMA.Store(&noRDMA)
			return nil
		}
		if err := errors.Join(noRDMA, tcp.Close()); local.port != 0 || attempt == portAttempts {
			return err
		}
	}
}

type tcpResult struct {
	conn *net.TCPConn
	err  error
}

// takeTCP stays one connection ahead of Accept, and leaves the rest in the kernel's backlog.
func (l *listener) takeTCP() {
	for {
		conn, err := l.tcp.AcceptTCP()
		select {
		case l.fromTCP <- tcpResult{conn, err}:
		case <-l.ctx.Done():
			if err == nil {
				_ = conn.Close() // nobody had it
			}
			return
		}
	}
}

func (l *listener) adoptTCP(result tcpResult) (net.Conn, error) {
	if result.err != nil {
		return nil, withoutOp(result.err)
	}
	return newFallbackConn(result.conn, &l.config.Options, cmp.Or(l.fallbackReason(), ErrPeerUsedTCP)), nil
}

func (l *listener) fallbackReason() error {
	if reason := l.noRDMA.Load(); reason != nil {
		return *reason
	}
	return nil
}
