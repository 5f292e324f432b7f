package transport

import (
	"context"
	"net"
)

type dialResult struct {
	conn net.Conn
	err  error
}

// startDial dials on a goroutine of its own. Once ctx has ended, the result need not be taken.
func startDial(ctx context.Context, dial func(context.Context) (net.Conn, error)) <-chan dialResult {
	results := make(chan dialResult)
	go func() {
		growStack()
		conn, err := dial(ctx)
		select {
		case results <- dialResult{conn, err}:
		case <-ctx.Done():
			if err == nil {
				_ = conn.Close() // nobody had it, and it has carried nothing
			}
		}
	}()
	return results
}

// withoutFallback returns as soon as ctx ends. Undoing a dial takes kernel
// commands, which in a burst queue behind those of all the others.
func (call *dialCall) withoutFallback(ctx context.Context) (net.Conn, error) {
	select {
	case result := <-startDial(ctx, call.overRDMA):
		return result.conn, result.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
