package rdmatest

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"sync"
	"testing"
)

const (
	roleVariable    = "RDMATEST_ROLE"
	memlockVariable = "RDMATEST_MEMLOCK"
)

var (
	roles   = map[string]func(args []string) error{}
	mainRan bool
)

// A Role is a function that the test binary runs in a child process, in place of its tests.
//
//	var server = rdmatest.NewRole("server", func(args []string) error { ... })
//
//	func TestMain(m *testing.M) { rdmatest.Main(m) }
//
//	func TestX(t *testing.T) { address := server.Start(t).ReadLine(); ... }
//
// The function speaks to the test with fmt.Println and listens with ReadLine. The child exits
// as soon as it returns: with status 1, after printing it, if it returns an error.
type Role struct {
	name string
	env  []string
	uid  uint32
}

// NewRole registers a role under a unique name. Call it to initialize a package variable.
func NewRole(name string, run func(args []string) error) Role {
	if roles[name] != nil {
		panic("rdmatest: two roles are named " + name)
	}
	roles[name] = run
	return Role{name: name}
}

// Nobody is the user and group id that has no privileges.
const Nobody = 65534

// AsUser returns the role, set to start with this user and group id. That takes root, so the
// test needs RequireGuest.
func (r Role) AsUser(uid uint32) Role {
	r.uid = uid
	return r
}

// WithMemlock returns the role, set to run with this RLIMIT_MEMLOCK. Root ignores the limit:
// see AsUser.
func (r Role) WithMemlock(bytes uint64) Role {
	return r.WithEnv(memlockVariable + "=" + strconv.FormatUint(bytes, 10))
}

// WithEnv returns the role, with these NAME=value pairs added to its environment.
func (r Role) WithEnv(pairs ...string) Role {
	r.env = slices.Concat(r.env, pairs)
	return r
}

// Start runs the role in a new process.
func (r Role) Start(t testing.TB, args ...string) *Process {
	t.Helper()
	if !mainRan {
		t.Fatal("a package with roles needs: func TestMain(m *testing.M) { rdmatest.Main(m) }")
	}
	cmd := exec.Command(ownExecutable(), args...)
	// A race-enabled program otherwise sleeps for a second before it exits.
	race := "GORACE=atexit_sleep_ms=0 " + os.Getenv("GORACE")
	cmd.Env = slices.Concat(os.Environ(), []string{race, roleVariable + "=" + r.name}, r.env)
	if r.uid != 0 {
		runAs(cmd, r.uid)
	}
	return start(t, r.name, cmd)
}

// Main runs the role that this process was started for, or else the tests, and exits.
func Main(m *testing.M) {
	mainRan = true
	name := os.Getenv(roleVariable)
	if name == "" {
		os.Exit(m.Run())
	}
	if err := runRole(name); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func runRole(name string) error {
	run := roles[name]
	if run == nil {
		return fmt.Errorf("NewRole(%q) was not called before Main", name)
	}
	if bytes, err := strconv.ParseUint(os.Getenv(memlockVariable), 10, 64); err == nil {
		if err := limitLockedMemory(bytes); err != nil {
			return fmt.Errorf("set RLIMIT_MEMLOCK: %w", err)
		}
	}
	return run(os.Args[1:])
}

var input = sync.OnceValue(func() *bufio.Scanner { return bufio.NewScanner(os.Stdin) })

// ReadLine, in a role, waits for the test's next WriteLine. It returns false once the test has
// called CloseInput or has died.
func ReadLine() (string, bool) {
	ok := input().Scan()
	return input().Text(), ok
}
