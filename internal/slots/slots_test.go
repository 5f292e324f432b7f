package slots

import (
	"math"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEmptyTableFindsNothing(t *testing.T) {
	var table Table[int]
	table.Remove(0)
	assert.Nil(t, table.Get(0))
	assert.Nil(t, table.At(math.MaxUint32))

	table.Add(new(1))
	assert.Nil(t, table.Get(0), "zero is never a key")
}

func TestEntriesSurviveGrowth(t *testing.T) {
	var table Table[int]
	keys := make([]Key, 1000)
	for i := range keys {
		keys[i] = table.Add(new(i))
	}
	for i, key := range keys {
		require.EqualValues(t, i, key.Index())
		require.Equal(t, i, *table.Get(key))
		require.Equal(t, i, *table.At(key.Index()))
	}
}

func TestStaleKeyCannotReachItsSuccessor(t *testing.T) {
	var table Table[string]
	stale := table.Add(new("old"))
	table.Remove(stale)
	table.Remove(stale)
	assert.Nil(t, table.At(stale.Index()))

	fresh := table.Add(new("new"))
	assert.Equal(t, stale.Index(), fresh.Index())
	assert.Nil(t, table.Get(stale))
	table.Remove(stale)
	assert.Equal(t, "new", *table.Get(fresh))
	assert.NotEqual(t, fresh.Index(), table.Add(new("other")).Index())
}

func TestGenerationSkipsZeroWhenItWraps(t *testing.T) {
	var table Table[int]
	table.Remove(table.Add(new(1)))
	table.free[0] = math.MaxUint32 << 32
	assert.Equal(t, Key(1<<32), table.Add(new(2)))
}

func TestLookupsBesideChanges(t *testing.T) {
	var table Table[int]
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			for i := range 2000 {
				value := new(i)
				key := table.Add(value)
				assert.Same(t, value, table.Get(key))
				if i%2 == 0 {
					table.Remove(key)
					assert.Nil(t, table.Get(key))
				}
			}
		})
	}
	group.Wait()
}

func TestLookupsAllocateNothing(t *testing.T) {
	var table Table[int]
	key := table.Add(new(1))
	assert.Zero(t, testing.AllocsPerRun(100, func() { _, _ = table.Get(key), table.At(0) }))
}
