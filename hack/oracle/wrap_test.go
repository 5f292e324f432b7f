//go:build !race

// These are long, and have one goroutine, so the race detector has nothing to find.

package oracle

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netverbs/netverbs/internal/provider/mlx5/mlx5sim"
	"github.com/netverbs/netverbs/verbs"
)

// The counters of sends and receives have 16 bits.
func TestCounterWrap(t *testing.T) {
	for name, c := range map[string]verbs.QPConfig{
		"own receives":    {SendDepth: 32, SendSegments: 1, MaxInline: 70, RecvDepth: 32, RecvSegments: 1},
		"shared receives": {SendDepth: 32, SendSegments: 1},
	} {
		t.Run(name, func(t *testing.T) {
			const batch = 31
			l := newLoop(t, mlx5sim.Stepped, 63, c)
			sends, receives := make([]verbs.SendRequest, batch), make([]verbs.RecvRequest, batch)
			for id := uint64(0); id < 1<<16+1000; {
				for i := range batch {
					id++
					receives[i] = verbs.RecvRequest{ID: id, Local: []verbs.Segment{l.mr.Segment(0, 100)}}
					sends[i] = verbs.SendRequest{ID: id, Op: verbs.OpSendImm, Inline: make([]byte, id%uint64(c.MaxInline+1))}
				}
				sends[batch-1].Flags = verbs.Signaled
				require.Equal(t, batch, l.receive(l.qp, receives...))
				require.Equal(t, batch, l.send(l.qp, sends...))
				l.step()
				require.Len(t, l.poll(l.cq, 64), batch+1)
			}
			l.compare()
		})
	}
}

// A CQ's index has 24 bits, and shares a word with the rest of an arming.
func TestIndexWrap(t *testing.T) {
	l := newLoop(t, mlx5sim.Stepped, 127, verbs.QPConfig{SendDepth: 8, SendSegments: 1, RecvDepth: 1, RecvSegments: 1})
	write := verbs.SendRequest{Op: verbs.OpWrite, Flags: verbs.Signaled}
	l.send(l.qp, write)
	l.step()
	l.poll(l.cq, 1) // the spin repeats this completion
	l.spin(l.cq, entryFor(l.qp, 0, 8), 1<<24/64-1, 64)
	for range 20 {
		l.arm(l.cq, false)
		l.send(l.qp, write, write, write, write, write)
		l.step()
		l.event()
		require.Len(t, l.poll(l.cq, 64), 5)
	}
	produced, _ := l.card.Progress(l.ids[l.cq].Number)
	require.Greater(t, produced, uint32(1<<24))
	l.compare()
}
