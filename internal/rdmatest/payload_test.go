package rdmatest

import (
	"bytes"
	"io"
	"slices"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPayloadIsTheSameHoweverItIsCut(t *testing.T) {
	const size = 2*blockSize + 17
	require.NoError(t, iotest.TestReader(Payload(1).Reader(size), Payload(1).Bytes(size)))
	n, err := Payload(1).Verify(iotest.OneByteReader(Payload(1).Reader(size)))
	require.NoError(t, err)
	assert.EqualValues(t, size, n)
}

func TestPayloadCatchesDamage(t *testing.T) {
	good := Payload(1).Bytes(4 * blockSize)
	flipped := slices.Clone(good)
	flipped[5000] ^= 1
	require.ErrorContains(t, Payload(1).Check(flipped[100:], 100), "byte 5000 ")

	for name, damaged := range map[string][]byte{
		"another seed":   Payload(2).Bytes(16),
		"zeros":          make([]byte, 16),
		"lost byte":      slices.Concat(good[:99], good[100:]),
		"lost block":     good[blockSize:],
		"repeated block": slices.Concat(good[:blockSize], good[:blockSize]),
	} {
		_, err := Payload(1).Verify(bytes.NewReader(damaged))
		assert.Error(t, err, name)
	}
}

func TestVerifyReportsTheReadError(t *testing.T) {
	n, err := Payload(1).Verify(io.MultiReader(Payload(1).Reader(10), iotest.ErrReader(io.ErrClosedPipe)))
	require.ErrorIs(t, err, io.ErrClosedPipe)
	assert.EqualValues(t, 10, n)
}

func BenchmarkPayload(b *testing.B) {
	const size = 16 << 20
	b.SetBytes(size)
	for b.Loop() {
		_, err := Payload(1).Verify(Payload(1).Reader(size))
		require.NoError(b, err)
	}
}
