package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/netverbs/netverbs/cmd/rdmaperf/internal/report"
	"github.com/netverbs/netverbs/cmd/rdmaperf/internal/trace"
	"github.com/netverbs/netverbs/cmd/rdmaperf/internal/units"
)

// A traceLine is the JSON form of one interval, or of the total.
type traceLine struct {
	PID   int       `json:"pid"`
	Time  time.Time `json:"time"`
	Total bool      `json:"total"`
	trace.Sample
}

type tracing struct {
	pid             int
	interval, limit time.Duration
	histograms      bool
	format          *report.Format
}

func declareTrace(f *flags) action {
	t := tracing{interval: time.Second}
	f.add("-pid N", "the process to trace", number(&t.pid, 1, math.MaxInt32))
	f.add("-interval TIME", "time between reports (default 1s)", duration(&t.interval, 10*time.Millisecond))
	f.add("-D, -duration TIME", "stop after this long (default at Ctrl-C, or when the process exits)", duration(&t.limit, time.Millisecond))
	f.add("-histogram", "draw one for every interval, not only for the total", boolean(&t.histograms))
	t.format = f.format()
	return func(ctx context.Context, c console, _ string) error {
		if t.pid == 0 {
			return usagef("-pid must name the process to trace")
		}
		tracer, err := trace.Attach(t.pid)
		if err != nil {
			return err
		}
		fmt.Fprintf(c.err, "tracing process %d, %q; Ctrl-C stops\n", t.pid, tracer.Name)
		if !tracer.CM {
			fmt.Fprintln(c.err, "rdma_ucm is not loaded, so the connection manager is not traced")
		}
		return errors.Join(t.follow(ctx, c, tracer), tracer.Close())
	}
}

func (t *tracing) follow(ctx context.Context, c console, tracer *trace.Tracer) error {
	if t.limit > 0 {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, t.limit)
		defer cancel()
	}
	ticker := time.NewTicker(t.interval)
	defer ticker.Stop()
	var last trace.Snapshot
	for over := false; !over; {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			over = true
		case <-tracer.Exited:
			over = true
		}
		now, err := tracer.Snapshot()
		if err != nil {
			return err
		}
		// JSON's intervals add up to the total; a person is spared the last scrap.
		if !over || *t.format == report.JSON {
			t.print(c, now.Since(last), false)
		}
		last = now
	}
	t.print(c, last.Since(trace.Snapshot{}), true)
	return nil
}

func (t *tracing) print(c console, sample trace.Sample, total bool) {
	switch now := time.Now(); {
	case *t.format == report.JSON:
		report.Line(c.out, traceLine{PID: t.pid, Time: now, Total: total, Sample: sample})
	case total:
		report.Sample(c.out, "total in "+units.Duration(sample.Elapsed), sample, true)
	default:
		report.Sample(c.out, now.Format(time.TimeOnly), sample, t.histograms)
	}
}
