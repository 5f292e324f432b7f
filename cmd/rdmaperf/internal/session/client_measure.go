package session

import (
	"context"

	"github.com/netverbs/netverbs/cmd/rdmaperf/internal/host"
	"github.com/netverbs/netverbs/cmd/rdmaperf/internal/workload"
)

// measure does one run, and records in r as much of it as there is.
func (t *clientTest) measure(stage string, limit workload.Limit, r *Result) error {
	stream := t.end.MeasureStream()
	t.server.send(message{Step: stepRun})
	if _, err := t.server.receive(t.Timeout, stepRunning); err != nil {
		return err
	}
	cpu := host.MeasureCPU()
	run := t.end.Start(limit, t.Watch != nil)
	over := t.watch(stage, workload.Limit{Count: limit.Count * int64(r.Lanes()), Duration: limit.Duration}, run.Progress)
	select {
	case <-run.Done():
	case <-t.server.ctx.Done():
	case <-t.interrupt.Done():
		run.Stop()
		t.server.send(message{Step: stepStop})
		select {
		case <-run.Done():
		case <-t.server.ctx.Done():
		}
	}
	over()
	r.Client.CPU = new(cpu())
	err := context.Cause(t.server.ctx)
	if err != nil {
		err = t.server.settle(err)
		_ = t.end.Close() // ends the run; the session's own Close reports this error
	}
	sent, roundTrip := run.Result()
	r.add(sent)
	r.RoundTrip = roundTrip
	if err != nil {
		return err
	}

	t.server.send(message{Step: stepEnd, Traffic: sent})
	patience := t.Timeout
	if r.Bidirectional {
		patience = 0 // the server may have much of its count still to send
	}
	ended, err := t.server.receive(patience, stepEnded)
	if err != nil {
		return err
	}
	if r.Bidirectional {
		r.Client.CPU = new(cpu())
		r.add(ended.Traffic)
	}
	r.Server, r.Client.Held, r.Client.Stream = ended.Party.sanitized(), new(host.Held()), stream()
	t.received += ended.Traffic.Messages
	err = t.end.AwaitVerified(t.server.ctx, t.received)
	r.Client.Verified = t.end.Verified()
	return err
}
