package host

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/netverbs/netverbs/verbs"
)

// A Link is a local address and the RDMA port that serves it.
type Link struct {
	Address      netip.Addr `json:"address"`
	Device       string     `json:"device"`
	Driver       string     `json:"driver"`
	Firmware     string     `json:"firmware,omitempty"`
	Port         int        `json:"port"`
	MTU          int        `json:"mtu"`
	Interface    string     `json:"interface"`
	InterfaceMTU int        `json:"interface_mtu"`
}

// Links lists the addresses on the devices' active ports, the most widely
// usable first: IPv4, then IPv6, then link-local.
func Links(devices ...Device) (links []Link) {
	for _, d := range devices {
		for _, port := range d.Ports {
			for _, iface := range port.Interfaces {
				for _, addr := range iface.Addresses {
					if port.Active && !addr.IsLoopback() {
						links = append(links, Link{addr, d.Name, d.Driver, d.Firmware, port.Number, port.MTU, iface.Name, iface.MTU})
					}
				}
			}
		}
	}
	rank := func(l Link) int {
		if l.Address.IsLinkLocalUnicast() {
			return 1000
		}
		return l.Address.BitLen()
	}
	slices.SortStableFunc(links, func(a, b Link) int { return rank(a) - rank(b) })
	return links
}

// LinkAt returns the link that has a local address, or nil.
func LinkAt(addr netip.Addr) *Link {
	devices, _ := Devices("") // then there is no link
	for _, link := range Links(devices...) {
		if link.Address == addr.Unmap() {
			return &link
		}
	}
	return nil
}

// PickAddress returns an address of the named device, or for "" of any. If peer
// is valid, the address is of its family.
func PickAddress(name string, peer netip.Addr) (netip.Addr, error) {
	devices, err := Devices(name)
	if err != nil {
		return netip.Addr{}, err
	}
	for _, link := range Links(devices...) {
		if a := link.Address; !peer.IsValid() || a.Is4() == peer.Is4() && a.IsLinkLocalUnicast() == peer.IsLinkLocalUnicast() {
			return a, nil
		}
	}
	const advice = "run `rdmaperf doctor`"
	switch {
	case len(devices) == 0:
		err = fmt.Errorf("%w on this machine; %s", verbs.ErrNoDevice, advice)
	case !slices.ContainsFunc(devices, func(d Device) bool { return d.err == nil }):
		err = devices[0].err
	case peer.IsValid():
		err = fmt.Errorf("%s has no active port with an address that can reach %v; %s", name, peer, advice)
	default:
		err = fmt.Errorf("no active RDMA port has an IP address; %s", advice)
	}
	return netip.Addr{}, err
}
