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

// BenchmarkSpeed times package verbs and libibverbs by turns, on plain memory.
func BenchmarkSpeed(b *testing.B) {
	for _, w := range workloads {
		b.Run(w.name, func(b *testing.B) {
			r := newRace(b, w)
			var ours, theirs [len(timings{})][]float64
			for b.Loop() {
				goTimes, cTimes := r.timeOurs(), r.timeTheirs()
				for i := range goTimes {
					ours[i], theirs[i] = append(ours[i], goTimes[i]), append(theirs[i], cTimes[i])
				}
			}
			b.ReportMetric(0, "ns/op")
			for i, name := range []string{"post", "poll", "empty"} {
				b.ReportMetric(median(ours[i]), name+"-ns")
				b.ReportMetric(median(theirs[i]), name+"-ns-libmlx5")
				b.ReportMetric(median(ours[i])/median(theirs[i]), name+"-ratio")
			}
		})
	}
}

// Both halves check each result, so this keeps the benchmark working.
func TestBenchmarkRuns(t *testing.T) {
	for _, w := range workloads {
		t.Run(w.name, func(t *testing.T) {
			r := newRace(t, w)
			for _, times := range []timings{r.timeOurs(), r.timeTheirs()} {
				require.Positive(t, slices.Min(times[:]))
			}
		})
	}
}

type race struct {
	loop
	workload
	sends    []verbs.SendRequest
	receives []verbs.RecvRequest
	entry    mlx5sim.Entry
	produced int
}

func newRace(t testing.TB, w workload) *race {
	config := verbs.QPConfig{SendDepth: requestsInRound, SendSegments: 1, MaxInline: 64, RecvDepth: requestsInRound, RecvSegments: 1}
	r := &race{loop: newLoop(t, mlx5sim.Unwatched, 2*requestsInRound-1, config), workload: w}
	if w.send != nil {
		r.sends, r.entry = slices.Repeat([]verbs.SendRequest{w.send(r.mr)}, w.size), entryFor(r.qp, 0, w.opcode)
	} else {
		r.receives, r.entry = slices.Repeat([]verbs.RecvRequest{{Local: []verbs.Segment{r.mr.Segment(0, 64)}}}, w.size), entryFor(r.qp, 3, 0)
	}
	r.listSends(r.sends)
	r.listReceives(r.receives)
	r.input("time %d %d %d %x", r.handle(r.qp), r.handle(r.cq), w.blocks, r.entry[:])
	return r
}

func (r *race) timeTheirs() (t timings) {
	output, err := replay(r.t, r.trace.Bytes())
	require.NoError(r.t, err)
	_, last, _ := strings.Cut(output, "< time")
	_, err = fmt.Sscan(last, &t[0], &t[1], &t[2])
	require.NoError(r.t, err)
	return t
}

func (r *race) timeOurs() timings {
	var post, poll, empty [rounds]float64
	completions, calls := make([]verbs.Completion, r.size), requestsInRound/r.size
	for i := range rounds {
		post[i] = r.timePosts(calls)
		for range requestsInRound {
			binary.BigEndian.PutUint16(r.entry[60:], uint16(r.produced*r.blocks))
			r.card.Inject(r.ids[r.cq].Number, r.entry, 1)
			r.produced++
		}
		poll[i] = r.timePolls(completions, calls, r.size)
		empty[i] = r.timePolls(completions, requestsInRound, 0)
	}
	return timings{median(post[:]), median(poll[:]), median(empty[:])}
}

func (r *race) timePosts(calls int) float64 {
	qp, sends, receives, start := r.qp, r.sends, r.receives, time.Now()
	for range calls {
		var err error
		if sends != nil {
			_, err = qp.PostSend(sends...)
		} else {
			_, err = qp.PostRecv(receives...)
		}
		if err != nil {
			r.t.Fatal(err)
		}
	}
	return float64(time.Since(start)) / requestsInRound
}

func (r *race) timePolls(completions []verbs.Completion, calls, want int) float64 {
	cq, start := r.cq, time.Now()
	for range calls {
		if n, err := cq.Poll(completions); n != want || err != nil {
			r.t.Fatalf("polled %d, not %d: %v", n, want, err)
		}
	}
	return float64(time.Since(start)) / requestsInRound
}

func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}
