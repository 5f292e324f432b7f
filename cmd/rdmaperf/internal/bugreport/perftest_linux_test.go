package bugreport

import (
	"net"
	"testing"

	"github.com/stretchr/testify/require"
)

// The kernel draws from about 7,000 ports, so a search of one address would meet some 28 of these.
func TestPerftestsPortIsFreeOnEveryAddress(t *testing.T) {
	held := make(map[string]bool)
	for range 100 {
		listener, err := net.Listen("tcp4", "127.0.0.2:0")
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, listener.Close()) })
		_, port, err := net.SplitHostPort(listener.Addr().String())
		require.NoError(t, err)
		held[port] = true
	}
	for range 2000 {
		port, err := freePort()
		require.NoError(t, err)
		require.False(t, held[port], "port %s is in use on 127.0.0.2", port)
	}
}
