// Command cmrate does the work of librdmacm's cmtime with packages cm and verbs, for hack/bench.
//
//	cmrate ADDRESS:PORT        serves until it is killed
//	cmrate ADDRESS:PORT COUNT  connects, and prints the microseconds for each connection
package main

import (
	"context"
	"fmt"
	"log"
	"net/netip"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/netverbs/netverbs/cm"
	"github.com/netverbs/netverbs/verbs"
)

// atOnce is how many handshakes each end has under way.
const atOnce = 64

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatalf("cmrate: %v", err)
	}
}

func main() {
	log.SetFlags(0)
	if len(os.Args) < 2 || len(os.Args) > 3 {
		log.Fatal("usage: cmrate ADDRESS:PORT [COUNT]")
	}
	address := must(netip.ParseAddrPort(os.Args[1]))
	info, _, err := verbs.FindByAddr(address.Addr())
	check(err)
	device := must(info.Open())
	newCQ := func() *verbs.CQ { return must(device.NewCQ(verbs.CQConfig{Depth: 1})) }
	e := end{must(cm.NewChannel()), must(device.NewPD()), verbs.QPConfig{SendCQ: newCQ(), RecvCQ: newCQ(), SendDepth: 1, RecvDepth: 1}}
	if len(os.Args) == 2 {
		e.serve(address)
		return
	}
	count, began := must(strconv.ParseInt(os.Args[2], 10, 64)), time.Now()
	e.dial(address, count)
	fmt.Printf("%.2f\n", float64(time.Since(began).Microseconds())/float64(count))
}

// An end's queue pairs share one protection domain and two completion queues, as cmtime's do.
type end struct {
	channel *cm.Channel
	pd      *verbs.PD
	queues  verbs.QPConfig
}

func (e end) attach(id *cm.ID) *cm.ID {
	check(id.Attach(must(e.pd.NewQP(e.queues))))
	return id
}

func inParallel(work func()) {
	var workers sync.WaitGroup
	for range atOnce {
		workers.Go(work)
	}
	workers.Wait()
}

var params = cm.Params{ReadDepth: 1, ResponderDepth: 1}

func (e end) serve(address netip.AddrPort) {
	listener, ctx := must(e.channel.Listen(address, cm.Config{})), context.Background()
	inParallel(func() {
		for {
			check(e.attach(must(listener.Next(ctx))).Accept(ctx, params))
		}
	})
}

func (e end) dial(address netip.AddrPort, count int64) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	var claimed atomic.Int64
	inParallel(func() {
		for claimed.Add(1) <= count {
			check(e.attach(must(e.channel.Resolve(ctx, address, cm.Config{}))).Connect(ctx, params))
		}
	})
}
