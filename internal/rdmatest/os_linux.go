package rdmatest

import (
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

// ownExecutable names this program even for a user who may not enter its folder.
func ownExecutable() string { return "/proc/self/exe" }

func runAs(cmd *exec.Cmd, uid uint32) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
}

func limitLockedMemory(bytes uint64) error {
	return unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: bytes, Max: bytes})
}
