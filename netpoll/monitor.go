package netpoll

import (
	"sync/atomic"
	"time"
)

// monitorInterval is the longest that the runtime's monitor sleeps after an event. It is Go's time slice.
const monitorInterval = 10 * time.Millisecond

// monitorDue is set while monitorTimer is pending.
var monitorDue atomic.Bool

// monitorTimer is not made on first use: one from a bubble of testing/synctest could not be reset outside it.
var monitorTimer = func() *time.Timer {
	timer := time.AfterFunc(time.Hour, func() { monitorDue.Store(false) })
	timer.Stop()
	return timer
}()

// keepMonitorRunning ensures that the goroutines that an event wakes can be preempted.
//
// That is the work of the runtime's monitor thread, sysmon. In an idle process it sleeps until the next timer,
// for up to a minute. The poller does not wake it, and neither does a raw system call. An ordinary one does, but
// at the price of a thread switch. So one is made in each interval, and a timer keeps the sleep short in between.
func keepMonitorRunning() {
	if monitorDue.Load() || monitorDue.Swap(true) {
		return
	}
	monitorTimer.Reset(monitorInterval)
	wakeMonitor()
}

// A reader is what the poller calls for a Wait.
type reader struct {
	try  func(fd uintptr) bool // the caller's
	read func(fd uintptr) bool // made once, so that Wait does not allocate
}

func newReader() *reader {
	r := new(reader)
	r.read = func(fd uintptr) bool {
		keepMonitorRunning()
		return r.try(fd)
	}
	return r
}
