package trace

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netverbs/netverbs/internal/rdmatest"
)

// startHeld starts a program's process, which becomes the program on its first line of input.
func startHeld(t *testing.T, command string) *rdmatest.Process {
	p := rdmatest.StartProgram(t, "sh", "-c", "echo held; read line; exec "+command)
	p.WaitFor("held")
	return p
}

func attach(t *testing.T, p *rdmatest.Process) *Tracer {
	tracer, err := Attach(p.PID())
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, tracer.Close()) })
	return tracer
}

func total(t *testing.T, tracer *Tracer) (Sample, map[string]int64) {
	select {
	case <-tracer.Exited:
	case <-time.After(time.Minute):
		require.Fail(t, "the exit went unnoticed")
	}
	snapshot, err := tracer.Snapshot()
	require.NoError(t, err)
	sample, calls := snapshot.Since(Snapshot{}), map[string]int64{}
	for _, command := range sample.Commands {
		calls[command.Name] = command.Calls
		assert.Positive(t, command.P50, command.Name)
	}
	return sample, calls
}

// The server does as much as the client, and none of it may be counted.
func TestCountsRping(t *testing.T) {
	rdmatest.CheckLeaks(t)
	rdmatest.RequireGuest(t)
	const pings = 25
	arguments := " -a " + rdmatest.Addr(t).String() + " -p 7301 -C " + strconv.Itoa(pings)
	server := rdmatest.StartProgram(t, "rping", strings.Fields("-s -d"+arguments)...)
	client := startHeld(t, "rping -c"+arguments)
	tracer := attach(t, client)
	require.Eventually(t, func() bool {
		return strings.Contains(rdmatest.Run(t, "rdma", "resource", "show", "cm_id"), "LISTEN")
	}, time.Minute, 50*time.Millisecond, server.Output())
	client.WriteLine("")
	require.NoError(t, client.Wait())

	sample, calls := total(t, tracer)
	t.Log(calls, sample.CMEvents, sample.CompletionEvents, sample.Delay)
	assert.EqualValues(t, 2*pings, calls["post_send"])
	for name, want := range map[string]int64{
		"create_qp": 1, "destroy_qp": 1, "create_cq": 1, "reg_mr": 4, "dereg_mr": 4, "cm_connect": 1, "cm_resolve_route": 1,
	} {
		assert.Equal(t, want, calls[name], name)
	}
	for _, name := range []string{"addr_resolved", "route_resolved", "connect_response"} {
		assert.EqualValues(t, 1, sample.CMEvents[name], name)
	}
	assert.Zero(t, sample.CMEvents["connect_request"])
	// rping arms once at the start and once for each event, unless it is cancelled in between.
	assert.InDelta(t, float64(calls["req_notify_cq"])-0.5, sample.CompletionEvents, 0.5)
	assert.GreaterOrEqual(t, sample.CompletionEvents, int64(1))
	require.NotNil(t, sample.Delay)
}
