package turn

import (
	"context"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNoWakeUpIsLostToWaitersThatGiveUp(t *testing.T) {
	const takers, rounds = 8, 5000
	var turn Turn
	turn.Init()
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	var count int
	var all sync.WaitGroup
	for range takers {
		all.Go(func() {
			for range rounds {
				if turn.Take(ended) != nil && !assert.NoError(t, turn.Take(t.Context())) {
					return
				}
				before := count
				runtime.Gosched()
				count = before + 1
				turn.Release()
			}
		})
	}
	all.Wait()
	assert.Equal(t, takers*rounds, count)
	assert.False(t, turn.IsTaken())
}

func TestTakeUnlessGivesUpOnTheOtherChannel(t *testing.T) {
	var turn Turn
	turn.Init()
	require.NoError(t, turn.Take(t.Context()))
	other := make(chan struct{})
	close(other)
	took, err := turn.TakeUnless(t.Context(), other)
	require.NoError(t, err)
	assert.False(t, took)
	assert.True(t, turn.IsTaken())
}
