package transport

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"time"

	"github.com/netverbs/netverbs/cm"
	"github.com/netverbs/netverbs/verbs"
)

// A Dialer holds the settings for dialling. The zero Dialer works, and it is safe
// for concurrent use.
type Dialer struct {
	Options

	// Timeout bounds a dial, with its name lookup. If it is zero and the context has
	// no deadline, the bound is 30 s.
	Timeout time.Duration

	// LocalAddr is the *net.TCPAddr to dial from. The system picks whatever is unset.
	LocalAddr net.Addr

	// Resolver looks up host names, if not the default one.
	Resolver *net.Resolver

	// FallbackDelay is RDMA's head start on TCP, with Options.Fallback. Default: 300 ms.
	FallbackDelay time.Duration
}

const (
	defaultDialTimeout = 30 * time.Second
	leastAddressTime   = 2 * time.Second
	stalePause         = 5 * time.Millisecond
)

// Dial connects to "host:port" with the default settings. The result is a [*Conn].
func Dial(network, address string) (net.Conn, error) { return new(Dialer).Dial(network, address) }

// Dial is [Dialer.DialContext] with no context.
func (d *Dialer) Dial(network, address string) (net.Conn, error) {
	return d.DialContext(context.Background(), network, address)
}

// DialContext connects to "host:port", trying each of the host's addresses in
// turn. It parks until the listener has queued the connection, which needs no
// Accept. ctx has no effect after it returns.
//
// The result is a [*Conn], or with Options.Fallback perhaps a [*FallbackConn].
// The error matches [syscall.ECONNREFUSED] if nothing listens, and
// [verbs.ErrNoDevice] if no RDMA device leads there.
func (d *Dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	if _, bounded := ctx.Deadline(); d.Timeout != 0 || !bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, cmp.Or(d.Timeout, defaultDialTimeout))
		defer cancel()
	}
	call := dialCall{network: network, address: address}
	if err := call.init(ctx, d); err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: dialError(ctx, err)}
	}
	var conn net.Conn
	var err error
	if d.Fallback {
		conn, err = call.withFallback(ctx, d)
	} else {
		conn, err = call.withoutFallback(ctx)
	}
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Source: d.LocalAddr, Addr: call.to.addr(), Err: dialError(ctx, err)}
	}
	return conn, nil
}

// dialError makes the end of a context look as it does from package net.
func dialError(ctx context.Context, err error) error {
	if _, isLookup := errors.AsType[*net.DNSError](err); isLookup {
		return err
	}
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return errDialTimeout
	case errors.Is(err, context.Canceled):
		return cmp.Or(ctx.Err(), err)
	}
	return err
}

// A dialCall is one dial's checked settings.
type dialCall struct {
	network, address string
	options          Options
	from             netip.AddrPort
	to               endpoint
}

func (call *dialCall) init(ctx context.Context, d *Dialer) (err error) {
	if call.options, err = d.settled(); err != nil {
		return err
	}
	if d.FallbackDelay < 0 {
		return invalid("FallbackDelay is %v", d.FallbackDelay)
	}
	if d.LocalAddr != nil {
		local, ok := d.LocalAddr.(*net.TCPAddr)
		if !ok {
			return invalid("LocalAddr is a %T, not a *net.TCPAddr", d.LocalAddr)
		}
		from := local.AddrPort()
		call.from = netip.AddrPortFrom(from.Addr().Unmap(), from.Port())
	}
	if call.to, err = lookUp(ctx, d.Resolver, call.network, call.address); err == nil && call.address == "" {
		return &net.AddrError{Err: "missing address"}
	}
	return err
}

func (call *dialCall) overRDMA(ctx context.Context) (net.Conn, error) {
	channel, err := shared.acquire()
	if err != nil {
		return nil, err
	}
	defer shared.release()

	var failure error
	addrs := call.to.dialAddrs()
	for i, addr := range addrs {
		if from := call.from.Addr(); from.IsValid() && !from.IsUnspecified() && from.Is4() != addr.Is4() {
			continue
		}
		share, cancel := shareOfTime(ctx, len(addrs)-i)
		c, err := call.persist(share, channel, netip.AddrPortFrom(addr, call.to.port))
		cancel()
		if err == nil {
			return c.public(), nil
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		// An address that no device leads to says the least.
		if failure == nil || errors.Is(failure, verbs.ErrNoDevice) && !errors.Is(err, verbs.ErrNoDevice) {
			failure = err
		}
	}
	return nil, cmp.Or[error](failure, &net.AddrError{Err: "no suitable address found", Addr: call.from.Addr().String()})
}

// shareOfTime leaves time for the remaining addresses.
func shareOfTime(ctx context.Context, remaining int) (context.Context, context.CancelFunc) {
	if remaining == 1 {
		return ctx, func() {}
	}
	deadline, _ := ctx.Deadline()
	return context.WithTimeout(ctx, max(leastAddressTime, time.Until(deadline)/time.Duration(remaining)))
}

// persist tries again where TCP would: a full backlog drops the request, and a
// peer that remembers our queue pair's number from before a reboot takes another.
// It may remember any number of them, and waiting longer does not help.
func (call *dialCall) persist(ctx context.Context, channel *cm.Channel, remote netip.AddrPort) (*conn, error) {
	config := cm.Config{Source: call.from, TrafficClass: call.options.TrafficClass}
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		id, err := channel.Resolve(ctx, remote, config)
		if err != nil {
			return nil, err
		}
		c, err := connect(ctx, id, call.network, call.options)
		switch rejection, _ := errors.AsType[*cm.RejectError](err); {
		case rejection == nil:
			return c, err
		case rejection.Reason == cm.ReasonStale:
			pause = stalePause
		case rejection.Reason != cm.ReasonBacklogFull:
			return nil, err
		}
		select {
		case <-time.After(pause/2 + rand.N(pause)):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
