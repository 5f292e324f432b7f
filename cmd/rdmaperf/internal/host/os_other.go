//go:build !unix

package host

import (
	"os"
	"time"
)

func kernelRelease() string { return "unknown" }

func cpuTime() (user, system time.Duration) { return 0, 0 }

// IsTerminal is always false here.
func IsTerminal(*os.File) bool { return false }
