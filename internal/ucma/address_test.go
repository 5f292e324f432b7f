package ucma

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAddressRoundTrip(t *testing.T) {
	for want, size := range map[Address]uint16{
		{AddrPort: netip.MustParseAddrPort("192.0.2.1:258")}:           16,
		{AddrPort: netip.MustParseAddrPort("[2001:db8::1]:258")}:       28,
		{AddrPort: netip.MustParseAddrPort("[fe80::1]:258"), Scope: 7}: 28,
	} {
		var b sockaddr
		assert.Equal(t, size, want.encode(&b))
		assert.Equal(t, []byte{1, 2}, b[2:4], "the port is in network order")
		assert.Equal(t, want, decodeAddress((*[sizeIPv6]byte)(b[:])))
	}
	assert.Zero(t, decodeAddress(new([sizeIPv6]byte)))
}
