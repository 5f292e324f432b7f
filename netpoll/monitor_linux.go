package netpoll

import "golang.org/x/sys/unix"

// wakeMonitor makes an ordinary system call that does nothing. unix.Getpid would make a raw one.
func wakeMonitor() { _, _, _ = unix.Syscall(unix.SYS_GETPID, 0, 0, 0) }
