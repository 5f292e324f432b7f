// Command pingpong bounces a counter between two queue pairs, with cm and verbs alone.
//
//	pingpong serve 192.0.2.1:7001
//	pingpong ping 192.0.2.1:7001
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/netip"
	"os"
	"time"

	"github.com/netverbs/netverbs/cm"
)

const rounds = 1000

func main() {
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(args []string) error {
	if len(args) != 2 || args[0] != "serve" && args[0] != "ping" {
		return errors.New("usage: pingpong serve|ping IP:PORT")
	}
	address, err := netip.ParseAddrPort(args[1])
	if err != nil {
		return err
	}
	channel, err := cm.NewChannel()
	if err != nil {
		return err
	}
	defer channel.Close()
	if args[0] == "serve" {
		return serve(context.Background(), channel, address)
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	return ping(ctx, channel, address)
}

// serve answers one client, until it disconnects.
func serve(ctx context.Context, channel *cm.Channel, address netip.AddrPort) error {
	listener, err := channel.Listen(address, cm.Config{})
	if err != nil {
		return err
	}
	fmt.Println(listener.Addr())
	id, err := listener.Next(ctx)
	if err != nil {
		return err
	}
	end, err := newEnd(id)
	if err != nil {
		return err
	}
	defer end.close()
	for err = id.Accept(ctx, cm.Params{}); err == nil; {
		var counter uint64
		if counter, err = end.receive(ctx); err == nil {
			err = end.send(counter + 1)
		}
	}
	if errors.Is(id.Err(), cm.ErrDisconnected) {
		return nil
	}
	return err
}

func ping(ctx context.Context, channel *cm.Channel, address netip.AddrPort) error {
	id, err := channel.Resolve(ctx, address, cm.Config{})
	if err != nil {
		return err
	}
	end, err := newEnd(id)
	if err != nil {
		return err
	}
	defer end.close()
	if err := id.Connect(ctx, cm.Params{}); err != nil {
		return err
	}
	var counter uint64
	began := time.Now()
	for range rounds {
		if err := end.send(counter); err != nil {
			return err
		}
		if counter, err = end.receive(ctx); err != nil {
			return err
		}
	}
	fmt.Printf("counted to %d, at %v a round trip\n", counter, time.Since(began)/rounds)
	return nil
}
