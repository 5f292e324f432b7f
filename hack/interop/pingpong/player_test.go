//go:build linux

package pingpong

import (
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netverbs/netverbs/internal/rdmatest"
	"github.com/netverbs/netverbs/verbs"
)

// What the programs fix.
const (
	qkey          = 0x11111111
	pathMTU       = 1024
	addressLength = 52 // LID:QPN:PSN:GID in hex, and a NUL
)

const (
	patience = time.Minute
	ownPSN   = 1<<24 - 10 // wraps during the game
)

// A player is the Go side.
type player struct {
	t       *testing.T
	device  *verbs.Device
	gid     verbs.GIDEntry
	cq      *verbs.CQ
	qp      *verbs.QP
	in, out *verbs.MR
	to      verbs.Destination
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newPlayer(t *testing.T, kind verbs.QPType, size int) *player {
	info, gid, err := verbs.FindByAddr(rdmatest.Addr(t))
	require.NoError(t, err)
	p := &player{t: t, gid: gid, device: must(info.Open())}
	t.Cleanup(func() { require.NoError(t, p.device.Close()) })
	pd := must(p.device.NewPD())
	p.cq = must(p.device.NewCQ(verbs.CQConfig{}))
	p.qp = must(pd.NewQP(verbs.QPConfig{Type: kind, SendCQ: p.cq, SignalAll: true}))
	p.in, p.out = must(pd.Alloc(verbs.DatagramHeaderSize+size, verbs.AccessLocalWrite)), must(pd.Alloc(size, 0))
	require.NoError(t, p.qp.Modify(verbs.ToInit{Port: gid.Port, QKey: qkey}))
	p.expect()
	return p
}

func (p *player) writeAddress(conn net.Conn) {
	lid := must(p.device.Port(p.gid.Port)).LID
	must(fmt.Fprintf(conn, "%04x:%06x:%06x:%x\x00", lid, p.qp.Number(), ownPSN, p.gid.GID[:]))
}

// readAddress connects the queue pair to the one that the program names.
func (p *player) readAddress(conn net.Conn) {
	text := make([]byte, addressLength)
	must(io.ReadFull(conn, text))
	rtr := verbs.ToRTR{Path: verbs.Path{Port: p.gid.Port, SourceGIDIndex: p.gid.Index}, MTU: pathMTU, ResponderDepth: 1}
	var gid string
	must(fmt.Sscanf(string(text[:addressLength-1]), "%x:%x:%x:%s", &rtr.Path.DestLID, &rtr.RemoteQP, &rtr.RecvPSN, &gid))
	must(hex.Decode(rtr.Path.DestGID[:], []byte(gid)))

	require.NoError(p.t, p.qp.Modify(rtr))
	require.NoError(p.t, p.qp.Modify(verbs.ToRTS{SendPSN: ownPSN, ReadDepth: 1}))
	p.to = verbs.Destination{AH: must(p.qp.PD().NewAH(rtr.Path)), QP: rtr.RemoteQP, QKey: qkey}
}

func (p *player) expect() {
	must(p.qp.PostRecv(verbs.RecvRequest{Local: []verbs.Segment{p.in.Segment(0, len(p.in.Bytes()))}}))
}

// send reuses the buffer, which the program's answer to the last message has freed.
func (p *player) send(message []byte) {
	n := copy(p.out.Bytes(), message)
	must(p.qp.PostSend(verbs.SendRequest{Local: []verbs.Segment{p.out.Segment(0, n)}, To: p.to}))
}

// receive returns the next message, which is valid until the next send.
func (p *player) receive() []byte {
	ctx, cancel := context.WithTimeout(p.t.Context(), patience)
	defer cancel()
	var c [1]verbs.Completion
	for c[0].Op != verbs.OpRecv {
		_, err := p.cq.Wait(ctx, c[:])
		require.NoError(p.t, err)
		require.NoError(p.t, c[0].Err())
	}
	p.expect()
	if p.qp.Config().Type == verbs.UD {
		return p.in.Bytes()[verbs.DatagramHeaderSize:c[0].Length]
	}
	return p.in.Bytes()[:c[0].Length]
}
