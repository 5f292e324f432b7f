package units

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestParseSize(t *testing.T) {
	for text, want := range map[string]int64{
		"65536": 65536, "64k": 65536, "64K": 65536, "64KiB": 65536, "64kB": 65536, "64Ki": 65536, "64 KiB": 65536,
		"1M": 1 << 20, "1.5m": 3 << 19, "2G": 2 << 30, "7B": 7, "010": 10, "0": 0,
	} {
		got, err := ParseSize(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
	for _, text := range []string{"", "k", "-1", "1.5", "0.1k", "1e3", "0x10", "64q", "4iB", "9999999999T"} {
		_, err := ParseSize(text)
		assert.ErrorContains(t, err, `"`+text+`"`)
	}
}

func TestParseSizes(t *testing.T) {
	sizes, err := ParseSizes("8,1k..5k,3..3")
	require.NoError(t, err)
	assert.Equal(t, []int64{8, 1024, 2048, 4096, 5120, 3}, sizes)

	sizes, err = ParseSizes("1..9223372036854775807")
	require.NoError(t, err)
	assert.Len(t, sizes, 64)

	for _, text := range []string{"", "1,", "0", "0..8", "8..4", "..4", "4.."} {
		_, err := ParseSizes(text)
		assert.Error(t, err, text)
	}
}

func TestParseDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{"10": 10 * time.Second, "0.5": time.Second / 2, "2m": 2 * time.Minute, "0": 0} {
		got, err := ParseDuration(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
	for _, text := range []string{"", "-1", "-1s", "NaN", "1e99", "soon"} {
		_, err := ParseDuration(text)
		assert.Error(t, err, text)
	}
}

func TestPrinting(t *testing.T) {
	assert.Equal(t, []string{"0 B", "1025 B", "64 KiB", "1536 KiB"}, []string{Size(0), Size(1025), Size(65536), Size(3 << 19)})
	assert.Equal(t, []string{"12 B", "1.50 MiB", "8 MiB"}, []string{Memory(12), Memory(3 << 19), Memory(8 << 20)})
	assert.Equal(t, []string{"0", "0.0123", "1.23", "10.0", "100", "12346"},
		[]string{Number(0), Number(0.01234), Number(1.234), Number(9.999), Number(99.99), Number(12345.6)})
	assert.Equal(t, []string{"999 ns", "1.50 µs", "20.0 ms", "90.0 s"},
		[]string{Duration(999), Duration(1500), Duration(20 * time.Millisecond), Duration(90 * time.Second)})
}
