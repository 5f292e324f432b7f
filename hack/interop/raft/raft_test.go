package raft_test

import (
	"runtime/debug"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/netverbs/netverbs/hack/interop/internal/stacks"
)

// One cluster goes through all three, because an election takes seconds.
func TestReplicationFailoverAndSnapshot(t *testing.T) {
	// Under the race detector in an emulator, a garbage collection can stop the
	// process for longer than the election timeout, which deposes the leader
	// on any stack, TCP too.
	defer debug.SetGCPercent(debug.SetGCPercent(-1))

	stacks.Each(t, func(t *testing.T, stack stacks.Stack) {
		c := newCluster(t, stack)
		first := c.awaitLeader(c.nodes)
		step := func(name string, run func()) {
			began := time.Now()
			run()
			t.Logf("%s took %v", name, time.Since(began).Round(time.Millisecond))
		}

		step("replication", func() {
			c.commit(first, 300, 100)
			c.commit(first, 8, 70_000)
			c.requireCaughtUp(c.nodes)
		})

		var second *node
		survivors := c.without(first)
		step("failover", func() {
			require.NoError(t, first.layer.Close())
			second = c.awaitLeader(survivors)
			c.commit(second, 100, 10_000)
			c.requireCaughtUp(survivors)
		})
		require.Eventually(t, func() bool { return first.raft.State() != raft.Leader }, patience, poll, "the old leader did not step down")
		require.NoError(t, c.await(first.raft.Shutdown()))

		step("the snapshot", func() {
			require.NoError(t, c.await(second.raft.Snapshot()))
			c.start(first)
			c.requireCaughtUp(c.nodes)
			_, restored := first.journal.state()
			require.Equal(t, c.written, restored, "the bytes that came as a snapshot")
		})

		c.commit(second, 10, 100)
		c.requireCaughtUp(c.nodes)
	})
}
