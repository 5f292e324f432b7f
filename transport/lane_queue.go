package transport

import (
	"context"
	"fmt"

	"github.com/netverbs/netverbs/verbs"
)

// postInTurn posts at least one transfer, or fails. It keeps its turn while it
// waits for room, or else a long batch would take every slot that comes free.
func (l *lane) postInTurn(ctx context.Context, op verbs.Op, transfers []Transfer) (n int, batch span, err error) {
	// A device that keeps up never makes the call wait, which is where ctx is seen otherwise.
	if err := ctx.Err(); err != nil {
		return 0, span{}, err
	}
	select {
	case l.postTurn <- struct{}{}:
	default:
		select {
		case l.postTurn <- struct{}{}:
		case <-ctx.Done():
			return 0, span{}, ctx.Err()
		}
	}
	defer func() { <-l.postTurn }()
	if l.posted >= laneDepth {
		if err := l.await(ctx, l.posted-laneDepth+1); err != nil {
			return 0, span{}, err
		}
	}
	return l.post(op, transfers)
}

// post posts as many transfers as there is room for.
func (l *lane) post(op verbs.Op, transfers []Transfer) (n int, batch span, err error) {
	n = min(len(transfers), laneBatch, laneDepth-int(l.posted-l.completed.Load()))
	batch = span{l.posted + 1, l.posted + uint64(n)}
	for i := range transfers[:n] {
		t := &transfers[i]
		place := t.Token.token.Place
		place.Addr += uint64(t.RemoteOffset)
		l.segments[i] = t.Buffer.mr.Segment(t.Offset, t.Length)
		l.requests[i] = verbs.SendRequest{ID: batch.first + uint64(i), Op: op, Local: l.segments[i : i+1], Remote: regionAt(place, t.Length)}
	}
	l.requests[n-1].Flags = verbs.Signaled
	l.posted = batch.last
	_, err = l.qp.PostSend(l.requests[:n]...)
	clear(l.segments[:n]) // they would keep closed buffers alive
	return n, batch, err
}

// await returns once the request with this number has completed.
func (l *lane) await(ctx context.Context, number uint64) (err error) {
	for l.completed.Load() < number {
		if err != nil {
			return err
		}
		var polls bool
		if polls, err = l.takePollTurn(ctx, number); polls {
			if l.completed.Load() < number {
				err = l.poll(ctx)
			}
			<-l.pollTurn
		}
	}
	return nil
}

// takePollTurn gives up when another's poll may have completed number, since the
// turn can pass to calls that wait for much later requests.
func (l *lane) takePollTurn(ctx context.Context, number uint64) (taken bool, err error) {
	select {
	case l.pollTurn <- struct{}{}:
		return true, nil
	default:
	}
	advanced := l.advanced.Load()
	if advanced == nil {
		if advanced = new(make(chan struct{})); !l.advanced.CompareAndSwap(nil, advanced) {
			return false, nil
		}
	}
	if l.completed.Load() >= number {
		return false, nil
	}
	select {
	case l.pollTurn <- struct{}{}:
		return true, nil
	case <-*advanced:
		return false, nil
	case <-ctx.Done():
		return false, ctx.Err()
	}
}

func (l *lane) announce() {
	if l.advanced.Load() != nil {
		close(*l.advanced.Swap(nil)) // only the holder of pollTurn clears it
	}
}

func (l *lane) poll(ctx context.Context) error {
	defer l.announce()
	n, err := l.cq.Wait(ctx, l.completions[:])
	for i := range l.completions[:n] {
		switch done := &l.completions[i]; done.Status {
		case verbs.StatusSuccess:
			l.completed.Store(done.ID)
		case verbs.StatusRemoteAccess, verbs.StatusRemoteInvalid:
			l.failAt(done.ID, fmt.Errorf("%w: %w", ErrToken, done.Status))
			return done.Status
		case verbs.StatusLocalProtection:
			l.failAt(done.ID, fmt.Errorf("the Buffer was closed under the call: %w", errClosed))
			return done.Status
		default:
			l.fail(failureOf(done.Status))
			return done.Status
		}
	}
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}
