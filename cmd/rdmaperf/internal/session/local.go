package session

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
)

// LocalCommand is the first argument of a server that a client starts for
// itself. The program must then pass the second to [ServeParent].
const LocalCommand = "serve-parent"

// ServeParent runs one test, with no caps, for the client on standard input.
func ServeParent(address string) error {
	local, err := netip.ParseAddr(address)
	if err != nil {
		return err
	}
	conn, err := net.FileConn(os.Stdin)
	if err != nil {
		return fmt.Errorf("%s is only for rdmaperf to run: %w", LocalCommand, err)
	}
	os.Stdin.Close() // so that closing conn hangs up
	new(Server).ServeConn(context.Background(), conn, local)
	return nil
}
