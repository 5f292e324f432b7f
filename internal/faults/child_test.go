//go:build linux

package faults

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netverbs/netverbs/internal/rdmatest"
	"github.com/netverbs/netverbs/transport"
)

// A report is what a child holds.
type report struct {
	transport.Totals
	VmPin int64
}

func toJSON[T any](value T) string {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return string(text)
}

// serverRole prints its address, and then a report for each line that it gets.
var serverRole = rdmatest.NewRole("server", func(args []string) error {
	var config transport.ListenConfig
	if err := json.Unmarshal([]byte(args[1]), &config); err != nil {
		return err
	}
	s, err := newService(args[0], config)
	if err != nil {
		return err
	}
	fmt.Println(s.Addr())
	for _, ok := rdmatest.ReadLine(); ok; _, ok = rdmatest.ReadLine() {
		fmt.Println(toJSON(report{transport.TotalStats(), rdmatest.PinnedBytes()}))
	}
	return errors.Join(s.stop(), awaitNothingHeld())
})

// awaitNothingHeld is a child's leak check.
func awaitNothingHeld() error {
	for giveUp := time.Now().Add(patience / 2); ; time.Sleep(10 * time.Millisecond) {
		held := report{transport.TotalStats(), rdmatest.PinnedBytes()}
		if held.Open == 0 && held.Pinned == 0 && held.VmPin == 0 {
			return nil
		}
		if time.Now().After(giveUp) {
			return fmt.Errorf("it leaks: %+v", held)
		}
	}
}

// A server is a service in another process.
type server struct {
	*rdmatest.Process
	t       *testing.T
	address string
}

func startServer(t *testing.T, config transport.ListenConfig) server {
	t.Helper()
	return startServerAs(t, serverRole, anyPort(t), config)
}

func startServerAs(t *testing.T, role rdmatest.Role, address string, config transport.ListenConfig) server {
	t.Helper()
	child := role.Start(t, address, toJSON(config))
	return server{child, t, child.ReadLine()}
}

func (s server) report() (r report) {
	s.t.Helper()
	s.WriteLine("")
	require.NoError(s.t, json.Unmarshal([]byte(s.ReadLine()), &r))
	return r
}

func (s server) pause() {
	s.t.Helper()
	s.Signal(syscall.SIGSTOP)
	var status syscall.WaitStatus
	_, err := syscall.Wait4(s.PID(), &status, syscall.WUNTRACED, nil)
	require.NoError(s.t, err)
	require.True(s.t, status.Stopped())
}

func (s server) resume() { s.Signal(syscall.SIGCONT) }

// finish has the server stop, and check itself for leaks.
func (s server) finish() {
	s.t.Helper()
	s.CloseInput()
	require.NoError(s.t, s.Wait())
}

// restlessRole dials without end, so that it dies in mid-handshake whenever it is killed.
var restlessRole = rdmatest.NewRole("restless client", func(args []string) error {
	fmt.Println("dialling")
	return together(8, func(int) error {
		for giveUp := time.Now().Add(patience); time.Now().Before(giveUp); {
			if err := visit(context.Background(), args[0]); err != nil {
				return err
			}
		}
		return nil
	})
})
