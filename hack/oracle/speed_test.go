package oracle

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netverbs/netverbs/internal/provider/mlx5/mlx5sim"
	"github.com/netverbs/netverbs/verbs"
)

// As in libmlx5/speed.c. A round is too short for the scheduler to spoil many,
// so the medians hold on a busy machine.
const requestsInRound, rounds = 256, 201

// A workload is a batch of equal requests. If it has no send, they are receives.
type workload struct {
	name   string
	size   int
	send   func(*verbs.MR) verbs.SendRequest
	opcode uint8 // the card's
	blocks int   // in each send
}

func write(mr *verbs.MR) verbs.SendRequest {
	return verbs.SendRequest{Op: verbs.OpWriteImm, Flags: verbs.Signaled, Local: []verbs.Segment{mr.Segment(0, 64)}, Remote: mr.Remote()}
}

func inlineSend(*verbs.MR) verbs.SendRequest {
	return verbs.SendRequest{Op: verbs.OpSend, Flags: verbs.Signaled, Inline: make([]byte, 64)}
}

var workloads = []workload{
	{"write/1", 1, write, 0x09, 1}, {"write/16", 16, write, 0x09, 1},
	{"inline/1", 1, inlineSend, 0x0a, 2}, {"inline/16", 16, inlineSend, 0x0a, 2},
	{"receive/1", 1, nil, 0, 1}, {"receive/16", 16, nil, 0, 1},
}

// timings are nanoseconds for a request posted, a completion polled, and an empty poll.
type timings [3]float64

// BenchmarkSpeed times our side and libmlx5 by turns, on plain memory. It reports
// each one's best turn, since a busy neighbour slows whole turns.
func BenchmarkSpeed(b *testing.B) {
	for _, l := range layers {
		for _, w := range workloads {
			b.Run(l.name+"/"+w.name, func(b *testing.B) {
				c := newContest(b, l, w)
				var ours, theirs [len(timings{})][]float64
				for b.Loop() {
					goTimes, cTimes := c.timeOurs(), c.timeTheirs()
					for i := range goTimes {
						ours[i], theirs[i] = append(ours[i], goTimes[i]), append(theirs[i], cTimes[i])
					}
				}
				b.ReportMetric(0, "ns/op")
				for i, name := range []string{"post", "poll", "empty"} {
					b.ReportMetric(slices.Min(ours[i]), name+"-ns")
					b.ReportMetric(slices.Min(theirs[i]), name+"-ns-libmlx5")
					b.ReportMetric(slices.Min(ours[i])/slices.Min(theirs[i]), name+"-ratio")
				}
			})
		}
	}
}

type contest struct {
	loop
	workload
	calls    calls
	config   verbs.QPConfig
	sends    []verbs.SendRequest
	receives []verbs.RecvRequest
	entry    mlx5sim.Entry
	produced int
}

func newContest(t testing.TB, l layer, w workload) *contest {
	config := verbs.QPConfig{SendDepth: requestsInRound, SendSegments: 1, MaxInline: 64, RecvDepth: requestsInRound, RecvSegments: 1}
	c := &contest{loop: newLoop(t, mlx5sim.Unwatched, 2*requestsInRound-1, config), workload: w, config: config}
	if w.send != nil {
		c.sends, c.entry = slices.Repeat([]verbs.SendRequest{w.send(c.mr)}, w.size), entryFor(c.qp, 0, w.opcode)
	} else {
		c.receives, c.entry = slices.Repeat([]verbs.RecvRequest{{Local: []verbs.Segment{c.mr.Segment(0, 64)}}}, w.size), entryFor(c.qp, 3, 0)
	}
	c.listSends(c.sends)
	c.listReceives(c.receives)
	c.input("time %d %d %d %x", c.handle(c.qp), c.handle(c.cq), w.blocks, c.entry[:])
	t.Setenv("MLX5_SINGLE_THREADED", l.singleThreaded)
	c.calls = l.calls(c)
	return c
}

func (c *contest) timeTheirs() (t timings) {
	output, err := replay(c.t, c.trace.Bytes())
	require.NoError(c.t, err)
	_, last, _ := strings.Cut(output, "< time")
	_, err = fmt.Sscan(last, &t[0], &t[1], &t[2])
	require.NoError(c.t, err)
	return t
}

func (c *contest) timeOurs() timings {
	each := func(run func()) float64 {
		start := time.Now()
		run()
		return float64(time.Since(start)) / requestsInRound
	}
	var post, poll, empty [rounds]float64
	for i := range rounds {
		post[i] = each(func() { c.calls.post(requestsInRound / c.size) })
		for range requestsInRound {
			binary.BigEndian.PutUint16(c.entry[60:], uint16(c.produced*c.blocks))
			c.card.Inject(c.calls.cqNumber, c.entry, 1)
			c.produced++
		}
		poll[i] = each(func() { c.calls.poll(requestsInRound/c.size, c.size) })
		empty[i] = each(func() { c.calls.poll(requestsInRound, 0) })
	}
	return timings{median(post[:]), median(poll[:]), median(empty[:])}
}

func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}
