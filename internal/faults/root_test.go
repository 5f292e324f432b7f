//go:build linux

package faults

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netverbs/netverbs/internal/rdmatest"
	"github.com/netverbs/netverbs/transport"
)

// daemonRole listens on a privileged port, drops root, and only then accepts and dials.
var daemonRole = rdmatest.NewRole("daemon", func(args []string) error {
	s, err := newService(args[0], transport.ListenConfig{})
	if err != nil {
		return err
	}
	if err := errors.Join(syscall.Setgid(nobody), syscall.Setuid(nobody)); err != nil {
		return err
	}
	fmt.Println(s.Addr())
	err = together(form(20, 100), func(int) error { return visit(context.Background(), args[1]) })
	rdmatest.ReadLine()
	return errors.Join(err, s.stop(), awaitNothingHeld())
})

func TestAProgramDropsRoot(t *testing.T) {
	rdmatest.CheckLeaks(t)
	rdmatest.RequireGuest(t)
	s := serve(t, anyPort(t), transport.ListenConfig{})
	child := daemonRole.Start(t, netip.AddrPortFrom(rdmatest.Addr(t), 80).String(), s.address())
	require.NoError(t, visit(t.Context(), child.ReadLine()))
	child.CloseInput()
	require.NoError(t, child.Wait())
}
