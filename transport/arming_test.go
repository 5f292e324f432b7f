package transport

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netverbs/netverbs/internal/rdmatest"
)

// No event reports a completion that came before the arming. Under traffic a tick
// mostly hides a miss, so this holds the lock to keep everything else away.
func TestArmingTakesInWhatCameBefore(t *testing.T) {
	rdmatest.CheckLeaks(t)
	client, server := newPair(t, Options{KeepAlive: -1})
	c := server.conn
	c.mu.Lock()
	defer c.mu.Unlock()

	_, err := client.Write([]byte("early"))
	require.NoError(t, err)
	client.conn.mu.Lock()
	client.conn.stream.Probe() // whose completion confirms the write
	client.conn.nudge()
	require.Eventually(t, func() bool {
		client.conn.mu.Lock()
		defer client.conn.nudge()
		return client.conn.stream.Counters().Unconfirmed == 0
	}, time.Minute, time.Millisecond)

	c.armed = false
	c.settle(true)
	require.Equal(t, "early", string(c.stream.Readable()))
}
