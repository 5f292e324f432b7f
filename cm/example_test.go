package cm_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/netip"
	"time"

	"github.com/netverbs/netverbs/cm"
	"github.com/netverbs/netverbs/verbs"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func check(err error) { must(0, err) }

// Dial a server and send it one message.
func Example() {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	channel := must(cm.NewChannel())
	defer channel.Close()
	id := must(channel.Resolve(ctx, netip.MustParseAddrPort("192.0.2.1:7471"), cm.Config{}))

	device := must(id.Device().Open())
	defer device.Close()
	cq := must(device.NewCQ(verbs.CQConfig{}))
	qp := must(must(device.NewPD()).NewQP(verbs.QPConfig{SendCQ: cq, MaxInline: 64}))
	check(id.Attach(qp))

	err := id.Connect(ctx, cm.Params{PrivateData: []byte("v1")})
	if rejected, ok := errors.AsType[*cm.RejectError](err); ok {
		fmt.Println("refused:", rejected.Reason)
		return
	}
	check(err)

	must(qp.PostSend(verbs.SendRequest{Inline: []byte("hello"), Flags: verbs.Signaled}))
	done := make([]verbs.Completion, 1)
	must(cq.Wait(ctx, done))
	check(done[0].Err())
	check(id.Disconnect())
}

// Take one client, and print its message.
func ExampleChannel_Listen() {
	ctx := context.Background()
	channel := must(cm.NewChannel())
	defer channel.Close()
	listener := must(channel.Listen(netip.MustParseAddrPort("192.0.2.1:7471"), cm.Config{}))
	id := must(listener.Next(ctx))
	if string(id.Peer().PrivateData[:2]) != "v1" {
		check(id.Reject([]byte("only v1 is spoken here")))
		return
	}

	device := must(id.Device().Open())
	defer device.Close()
	pd, cq := must(device.NewPD()), must(device.NewCQ(verbs.CQConfig{}))
	qp, buffer := must(pd.NewQP(verbs.QPConfig{SendCQ: cq})), must(pd.Alloc(64, verbs.AccessLocalWrite))
	check(id.Attach(qp))
	must(qp.PostRecv(verbs.RecvRequest{Local: []verbs.Segment{buffer.Segment(0, 64)}}))
	check(id.Accept(ctx, cm.Params{}))

	done := make([]verbs.Completion, 1)
	must(cq.Wait(ctx, done)) // a disconnect flushes the receive
	check(done[0].Err())
	fmt.Printf("%v says %s\n", id.RemoteAddr(), buffer.Bytes()[:done[0].Length])
	<-id.Context().Done()
}

// Send one datagram to a multicast group.
func ExampleID_Join() {
	ctx := context.Background()
	channel := must(cm.NewChannel())
	defer channel.Close()
	id := must(channel.Bind(netip.MustParseAddrPort("192.0.2.1:0"), cm.Config{PortSpace: cm.Datagram}))

	device := must(id.Device().Open())
	defer device.Close()
	pd, cq := must(device.NewPD()), must(device.NewCQ(verbs.CQConfig{}))
	qp := must(pd.NewQP(verbs.QPConfig{Type: verbs.UD, SendCQ: cq, MaxInline: 64}))
	check(id.Attach(qp))

	group := must(id.Join(ctx, netip.MustParseAddr("239.1.2.3"), cm.SendOnly)).Destination()
	to := verbs.Destination{AH: must(pd.NewAH(group.Path)), QP: group.QP, QKey: group.QKey}
	must(qp.PostSend(verbs.SendRequest{Inline: []byte("hello"), To: to, Flags: verbs.Signaled}))
	done := make([]verbs.Completion, 1)
	must(cq.Wait(ctx, done))
	check(done[0].Err())
}
