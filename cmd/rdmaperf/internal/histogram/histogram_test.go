package histogram

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAgreesWithSorting(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		var halves [2]Histogram
		var sum time.Duration
		all := make([]time.Duration, 1+random.IntN(5000))
		for i := range all {
			all[i] = time.Duration(math.Exp(random.Float64() * 25))
			halves[i%2].Add(all[i])
			sum += all[i]
		}
		slices.Sort(all)
		var whole Histogram
		whole.Merge(&halves[0])
		whole.Merge(&halves[1])
		got := whole.Summary()

		assert.Equal(t, all[0], got.Min)
		assert.Equal(t, all[len(all)-1], got.Max)
		assert.Equal(t, sum/time.Duration(len(all)), got.Mean)
		for thousandths, value := range map[int]time.Duration{500: got.P50, 990: got.P99, 999: got.P999} {
			assert.InEpsilon(t, all[(len(all)*thousandths+999)/1000-1], value, 0.004, "seed %d", seed)
		}
		var binned int64
		for i, bin := range got.Bins {
			binned += bin.Count
			if i > 0 {
				assert.Equal(t, got.Bins[i-1].To, bin.From)
			}
		}
		assert.EqualValues(t, len(all), binned)
	}
}

func TestBins(t *testing.T) {
	var h Histogram
	require.Nil(t, h.Summary())
	h.AddMany(1200, 3)
	h.Add(2500)
	assert.Equal(t, []Bin{{1000, 1500, 3}, {1500, 2000, 0}, {2000, 3000, 1}}, h.Summary().Bins)
}

func TestExtremes(t *testing.T) {
	var h Histogram
	h.Add(0)
	h.Add(1000 * time.Hour)
	assert.Equal(t, time.Duration(0), h.Summary().P50)
	assert.Equal(t, 1000*time.Hour, h.Summary().Max)
	assert.Zero(t, testing.AllocsPerRun(10, func() { h.Add(time.Second) }))
}
