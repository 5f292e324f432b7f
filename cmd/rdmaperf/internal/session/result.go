package session

import (
	"time"

	"github.com/netverbs/netverbs/cmd/rdmaperf/internal/histogram"
	"github.com/netverbs/netverbs/cmd/rdmaperf/internal/host"
	"github.com/netverbs/netverbs/cmd/rdmaperf/internal/workload"
)

// A Result is one test's report. Its JSON form is a promise to scripts: fields
// may be added, but none renamed or given another meaning.
type Result struct {
	workload.Spec
	Op string `json:"op,omitempty"`

	Messages int64         `json:"messages"`
	Elapsed  time.Duration `json:"elapsed_ns"`
	Rate     float64       `json:"messages_per_second"`
	Gbps     float64       `json:"gigabits_per_second"`

	RoundTrip *histogram.Summary `json:"round_trip,omitempty"`
	Setup     *Setup             `json:"setup,omitempty"`

	Client *Party `json:"client,omitempty"`
	Server *Party `json:"server,omitempty"`

	Interrupted bool   `json:"interrupted,omitempty"`
	Error       string `json:"error,omitempty"`
}

// Setup is the opening of the idle connections.
type Setup struct {
	Connections int64              `json:"connections"`
	Elapsed     time.Duration      `json:"elapsed_ns"`
	Rate        float64            `json:"connections_per_second"`
	Dial        *histogram.Summary `json:"dial,omitempty"`
}

// A Party is one end's machine, and what the test cost it.
type Party struct {
	host.Info
	Link *host.Link `json:"link,omitempty"`
	CPU  *host.CPU  `json:"cpu,omitempty"`
	// Before is from before the first connection, and Held from the end of the run.
	Before   *host.Resources       `json:"before,omitempty"`
	Held     *host.Resources       `json:"held,omitempty"`
	Stream   *workload.StreamStats `json:"stream,omitempty"`
	Verified int64                 `json:"verified_messages,omitempty"`
	// Shared means that the figures include the server's work for other clients.
	Shared bool `json:"shared,omitempty"`
}

func newParty(spec workload.Spec) *Party {
	if spec.Idle > 0 {
		tidyHeap() // or an earlier test's garbage would hide what the connections take
	}
	return &Party{Info: host.Describe(), Before: new(host.Held())}
}

// sanitized makes a server's description safe to print.
func (p *Party) sanitized() *Party {
	if p == nil {
		return nil
	}
	texts := []*string{&p.Name, &p.Kernel, &p.OS, &p.Arch, &p.Version, &p.GoVersion}
	if l := p.Link; l != nil {
		texts = append(texts, &l.Device, &l.Driver, &l.Firmware, &l.Interface)
		l.Address = l.Address.WithZone(printable(l.Address.Zone()))
	}
	for _, text := range texts {
		*text = printable(*text)
	}
	return p
}

// add counts one direction. Each is timed by its sender, and the rates add up.
func (r *Result) add(traffic workload.Traffic) {
	r.Messages += traffic.Messages
	r.Elapsed = max(r.Elapsed, traffic.Elapsed)
	r.Rate += traffic.Rate()
	r.Gbps = r.Rate * float64(r.Size) * 8 / 1e9
}

// Measured reports whether there is anything to show.
func (r *Result) Measured() bool {
	return r.Messages > 0 || r.Test == workload.Connections && r.Setup != nil
}
