//go:build unix

package host

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

func kernelRelease() string {
	var name unix.Utsname
	_ = unix.Uname(&name) // fails only on a bad pointer
	return unix.ByteSliceToString(name.Release[:])
}

func cpuTime() (user, system time.Duration) {
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_SELF, &usage) // fails only on a bad pointer
	return time.Duration(usage.Utime.Nano()), time.Duration(usage.Stime.Nano())
}

// IsTerminal reports whether f is a terminal that understands escape sequences.
func IsTerminal(f *os.File) bool {
	_, err := unix.IoctlGetWinsize(int(f.Fd()), unix.TIOCGWINSZ)
	return err == nil && os.Getenv("TERM") != "dumb"
}
