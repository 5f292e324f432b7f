package rdmatest

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"
)

// patience bounds every wait on another process or guest. Emulation on a busy machine is slow.
const patience = 2 * time.Minute

// Run runs a program to its end and returns what it printed. It fails the test if the program
// fails or takes over two minutes. It may be called from a cleanup.
func Run(t testing.TB, program string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.WaitDelay = time.Second
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, output)
	}
	return string(output)
}

// A Process is a running child. It is killed when the test ends, and its output is logged if
// the test failed. A method that waits fails the test after two minutes, so call the methods
// from the test's goroutine.
type Process struct {
	t      testing.TB
	name   string
	cmd    *exec.Cmd
	stdin  io.WriteCloser
	stdout capture
	stderr capture
	taken  int           // bytes of stdout that ReadLine has returned
	exited chan struct{} // closed once err is set and all output is in
	err    error
}

// StartProgram starts an installed program, such as rping, as a peer. Its standard output is
// line-buffered, so that ReadLine sees a C program's lines as they are printed.
func StartProgram(t testing.TB, program string, args ...string) *Process {
	t.Helper()
	if _, err := exec.LookPath(program); err != nil {
		t.Fatalf("%v; hack/test installs the programs that tests use", err)
	}
	return start(t, program, exec.Command("stdbuf", append([]string{"-oL", program}, args...)...))
}

// StartHeld starts a process that becomes the shell command on its first line of input, so
// that a tracer can attach before the command has done anything.
func StartHeld(t testing.TB, command string) *Process {
	t.Helper()
	p := StartProgram(t, "sh", "-c", "echo held; read line; exec "+command)
	p.WaitFor("held")
	return p
}

func start(t testing.TB, name string, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, name: name, cmd: cmd, exited: make(chan struct{})}
	p.stdout.grew = make(chan struct{}, 1)
	cmd.Stdout, cmd.Stderr = &p.stdout, &p.stderr
	cmd.WaitDelay = 10 * time.Second // a grandchild may keep the pipes open
	var err error
	if p.stdin, err = cmd.StdinPipe(); err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatalf("start %s: %v", name, err)
	}
	go func() {
		p.err = cmd.Wait()
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() {
			t.Logf("%s (%v) printed:\n%s", name, cmd.ProcessState, p.Output())
		}
	})
	return p
}

// PID returns the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// WriteLine sends a line to the process's standard input.
func (p *Process) WriteLine(line string) {
	p.t.Helper()
	if _, err := fmt.Fprintln(p.stdin, line); err != nil {
		p.t.Fatalf("write to %s: %v", p.name, err)
	}
}

// CloseInput ends the process's standard input.
func (p *Process) CloseInput() { _ = p.stdin.Close() }

// ReadLine waits for the next line of standard output, and returns it without its newline.
// It fails the test if the process exits first.
func (p *Process) ReadLine() string {
	p.t.Helper()
	return p.WaitFor("")
}

// WaitFor reads lines up to the first that contains text, and returns that one.
func (p *Process) WaitFor(text string) string {
	p.t.Helper()
	timeout := time.After(patience)
	for exited := false; ; {
		if line, ok := p.stdout.lineAt(p.taken); ok {
			if p.taken += len(line) + 1; strings.Contains(line, text) {
				return line
			}
			continue
		}
		if exited {
			p.t.Fatalf("%s ended (%v) before it printed a line with %q", p.name, p.cmd.ProcessState, text)
		}
		select {
		case <-p.stdout.grew:
		case <-p.exited:
			exited = true
		case <-timeout:
			p.t.Fatalf("%s printed no line with %q in %v", p.name, text, patience)
		}
	}
}

// Output returns all that the process has printed so far: standard output, then standard error.
func (p *Process) Output() string { return p.stdout.String() + p.stderr.String() }

// Signal sends a signal, and does not wait for its effect.
func (p *Process) Signal(signal os.Signal) {
	p.t.Helper()
	if err := p.cmd.Process.Signal(signal); err != nil {
		p.t.Fatalf("signal %s: %v", p.name, err)
	}
}

// Kill ends the process with SIGKILL, if it is still running, and waits until it has gone.
func (p *Process) Kill() {
	p.t.Helper()
	_ = p.cmd.Process.Kill()
	_ = p.Wait()
}

// Wait waits for the process to exit. The error is nil for status 0, else an *exec.ExitError.
func (p *Process) Wait() error {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(patience):
		p.t.Fatalf("%s did not exit in %v", p.name, patience)
	}
	return p.err
}

// A capture keeps all of a stream, so that a child never blocks on a test that is not reading.
type capture struct {
	mu   sync.Mutex
	data []byte
	grew chan struct{}
}

func (c *capture) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.data = append(c.data, p...)
	select {
	case c.grew <- struct{}{}:
	default:
	}
	return len(p), nil
}

func (c *capture) String() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return string(c.data)
}

func (c *capture) lineAt(offset int) (string, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	line, _, ok := bytes.Cut(c.data[offset:], []byte("\n"))
	return string(line), ok
}
