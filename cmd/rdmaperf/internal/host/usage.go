package host

import (
	"os"
	"runtime/metrics"
	"strconv"
	"strings"
	"time"
)

// CPU is the processor time that this process used over a stretch of wall time.
type CPU struct {
	User    time.Duration `json:"user_ns"`
	System  time.Duration `json:"system_ns"`
	Percent float64       `json:"percent"` // of one core
}

// MeasureCPU starts a stretch, and returns the function that ends it.
func MeasureCPU() func() CPU {
	began := time.Now()
	userBefore, systemBefore := cpuTime()
	return func() CPU {
		user, system := cpuTime()
		used := CPU{User: user - userBefore, System: system - systemBefore}
		used.Percent = 100 * float64(used.User+used.System) / float64(max(time.Since(began), 1))
		return used
	}
}

// Resources is what this process holds. A nil field is unknown.
type Resources struct {
	Threads  int64  `json:"threads"`
	Files    *int64 `json:"fds,omitempty"`
	Pinned   *int64 `json:"pinned_bytes,omitempty"`
	Resident *int64 `json:"resident_bytes,omitempty"`
}

// Held returns the process's present Resources.
func Held() Resources {
	threads := []metrics.Sample{{Name: "/sched/threads/total:threads"}}
	metrics.Read(threads)
	held := Resources{Threads: int64(threads[0].Value.Uint64())}
	if files, err := os.ReadDir("/proc/self/fd"); err == nil {
		held.Files = new(int64(len(files) - 1)) // less the one that reads the list
	}
	status, _ := os.ReadFile("/proc/self/status") // empty without /proc
	for line := range strings.Lines(string(status)) {
		name, value, _ := strings.Cut(line, ":")
		number, err := strconv.ParseInt(strings.Trim(value, " \t\nkB"), 10, 64)
		switch {
		case err != nil:
		case name == "Threads":
			held.Threads = number
		case name == "VmPin":
			held.Pinned = new(number << 10)
		case name == "VmRSS":
			held.Resident = new(number << 10)
		}
	}
	return held
}
