//go:build linux

package verbs_test

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netverbs/netverbs/verbs"
)

func TestBadSendsNeverReachTheRing(t *testing.T) {
	b := newBed(t)
	x, y := b.newPair(verbs.QPConfig{SendSegments: 2, MaxInline: 32, SignalAll: true})
	remote := y.mr.Remote()
	foreign := []verbs.Segment{must(must(b.device.NewPD()).Alloc(8, 0)).Segment(0, 8)}
	readOnly := []verbs.Segment{must(b.pd.Alloc(8, 0)).Segment(0, 8)}
	good := verbs.SendRequest{ID: 1, Op: verbs.OpWrite, Remote: remote}

	for _, test := range []struct {
		cause   string
		request verbs.SendRequest
	}{
		{"outside its MR", verbs.SendRequest{Local: x.at(1, memorySize)}},
		{"outside its MR", verbs.SendRequest{Local: x.at(memorySize+1, 0)}},
		{"outside its MR", verbs.SendRequest{Local: x.at(-1, 1)}},
		{"outside its MR", verbs.SendRequest{Local: x.at(8, -1)}},
		{"outside its MR", verbs.SendRequest{Local: x.at(math.MaxInt, math.MaxInt)}},
		{"has no MR", verbs.SendRequest{Local: []verbs.Segment{{}}}},
		{"another PD", verbs.SendRequest{Local: foreign}},
		{"segments, and the queue takes", verbs.SendRequest{Local: slices.Repeat(x.at(0, 1), x.Config().SendSegments+1)}},
		{"lacks AccessLocalWrite", verbs.SendRequest{Op: verbs.OpRead, Local: readOnly, Remote: remote}},
		{"READ cannot be Inline", verbs.SendRequest{Op: verbs.OpRead, Inline: []byte{1}, Remote: remote}},
		{"fetch-and-add cannot be Inline", verbs.SendRequest{Op: verbs.OpFetchAdd, Inline: make([]byte, 8), Remote: remote}},
		{"both Inline and Local", verbs.SendRequest{Inline: []byte{1}, Local: x.at(0, 1)}},
		{"MaxInline is", verbs.SendRequest{Inline: make([]byte, x.Config().MaxInline+1)}},
		{"not 8-byte aligned", verbs.SendRequest{Op: verbs.OpCompareSwap, Local: x.at(0, 8), Remote: remote.From(4)}},
		{"one Local segment of 8 bytes", verbs.SendRequest{Op: verbs.OpFetchAdd, Local: x.at(0, 4), Remote: remote}},
		{"Remote has 7", verbs.SendRequest{Op: verbs.OpWrite, Local: x.at(0, 8), Remote: remote.From(memorySize - 7)}},
		{"Remote has 0", verbs.SendRequest{Op: verbs.OpFetchAdd, Local: x.at(0, 8)}},
		{"unknown Flags 0x80", verbs.SendRequest{Flags: 0x80}},
		{"receive cannot be posted", verbs.SendRequest{Op: verbs.OpRecv}},
		{"operation 200 cannot be posted", verbs.SendRequest{Op: 200}},
	} {
		n, err := x.PostSend(good, test.request, good)
		requireInvalid(t, err, test.cause)
		require.ErrorContains(t, err, "request 1")
		require.Equal(t, 1, n)
		require.Equal(t, good.ID, x.received().ID)
	}
	x.do(verbs.SendRequest{ID: 2, Op: verbs.OpWrite, Remote: remote})
}

func TestBadReceivesNeverReachTheRing(t *testing.T) {
	b := newBed(t)
	x, y := b.newPair(verbs.QPConfig{})
	for cause, local := range map[string][]verbs.Segment{
		"outside its MR":                y.at(memorySize, 1),
		"lacks AccessLocalWrite":        {must(b.pd.Alloc(8, 0)).Segment(0, 8)},
		"segments, and the queue takes": slices.Repeat(y.at(0, 1), y.Config().RecvSegments+1),
	} {
		n, err := y.PostRecv(verbs.RecvRequest{ID: 1}, verbs.RecvRequest{ID: 2, Local: local})
		requireInvalid(t, err, cause)
		require.Equal(t, 1, n)
		x.do(verbs.SendRequest{})
		assert.EqualValues(t, 1, y.received().ID)
	}
}

func TestOperationsThatATypeLacks(t *testing.T) {
	b := newBed(t)
	reliable := []verbs.Op{verbs.OpRead, verbs.OpCompareSwap, verbs.OpFetchAdd, verbs.OpSendInvalidate}
	for kind, ops := range map[verbs.QPType][]verbs.Op{verbs.UC: reliable, verbs.UD: append(reliable, verbs.OpWrite, verbs.OpWriteImm)} {
		x, _ := b.newPair(verbs.QPConfig{Type: kind})
		for _, op := range ops {
			requireInvalid(t, second(x.PostSend(verbs.SendRequest{Op: op})), op.String()+" cannot be posted to a "+kind.String())
		}
	}
}

// The device would keep such a request for ever, with no error.
func TestReadWithNoReadDepthIsRefused(t *testing.T) {
	b := newBed(t)
	x, y := b.newEnd(verbs.QPConfig{}), b.newEnd(verbs.QPConfig{})
	x.connectTo(y, verbs.ToRTS{ReadDepth: verbs.None})
	read := verbs.SendRequest{Op: verbs.OpRead, Local: x.at(0, 8), Remote: y.mr.Remote()}
	requireInvalid(t, second(x.PostSend(read)), "ReadDepth")

	x.move(verbs.ToReset{})
	b.connect(x, y)
	x.do(read)
}

func TestBadConfigsAreRefusedByName(t *testing.T) {
	b, other := newBed(t), openBed(t)
	limits := b.device.Limits()
	for cause, config := range map[string]verbs.CQConfig{
		"Depth is -1":      {Depth: -1},
		"Depth is":         {Depth: limits.MaxCQDepth + 1},
		"Vector is":        {Vector: limits.CompletionVectors},
		"Mode is":          {Mode: 9},
		"Spin is":          {Spin: time.Second},
		"raises no events": {Mode: verbs.PollOnly, Channel: must(b.device.NewCompChannel())},
		"another Device":   {Channel: must(other.device.NewCompChannel())},
	} {
		requireInvalid(t, second(b.device.NewCQ(config)), cause)
	}

	cq, srq := b.newCQ(verbs.CQConfig{}), must(b.pd.NewSRQ(verbs.SRQConfig{}))
	for cause, config := range map[string]verbs.QPConfig{
		"SendCQ is missing": {RecvCQ: cq},
		"Type is":           {SendCQ: cq, Type: 3},
		"another Device":    {SendCQ: cq, RecvCQ: other.newCQ(verbs.CQConfig{})},
		"SendDepth is":      {SendCQ: cq, SendDepth: limits.MaxQueueDepth + 1},
		"RecvDepth is":      {SendCQ: cq, RecvDepth: -1},
		"SendSegments is":   {SendCQ: cq, SendSegments: limits.MaxSegments + 1},
		"RecvSegments is":   {SendCQ: cq, RecvSegments: limits.MaxSegments + 1},
		"MaxInline 60000":   {SendCQ: cq, MaxInline: 60000},
		"beside SRQ":        {SendCQ: cq, SRQ: srq, RecvDepth: 1},
	} {
		requireInvalid(t, second(b.pd.NewQP(config)), cause)
	}

	requireInvalid(t, second(b.pd.NewSRQ(verbs.SRQConfig{Depth: -1})), "Depth is")
	requireInvalid(t, second(b.pd.NewSRQ(verbs.SRQConfig{Segments: limits.MaxSRQSegments + 1})), "Segments is")
	requireInvalid(t, srq.SetLimit(srq.Config().Depth+1), "the limit is")
	requireInvalid(t, second(cq.Wait(b.ctx, nil)), "no room")
	requireInvalid(t, cq.Arm(), "no Channel")
}
