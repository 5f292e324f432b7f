package transport

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestProbesAreSpreadOverAQuarterOfThePeriod(t *testing.T) {
	const connections, slot = 10_000, defaultKeepAlive / 40
	due := map[time.Duration]int{}
	for range connections {
		wait := staggered(defaultKeepAlive)
		require.LessOrEqual(t, wait, defaultKeepAlive)
		due[(defaultKeepAlive-wait)/slot]++
	}
	assert.Len(t, due, 10)
	for _, count := range due {
		assert.InDelta(t, connections/10, count, connections/40) // eight standard deviations
	}
}
