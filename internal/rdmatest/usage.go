package rdmatest

import (
	"fmt"
	"strings"
)

// Threads returns the number of this process's OS threads. It panics without /proc.
func Threads() int { return int(statusField("Threads")) }

// PinnedBytes returns how much of this process's memory is pinned (VmPin).
// It panics without /proc.
func PinnedBytes() int64 { return statusField("VmPin") << 10 }

func statusField(name string) int64 {
	var value int64
	_, rest, _ := strings.Cut(readLine("/proc/self/status"), "\n"+name+":")
	if _, err := fmt.Sscan(rest, &value); err != nil {
		panic(fmt.Sprintf("rdmatest: no %s in /proc/self/status: %v", name, err))
	}
	return value
}
