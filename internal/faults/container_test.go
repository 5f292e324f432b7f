//go:build linux

package faults

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netverbs/netverbs/internal/rdmatest"
	"github.com/netverbs/netverbs/transport"
	"github.com/netverbs/netverbs/verbs"
)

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
			check(t, newcomerRole.AsUser(rdmatest.Nobody).Start(t, anyPort(t), address), "^prompt=true nodevice=false permission=true .*"+node)
		})
	}
}
