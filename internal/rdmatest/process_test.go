//go:build linux

package rdmatest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

var (
	echo = NewRole("echo", func(args []string) error {
		for line, ok := ReadLine(); ok; line, ok = ReadLine() {
			fmt.Println(args, line)
		}
		return errors.New("input ended")
	})
	identify = NewRole("identify", func([]string) error {
		var limit unix.Rlimit
		err := unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit)
		fmt.Println(os.Getuid(), os.Getgid(), limit.Cur, os.Getenv("COLOUR"))
		return err
	})
)

func TestRoleConversation(t *testing.T) {
	CheckLeaks(t)
	child := echo.Start(t, "-a", "b")
	for _, line := range []string{"one", "two", "three"} {
		child.WriteLine(line)
	}
	assert.Equal(t, "[-a b] one", child.ReadLine())
	assert.Equal(t, "[-a b] three", child.WaitFor("three"))
	child.CloseInput()
	require.EqualError(t, child.Wait(), "exit status 1")
	assert.Contains(t, child.Output(), "echo: input ended")
}

func TestRoleWithUserAndLimit(t *testing.T) {
	RequireGuest(t)
	child := identify.AsUser(Nobody).WithMemlock(0).WithEnv("COLOUR=red").Start(t)
	assert.Equal(t, "65534 65534 0 red", child.ReadLine())
	require.NoError(t, child.Wait())
}

func TestSignalReachesTheChild(t *testing.T) {
	child := echo.Start(t)
	child.Signal(unix.SIGTERM)
	require.EqualError(t, child.Wait(), "signal: terminated")
}

func TestChildIsKilledAtCleanup(t *testing.T) {
	CheckLeaks(t)
	var child *Process
	v := judge(t, func(v testing.TB) {
		child = echo.Start(v)
		child.Signal(unix.SIGSTOP)
	})
	assert.Empty(t, v.failure)
	var exit *exec.ExitError
	require.ErrorAs(t, child.Wait(), &exit)
	assert.EqualError(t, exit, "signal: killed")
}

func TestProgramFailuresFailTheTest(t *testing.T) {
	for want, body := range map[string]func(testing.TB){
		"exit status 3\nwhy":    func(v testing.TB) { Run(v, "sh", "-c", "echo why; exit 3") },
		"ended (exit status 0)": func(v testing.TB) { StartProgram(v, "echo", "no").WaitFor("yes") },
		"hack/test installs":    func(v testing.TB) { StartProgram(v, "/no/such/program") },
	} {
		assert.Contains(t, judge(t, body).failure, want)
	}
}
