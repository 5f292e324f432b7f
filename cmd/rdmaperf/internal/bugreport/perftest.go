package bugreport

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"slices"
	"strings"
	"time"
)

// Perftest returns a step that runs one of perftest's programs against itself, on this machine.
func Perftest(limit time.Duration, program string, args ...string) Step {
	return Step{
		Name: program, Command: program + " " + strings.Join(args, " "), Limit: limit, Foreign: true,
		Run: func(ctx context.Context) (string, error) {
			path, err := exec.LookPath(program)
			if err != nil {
				return "", fmt.Errorf("perftest is not installed: %w", errors.ErrUnsupported)
			}
			port, err := freePort()
			if err != nil {
				return "", err
			}
			return runPair(ctx, path, slices.Concat(args, []string{"-p", port}))
		},
	}
}

// freePort returns a port that is free on every address, because perftest's server binds them all.
func freePort() (string, error) {
	listener, err := net.Listen("tcp", ":0")
	if err != nil {
		return "", err
	}
	defer listener.Close()
	_, port, err := net.SplitHostPort(listener.Addr().String())
	return port, err
}

// runPair returns the client's output, and after a failure the server's too.
func runPair(ctx context.Context, path string, args []string) (string, error) {
	serving, stop := context.WithCancel(ctx)
	defer stop()
	server, serverOutput := command(serving, path, args...)
	if err := server.Start(); err != nil {
		return "", err
	}
	served := make(chan struct{})
	go func() {
		_ = server.Wait() // the client's outcome is the test's
		close(served)
	}()
	output, err := runClient(ctx, path, append(args, "127.0.0.1"), served)
	stop()
	<-served
	if err != nil {
		output += "Its server said:\n" + serverOutput.String()
	}
	return output, err
}

// runClient tries again while the server is starting, which gives no sign when it listens.
func runClient(ctx context.Context, path string, args []string, served <-chan struct{}) (string, error) {
	const tries, pause = 50, 200 * time.Millisecond
	for try := 1; ; try++ {
		time.Sleep(pause)
		client, output := command(ctx, path, args...)
		err := client.Run()
		select {
		case <-served:
		default:
			if err != nil && try < tries && strings.Contains(output.String(), "Couldn't connect") {
				continue
			}
		}
		return output.String(), err
	}
}
