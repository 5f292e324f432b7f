//go:build linux

package faults

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"runtime"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netverbs/netverbs/internal/rdmatest"
	"github.com/netverbs/netverbs/transport"
	"github.com/netverbs/netverbs/verbs"
)

// greedyRole dials until that fails, and prints why. Then it closes one and dials again.
var greedyRole = rdmatest.NewRole("greedy client", func(args []string) error {
	var conns []*transport.Conn
	size, _ := strconv.Atoi(args[1])
	options := transport.Options{MinWindow: size}
	for len(conns) < 2000 {
		conn, err := order{Job: echo}.place(context.Background(), args[0], options)
		if err == nil {
			conns = append(conns, conn)
			continue
		}
		fmt.Printf("%d connections, and then %v\n", len(conns), err)
		if err = expect(err, syscall.ENOMEM); err != nil || len(conns) == 0 {
			return errors.Join(err, awaitNothingHeld())
		}
		// No window can grow now, which must only cost speed.
		if err := errors.Join(echoStream(conns[0], 64<<10, upTo(100_000)), conns[0].Close()); err != nil {
			return err
		}
		if conn, err = (order{Job: echo}).place(context.Background(), args[0], options); err != nil {
			return err
		}
		return ping(conn, 1)
	}
	return errors.New("the limit does not bind")
})

func TestTheLimitOnLockedMemoryIsNamed(t *testing.T) {
	rdmatest.CheckLeaks(t)
	rdmatest.RequireGuest(t)
	s := serve(t, anyPort(t), transport.ListenConfig{})
	for limit, window := range map[uint64]int{0: 0, 64 << 10: 0, 8 << 20: form(512<<10, 0)} {
		child := greedyRole.AsUser(nobody).WithMemlock(limit).Start(t, s.address(), strconv.Itoa(window))
		line := child.ReadLine()
		t.Log(line)
		assert.Regexp(t, fmt.Sprintf(`needs \d+ bytes .*RLIMIT_MEMLOCK is %d bytes`, limit), line)
		assert.Equal(t, limit == 0, line[0] == '0')
		require.NoError(t, child.Wait())
	}
}

func TestAListenerOutOfLockedMemorySaysSo(t *testing.T) {
	rdmatest.CheckLeaks(t)
	rdmatest.RequireGuest(t)
	const limit, pinnedByOne = 64 << 10, 8 << 10
	peer := startServerAs(t, serverRole.AsUser(nobody).WithMemlock(limit), anyPort(t), transport.ListenConfig{})
	conns := order{Job: echo}.placeMany(t, limit/pinnedByOne, peer.address, transport.Options{})
	err := visit(t.Context(), peer.address)
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
	require.ErrorContains(t, err, "RLIMIT_MEMLOCK")

	require.NoError(t, conns[0].Close())
	eventually(t, "the server has let go", func() bool { return peer.report().Open < int64(len(conns)) })
	require.NoError(t, visit(t.Context(), peer.address))
	peer.finish()
}

// newcomerRole prints how listening and dialling fail, perhaps in a new network namespace.
var newcomerRole = rdmatest.NewRole("newcomer", func(args []string) error {
	if len(args) > 2 {
		runtime.LockOSThread() // a namespace is a thread's, and exec spreads it to the process
		if err := syscall.Unshare(syscall.CLONE_NEWNET); err != nil {
			return err
		}
		return syscall.Exec("/proc/self/exe", os.Args[:3], os.Environ())
	}
	began := time.Now()
	_, listenErr := transport.Listen("rdma", args[0])
	_, dialErr := transport.Dial("rdma", args[1])
	for _, err := range []error{listenErr, dialErr} {
		fmt.Printf("prompt=%v nodevice=%v permission=%v %v\n",
			time.Since(began) < lingerBound, errors.Is(err, verbs.ErrNoDevice), errors.Is(err, fs.ErrPermission), err)
	}
	return nil
})

func TestAContainerIsToldWhatItLacks(t *testing.T) {
	rdmatest.CheckLeaks(t)
	rdmatest.RequireGuest(t)
	const nodes, noDevice = "/dev/infiniband", "^prompt=true nodevice=true permission=false .*"
	address := serve(t, anyPort(t), transport.ListenConfig{}).address()
	check := func(t *testing.T, child *rdmatest.Process, pattern string) {
		t.Helper()
		assert.Regexp(t, pattern, child.ReadLine())
		assert.Regexp(t, pattern, child.ReadLine())
		require.NoError(t, child.Wait())
	}
	t.Run("new namespace", func(t *testing.T) {
		check(t, newcomerRole.Start(t, ":0", address, "unshare"), noDevice+"network namespace")
	})
	t.Run("loopback", func(t *testing.T) {
		check(t, newcomerRole.Start(t, "127.0.0.1:0", "127.0.0.1:7000"), noDevice+"loopback")
	})
	t.Run("no nodes", func(t *testing.T) {
		require.NoError(t, os.Rename(nodes, nodes+".hidden"))
		t.Cleanup(func() { assert.NoError(t, os.Rename(nodes+".hidden", nodes)) })
		check(t, newcomerRole.Start(t, ":0", address), noDevice+nodes)
	})
	for _, node := range []string{"rdma_cm", "uverbs0"} {
		t.Run("unreadable "+node, func(t *testing.T) {
			require.NoError(t, os.Chmod(nodes+"/"+node, 0o600))
			t.Cleanup(func() { assert.NoError(t, os.Chmod(nodes+"/"+node, 0o666)) })
			check(t, newcomerRole.AsUser(nobody).Start(t, anyPort(t), address), "^prompt=true nodevice=false permission=true .*"+node)
		})
	}
}

func TestTheDeviceIsRemovedUnderTraffic(t *testing.T) {
	rdmatest.CheckLeaks(t)
	rdmatest.RequireGuest(t)
	name, iface := rdmatest.DeviceName(t), rdmatest.Interface(t)
	wildcard := serve(t, ":0", transport.ListenConfig{})
	address := netip.AddrPortFrom(rdmatest.Addr(t), netip.MustParseAddrPort(wildcard.address()).Port()).String()
	for range form(1, 8) {
		bound := listen(t, transport.ListenConfig{})
		conns := order{Job: echo}.placeMany(t, 3, address, transport.Options{})
		lender := order{Job: lend, Size: 64 << 10}.placeOne(t, address, transport.Options{})
		transfer, err := borrow(lender)
		require.NoError(t, err)
		calls := []<-chan outcome{
			start(func() error { return readByte(conns[0]) }),
			start(func() error { return echoStream(conns[1], 64<<10, always) }),
			start(func() (err error) {
				for err == nil {
					err = lender.ReadRemote(t.Context(), transfer)
				}
				return err
			}),
		}
		accepter := start(func() error { _, err := bound.Accept(); return err })
		eventually(t, "traffic flows", func() bool { return conns[1].Stats().BytesRead > 0 && lender.Stats().RemoteBytesRead > 0 })

		// It finishes with no Close from us, and without a call on conns[2].
		rdmatest.Run(t, "rdma", "link", "delete", name)
		removed := time.Now()
		rdmatest.Run(t, "rdma", "link", "add", name, "type", "rxe", "netdev", iface)
		require.ErrorIs(t, within(t, atOnce, removed, accepter), verbs.ErrDeviceRemoved)
		for _, call := range append(calls, start(func() error { return readByte(conns[2]) })) {
			// The end that is removed first may disconnect the other.
			if err := within(t, time.Since(removed)+atOnce, removed, call); !errors.Is(err, syscall.ECONNRESET) {
				require.ErrorIs(t, err, verbs.ErrDeviceRemoved)
			}
		}
		awaitDevice(t)
		require.NoError(t, visit(t.Context(), address))
	}
}

func awaitDevice(t *testing.T) {
	eventually(t, "the new device has its address", func() bool { _, _, err := verbs.FindByAddr(rdmatest.Addr(t)); return err == nil })
}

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
