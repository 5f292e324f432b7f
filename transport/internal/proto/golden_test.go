package proto

import (
	"encoding/hex"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// These are the bytes of wire version 1, as docs/protocol.md has them. They never change.

func unhex(text string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		panic(err)
	}
	return b
}

var (
	goldenPlace    = Place{Addr: 0x1122334455667788, Key: 0x99aabbcc}
	goldenGreeting = unhex("4e565242 01 01 10 04 00000001 00000f00 00400000 1122334455667788 99aabbcc 0102030405060708")
	goldenToken    = unhex("01 03 0000 0102030405060708 1122334455667788 99aabbcc 0000000000010000")
	goldenControls = map[string]control{
		"01 00010000":                           {kind: controlAsk, size: 64 << 10},
		"02 00010000 1122334455667788 99aabbcc": {kind: controlOffer, size: 64 << 10, place: goldenPlace},
		"02 00000000 0000000000000000 00000000": {kind: controlOffer},
		"03":                                    {kind: controlSwitch},
		"04":                                    {kind: controlDecline},
		"05":                                    {kind: controlSwitchHome},
		"06 00000007 00000123 00abcdef 00":      {kind: controlLaneOpen, lane: Lane{Serial: 7, QP: 0x123, PSN: 0xabcdef}},
		"07 00000007 00000456 00fedcba 10":      {kind: controlLaneReady, lane: Lane{Serial: 7, QP: 0x456, PSN: 0xfedcba, ReadDepth: 16}},
	}
)

func TestGoldenGreeting(t *testing.T) {
	want := Greeting{Features: FeatureLanes, Receives: 16, MTU: 1024, Window: 3840, MaxWindow: 4 << 20, Home: goldenPlace, Nonce: 0x0102030405060708}
	assert.Equal(t, goldenGreeting, want.Encode())
	got, err := ParseGreeting(goldenGreeting)
	require.NoError(t, err)
	assert.Equal(t, want, got)
}

func TestGoldenRefusals(t *testing.T) {
	for refusal, text := range map[Refusal]string{
		RefusedGreeting: "4e565242 01 01 01", RefusedVersion: "4e565242 01 01 02",
		RefusedMemory: "4e565242 01 01 03", RefusedDevice: "4e565242 01 01 04",
	} {
		assert.Equal(t, unhex(text), refusal.Encode())
		assert.Error(t, ExplainRefusal(unhex(text)))
	}
	assert.NoError(t, ExplainRefusal(unhex("4e565242 01 01 05")))
}

func TestGoldenControls(t *testing.T) {
	for text, want := range goldenControls {
		assert.Equal(t, unhex(text), want.encode(nil))
		got, err := parseControl(unhex(text))
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}

func TestGoldenToken(t *testing.T) {
	want := Token{Access: MayRead | MayWrite, Nonce: 0x0102030405060708, Place: goldenPlace, Length: 64 << 10}
	assert.Equal(t, goldenToken, want.Append(nil))
	got, err := ParseToken(goldenToken)
	require.NoError(t, err)
	assert.Equal(t, want, got)
}

func newSmallStream(maxWindow int) *Stream {
	s := new(Stream)
	s.Init(Config{
		SendHome: &Window{Bytes: make([]byte, SmallestWindow)}, ReceiveHome: &Window{Bytes: make([]byte, SmallestWindow)},
		PeerHome: goldenPlace, PeerReceives: Receives, MaxWindow: maxWindow,
	})
	return s
}

func TestGoldenExchange(t *testing.T) {
	s := newSmallStream(SmallestWindow)
	expect := func(kind Kind, immediate uint32, offset, length int) {
		t.Helper()
		var m Message
		require.True(t, s.Next(&m))
		assert.Equal(t, kind, m.Kind)
		assert.Equal(t, immediate, m.Immediate)
		assert.Len(t, m.Payload, length)
		if kind == Data {
			assert.Equal(t, Place{goldenPlace.Addr + uint64(offset), goldenPlace.Key}, m.To)
		}
	}
	s.Commit(200)
	expect(Data, 0x00000000, 0, 200)

	require.NoError(t, s.ReceivedData(0x010000c8, 5))
	s.Consume(5)
	s.Commit(56)
	s.Commit(44)
	expect(Data, 0x01000005, 200, 56)
	expect(Data, 0x00000000, 0, 44)

	s.CloseWrite()
	expect(Control, 0x80000000, 0, 0)
	s.Close()
	expect(Data, 0xc0000000, 44, 0)
	assert.False(t, s.Next(new(Message)))
}
