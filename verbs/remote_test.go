package verbs_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netverbs/netverbs/verbs"
)

func TestRemoteRegionsBinaryForm(t *testing.T) {
	region := verbs.RemoteRegion{Addr: 0x0102030405060708, Length: 0x090a, Key: 0x0b0c0d0e}
	form, err := region.MarshalBinary()
	require.NoError(t, err)
	assert.Equal(t, []byte{1, 2, 3, 4, 5, 6, 7, 8, 0, 0, 0, 0, 0, 0, 9, 10, 11, 12, 13, 14}, form)

	var got verbs.RemoteRegion
	require.NoError(t, got.UnmarshalBinary(form))
	assert.Equal(t, region, got)

	wrapping, _ := verbs.RemoteRegion{Addr: math.MaxUint64, Length: 2}.MarshalBinary()
	for _, bad := range [][]byte{nil, form[1:], append(form, 0), wrapping} {
		require.ErrorIs(t, got.UnmarshalBinary(bad), verbs.ErrInvalid)
		assert.Equal(t, region, got)
	}
}

func TestRemoteRegionFromStaysInside(t *testing.T) {
	region := verbs.RemoteRegion{Addr: 100, Length: 10, Key: 1}
	assert.Equal(t, verbs.RemoteRegion{Addr: 104, Length: 6, Key: 1}, region.From(4))
	assert.Equal(t, verbs.RemoteRegion{Addr: 110, Key: 1}, region.From(math.MaxUint64))
}
