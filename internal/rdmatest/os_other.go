//go:build !linux

package rdmatest

import (
	"errors"
	"os"
	"os/exec"
)

func ownExecutable() string { return os.Args[0] }

func runAs(cmd *exec.Cmd, _ uint32) { cmd.Err = errors.ErrUnsupported }

func limitLockedMemory(uint64) error { return errors.ErrUnsupported }

func (holdings) addKernelObjects() error { return nil }
