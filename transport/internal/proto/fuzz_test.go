package proto

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// addMutations seeds f with valid, with each of its prefixes, and with each byte at its extremes.
func addMutations(f *testing.F, valid []byte) {
	f.Add(valid)
	for i := range valid {
		f.Add(valid[:i])
		f.Add(slices.Concat(valid[:i], []byte{0}, valid[i+1:]))
		f.Add(slices.Concat(valid[:i], []byte{0xff}, valid[i+1:]))
	}
}

func FuzzGreeting(f *testing.F) {
	addMutations(f, goldenGreeting)
	f.Fuzz(func(t *testing.T, b []byte) {
		g, err := ParseGreeting(b)
		if err != nil {
			require.ErrorIs(t, err, ErrProtocol)
			return
		}
		require.True(t, b[4] <= Version && OldestVersion <= b[5])
		require.True(t, FewestReceives <= g.Receives && g.Receives <= MostReceives)
		require.True(t, SmallestWindow <= g.Window && g.Window <= g.MaxWindow && g.MaxWindow <= LargestWindow)
		require.Contains(t, []int{0, 256, 512, 1024, 2048, 4096}, g.MTU)
		require.Equal(t, b[6:greetingSize], g.Encode()[6:])
	})
}

func FuzzRefusal(f *testing.F) {
	for r := RefusedGreeting; r <= RefusedDevice; r++ {
		addMutations(f, r.Encode())
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		err := ExplainRefusal(b)
		known := len(b) > 6 && bytes.HasPrefix(b, []byte(magic)) && b[6] >= 1 && b[6] <= 4
		require.Equal(t, known, err != nil)
		require.Equal(t, known && Refusal(b[6]) == RefusedVersion, errors.Is(err, ErrVersion))
	})
}

func FuzzControl(f *testing.F) {
	for text := range goldenControls {
		addMutations(f, unhex(text))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		if len(b) == 0 {
			return // no control message at all
		}
		c, err := parseControl(b)
		if err != nil {
			require.ErrorIs(t, err, ErrProtocol)
			return
		}
		require.Equal(t, b, c.encode(nil))
		require.Less(t, c.lane.QP|c.lane.PSN, uint32(1<<24))
	})
}

func FuzzToken(f *testing.F) {
	addMutations(f, goldenToken)
	f.Fuzz(func(t *testing.T, b []byte) {
		token, err := ParseToken(b)
		if err != nil {
			require.ErrorIs(t, err, ErrProtocol)
			return
		}
		require.Equal(t, b, token.Append(nil))
		require.True(t, token.Length > 0 && token.Length <= min(math.MaxInt64, math.MaxUint64-token.Place.Addr))
	})
}

// The steps of FuzzStream's script. Each is followed by a length, and so many bytes.
const (
	peerWrites = iota // an immediate value, and a length
	peerSends         // an immediate value, and the payload
	hostWrites
	hostReads
	hostWorks
	hostIdles
	hostCloses
	stepCount
)

func step(kind byte, text string) []byte {
	return append([]byte{kind, byte(len(unhex(text)))}, unhex(text)...)
}

// FuzzStream has a well-behaved host face a peer that sends anything.
func FuzzStream(f *testing.F) {
	work, read, write := step(hostWorks, ""), step(hostReads, ""), step(hostWrites, "")
	f.Add(slices.Concat(read, step(peerSends, "00000000 01 00001000"), work, step(peerSends, "01000000 03"),
		step(peerWrites, "00000000 00001000"), step(peerSends, "00000000 05"), work, read, step(peerWrites, "c0000000 00000001")))
	f.Add(slices.Concat(write, write, step(peerSends, "02000100 02 00000800 1122334455667788 99aabbcc"), work, write,
		step(hostIdles, ""), work, step(peerSends, "00000000 06 00000007 00000123 00abcdef 00"), work, step(hostCloses, "")))
	f.Fuzz(func(t *testing.T, script []byte) {
		h := fuzzHost{Stream: newSmallStream(fuzzMaxWindow)}
		for len(script) >= 2 {
			size := min(int(script[1]), len(script)-2)
			if err := h.do(script[0]%stepCount, script[2:][:size]); err != nil {
				require.ErrorIs(t, err, ErrProtocol)
				break
			}
			script = script[2+size:]
			for m := new(Message); h.Next(m); {
				if m.Signaled {
					h.signaled = m.Seq
				}
			}
			require.GreaterOrEqual(t, h.flight.credits, 0)
			require.LessOrEqual(t, h.grown, 4*fuzzMaxWindow)
			require.LessOrEqual(t, h.rx.spill.size, Buffered+3*fuzzMaxWindow)
			require.LessOrEqual(t, len(h.outbox)+len(h.tasks), 16)
		}
		for len(h.Readable()) > 0 {
			h.Consume(len(h.Readable()))
		}
		require.Equal(t, h.rx.received, h.Counters().Read)
	})
}

const fuzzMaxWindow = 4096

type fuzzHost struct {
	*Stream
	signaled uint64
	grown    int // bytes in windows
}

func (h *fuzzHost) do(kind byte, argument []byte) error {
	var words [8]byte
	copy(words[:], argument)
	switch kind {
	case peerWrites:
		return h.ReceivedData(wire.Uint32(words[:]), int(int32(wire.Uint32(words[4:]))))
	case peerSends:
		return h.ReceivedControl(wire.Uint32(words[:]), argument[min(4, len(argument)):])
	case hostWrites:
		if !h.Commit(len(h.Writable())) || len(h.Writable()) == 0 {
			h.Stalled(math.MaxInt32, math.MaxInt32)
		}
	case hostReads:
		h.Consume(len(h.Readable()))
	case hostWorks:
		h.work()
	case hostIdles:
		if h.signaled > h.flight.completed {
			h.Completed(h.signaled)
		}
		h.Spill()
		h.Shrink()
	case hostCloses:
		h.Close()
	}
	return nil
}

func (h *fuzzHost) work() {
	switch task, ok := h.NextTask(); {
	case !ok:
	case task.Kind == MakeReceiveWindow:
		h.grown += task.Size
		h.ProvideReceiveWindow(&Window{Bytes: make([]byte, task.Size)})
	case task.Kind == MakeSendWindow:
		h.grown += task.Size
		h.ProvideSendWindow(&Window{Bytes: make([]byte, task.Size)})
	case task.Kind == FreeWindow:
		h.grown -= len(task.Window.Bytes)
	case task.Kind == ServeLane:
		h.AnswerLane(task.Lane)
	}
}
