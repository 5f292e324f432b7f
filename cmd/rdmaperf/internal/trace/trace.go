// Package trace watches another process's RDMA system calls with eBPF. It
// assembles its programs at run time, so it needs no compiler.
package trace

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/netverbs/netverbs/cmd/rdmaperf/internal/histogram"
)

// A Sample is what a process did over some time.
type Sample struct {
	Elapsed          time.Duration    `json:"elapsed_ns"`
	Commands         []Command        `json:"commands"`
	CompletionEvents int64            `json:"completion_events"`
	CMEvents         map[string]int64 `json:"cm_events"`
	// Delay runs from the kernel's raising a completion event to the process's reading it.
	Delay *histogram.Summary `json:"completion_delay,omitempty"`
}

// A Command is the calls of one verbs or connection manager command.
type Command struct {
	Name   string        `json:"name"`
	Calls  int64         `json:"calls"`
	Errors int64         `json:"errors"`
	Mean   time.Duration `json:"mean_ns"`
	P50    time.Duration `json:"p50_ns"`
	P99    time.Duration `json:"p99_ns"`
	Max    time.Duration `json:"max_ns"`
}

// A source is where in the kernel something was counted.
type source uint32

const (
	fromMethod       source = iota + 1 // id is object<<16 | method
	fromWriteCommand                   // by write(), or inside an ioctl
	fromCMCommand
	fromCMEvent
	fromTimedEvent
	fromUntimedEvent // raised before tracing began, or behind another of its CQ
)

// key and tally are the kernel's map of counters, which only ever grow.
type key struct {
	Source source
	ID     uint32
	// Bucket is the duration in nanoseconds, rounded down to bucketBits bits.
	Bucket uint64
}

type tally struct{ Count, Errors, Nanoseconds uint64 }

const bucketBits = 5

// A Snapshot is the counters at one moment. The zero Snapshot is the start.
type Snapshot struct {
	at      time.Duration
	tallies map[key]tally
}

// Since returns what happened between an earlier snapshot and s.
func (s Snapshot) Since(earlier Snapshot) Sample {
	sample := Sample{Elapsed: s.at - earlier.at, Commands: []Command{}, CMEvents: map[string]int64{}}
	var delay histogram.Histogram
	times, failures := map[string]*histogram.Histogram{}, map[string]int64{}
	for k, now := range s.tallies {
		before := earlier.tallies[k]
		count := int64(now.Count - before.Count)
		if count == 0 {
			continue
		}
		// A tally can be read between its two additions, so its mean is held to its bucket.
		mean := (now.Nanoseconds - before.Nanoseconds) / uint64(count)
		typical := time.Duration(min(max(mean, k.Bucket), k.Bucket+k.Bucket>>(bucketBits-1)))
		switch k.Source {
		case fromCMEvent:
			sample.CMEvents[k.name()] += count
		case fromTimedEvent:
			delay.AddMany(typical, count)
			sample.CompletionEvents += count
		case fromUntimedEvent:
			sample.CompletionEvents += count
		case fromMethod, fromWriteCommand, fromCMCommand:
			name := k.name()
			if times[name] == nil {
				times[name] = new(histogram.Histogram)
			}
			times[name].AddMany(typical, count)
			failures[name] += int64(now.Errors - before.Errors)
		}
	}
	sample.Delay = delay.Summary()
	for _, name := range slices.Sorted(maps.Keys(times)) {
		t := times[name].Summary()
		sample.Commands = append(sample.Commands, Command{
			Name: name, Calls: t.Count, Errors: failures[name], Mean: t.Mean, P50: t.P50, P99: t.P99, Max: t.Max,
		})
	}
	slices.SortStableFunc(sample.Commands, func(a, b Command) int { return cmp.Compare(b.Calls, a.Calls) })
	return sample
}
