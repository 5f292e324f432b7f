package ucma

import (
	"encoding/binary"
	"net/netip"
)

// An Address is a socket address.
type Address struct {
	netip.AddrPort        // its zone is ignored
	Scope          uint32 // the interface of a link-local address
}

// Linux's address families, and the sizes of sockaddr_in and sockaddr_in6.
const (
	familyIPv4 = 2
	familyIPv6 = 10
	sizeIPv4   = 16
	sizeIPv6   = 28
)

type sockaddr = [128]byte

// encode returns the exact size, on which the kernel insists.
func (a Address) encode(b *sockaddr) uint16 {
	binary.BigEndian.PutUint16(b[2:], a.Port())
	if a.Addr().Is4() {
		binary.NativeEndian.PutUint16(b[:], familyIPv4)
		*(*[4]byte)(b[4:]) = a.Addr().As4()
		return sizeIPv4
	}
	binary.NativeEndian.PutUint16(b[:], familyIPv6)
	*(*[16]byte)(b[8:]) = a.Addr().As16()
	binary.NativeEndian.PutUint32(b[24:], a.Scope)
	return sizeIPv6
}

func decodeAddress(b *[sizeIPv6]byte) Address {
	port := binary.BigEndian.Uint16(b[2:])
	switch binary.NativeEndian.Uint16(b[:]) {
	case familyIPv4:
		return Address{AddrPort: netip.AddrPortFrom(netip.AddrFrom4([4]byte(b[4:])), port)}
	case familyIPv6:
		return Address{
			AddrPort: netip.AddrPortFrom(netip.AddrFrom16([16]byte(b[8:])), port),
			Scope:    binary.NativeEndian.Uint32(b[24:]),
		}
	}
	return Address{}
}
