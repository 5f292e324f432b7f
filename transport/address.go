package transport

import (
	"context"
	"net"
	"net/netip"
	"slices"
)

// A family is the IP versions that a network's name allows: "ip", "ip4" or "ip6".
type family string

func familyOf(network string) (family, error) {
	switch network {
	case "rdma", "tcp":
		return "ip", nil
	case "rdma4", "tcp4":
		return "ip4", nil
	case "rdma6", "tcp6":
		return "ip6", nil
	}
	return "", net.UnknownNetworkError(network)
}

func (f family) allows(addr netip.Addr) bool { return f == "ip" || addr.Is4() == (f == "ip4") }

func (f family) tcp() string { return "tcp" + string(f[len("ip"):]) }

// An endpoint is a looked-up "host:port". An empty host has no addresses.
type endpoint struct {
	family family
	addrs  []netip.Addr
	port   uint16
}

func lookUp(ctx context.Context, resolver *net.Resolver, network, address string) (e endpoint, err error) {
	if e.family, err = familyOf(network); err != nil || address == "" {
		return e, err
	}
	host, service, err := net.SplitHostPort(address)
	if err != nil {
		return e, err
	}
	port, err := resolver.LookupPort(ctx, "tcp", service)
	if e.port = uint16(port); err != nil || host == "" {
		return e, err
	}
	if addr, notLiteral := netip.ParseAddr(host); notLiteral == nil {
		e.addrs = []netip.Addr{addr}
	} else if e.addrs, err = resolver.LookupNetIP(ctx, "ip", host); err != nil {
		return e, err
	}
	for i, addr := range e.addrs {
		e.addrs[i] = addr.Unmap()
	}
	if e.family == "ip4" && len(e.addrs) == 1 && e.addrs[0].IsUnspecified() {
		e.addrs[0] = netip.IPv4Unspecified() // package net takes "[::]" for either version
	}
	if e.addrs = slices.DeleteFunc(e.addrs, func(a netip.Addr) bool { return !e.family.allows(a) }); len(e.addrs) == 0 {
		return e, &net.AddrError{Err: "no suitable address found", Addr: host}
	}
	return e, nil
}

func (e endpoint) isWildcard() bool { return len(e.addrs) == 0 || e.addrs[0].IsUnspecified() }

// addr names the endpoint in an error.
func (e endpoint) addr() net.Addr {
	if len(e.addrs) == 0 {
		return &net.TCPAddr{Port: int(e.port)}
	}
	return net.TCPAddrFromAddrPort(netip.AddrPortFrom(e.addrs[0], e.port))
}

// listenAddr chooses as package net does: IPv4 first, and a wildcard takes both versions.
func (e endpoint) listenAddr() netip.Addr {
	switch {
	case e.isWildcard() && e.family == "ip4":
		return netip.IPv4Unspecified()
	case e.isWildcard():
		return netip.IPv6Unspecified()
	}
	return e.addrs[max(0, slices.IndexFunc(e.addrs, netip.Addr.Is4))]
}

// dialAddrs takes a wildcard to mean this machine, as package net does. RDMA has
// no loopback interface, so those of the others stand in.
func (e endpoint) dialAddrs() []netip.Addr {
	if !e.isWildcard() {
		return e.addrs
	}
	var v4, v6 []netip.Addr
	own, _ := net.InterfaceAddrs() // without any, the loopback address gives the error
	for _, a := range own {
		prefix, err := netip.ParsePrefix(a.String())
		switch addr := prefix.Addr(); {
		case err != nil || !addr.IsGlobalUnicast() || !e.family.allows(addr):
		case addr.Is4():
			v4 = append(v4, addr)
		default:
			v6 = append(v6, addr)
		}
	}
	if len(v4)+len(v6) == 0 {
		return []netip.Addr{netip.IPv6Loopback()}
	}
	return append(v4, v6...)
}
