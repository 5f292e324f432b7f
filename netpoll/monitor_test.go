//go:build linux

package netpoll_test

import (
	"context"
	"runtime"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/netverbs/netverbs/internal/rdmatest"
	"github.com/netverbs/netverbs/netpoll"
)

// An alarm is a timer of the kernel's. Like a completion, it wakes a process in which nothing runs.
type alarm struct {
	*netpoll.FD
	number int
}

func newAlarm(t *testing.T) alarm {
	t.Helper()
	number, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC)
	require.NoError(t, err)
	fd, err := netpoll.New(number, "alarm")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, fd.Close()) })
	return alarm{fd, number}
}

func (a alarm) set(t *testing.T, after time.Duration) {
	t.Helper()
	require.NoError(t, unix.TimerfdSettime(a.number, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(after.Nanoseconds())}, nil))
}

// rang reads an alarm by a raw system call, which the runtime does not see.
func rang(fd uintptr) bool {
	var times uint64
	_, _, errno := unix.RawSyscall(unix.SYS_READ, fd, uintptr(unsafe.Pointer(&times)), unsafe.Sizeof(times))
	return errno == 0
}

// isPreempted computes until another goroutine has run. Nothing but preemption lets one, on one processor.
// The limit is far below the minute for which the runtime's monitor sleeps.
func isPreempted() bool {
	var ran atomic.Bool
	go ran.Store(true)
	for began := time.Now(); !ran.Load(); {
		if time.Since(began) > 10*time.Second {
			return false
		}
	}
	return true
}

func TestAGoroutineThatAnEventWokeIsPreempted(t *testing.T) {
	rdmatest.CheckLeaks(t)
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	const long, short = 100 * time.Millisecond, 3 * time.Millisecond
	for name, pauses := range map[string][]time.Duration{
		"after a long pause":      {long},
		"soon after another":      {long, short},
		"after a series of them":  {long, short, short, short, short, short},
		"after a pause once more": {long, short, long},
	} {
		t.Run(name, func(t *testing.T) {
			a := newAlarm(t)
			for _, pause := range pauses {
				a.set(t, pause)
				require.NoError(t, a.Wait(context.Background(), rang))
			}
			require.True(t, isPreempted())
		})
	}

	// The reader of a shared channel hands an event on, and parks again without returning.
	t.Run("by way of another's Wait", func(t *testing.T) {
		a := newAlarm(t)
		events, result := make(chan struct{}, 1), make(chan error, 1)
		go func() {
			result <- a.Wait(context.Background(), func(fd uintptr) bool {
				if rang(fd) {
					events <- struct{}{}
				}
				return false
			})
		}()
		a.set(t, long)
		receive(t, events)
		preempted := isPreempted()
		a.Interrupt()
		require.ErrorIs(t, receive(t, result), netpoll.ErrInterrupted)
		require.True(t, preempted)
	})
}
