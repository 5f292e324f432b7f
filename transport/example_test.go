package transport_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"

	"github.com/netverbs/netverbs/transport"
)

func ExampleListen() {
	listener, err := transport.Listen("rdma", ":8080")
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(http.Serve(listener, http.FileServer(http.Dir("."))))
}

func ExampleDial() {
	conn, err := transport.Dial("rdma", "192.0.2.1:7000")
	if err != nil {
		log.Fatal(err)
	}
	if _, err := io.WriteString(conn, "hello\n"); err != nil {
		log.Print(err)
	}
	// Close sees the bytes to the peer. Unlike with TCP, exiting does not.
	if err := conn.Close(); err != nil {
		log.Fatal(err)
	}
}

func ExampleDialer_DialContext() {
	client := &http.Client{Transport: &http.Transport{DialContext: new(transport.Dialer).DialContext}}
	response, err := client.Get("http://192.0.2.1:8080/")
	if err != nil {
		log.Fatal(err)
	}
	defer response.Body.Close()
	fmt.Println(response.Status)
}

// With the fallback, one binary runs on a cluster and on a laptop.
func ExampleFallbackReason() {
	options := transport.Options{Fallback: true}
	listener, err := (&transport.ListenConfig{Options: options}).Listen(context.Background(), "rdma", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	conn, err := (&transport.Dialer{Options: options}).Dial("rdma", listener.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	defer listener.Close()
	defer conn.Close()

	fmt.Println("uses TCP:", transport.FallbackReason(conn) != nil)
	// Output: uses TCP: true
}

// The server lends a value until the client says that it has read it.
func ExampleConn_Grant() {
	lend := func(conn *transport.Conn, value []byte) error {
		grant, err := conn.Grant(value, transport.AllowRead)
		if err != nil {
			return err
		}
		defer func() { _ = grant.Revoke() }()
		token, _ := grant.Token().MarshalBinary()
		if _, err := conn.Write(token); err != nil {
			return err
		}
		_, err = conn.Read(make([]byte, 1))
		return err
	}

	listener, err := transport.Listen("rdma", ":7000")
	if err != nil {
		log.Fatal(err)
	}
	conn, err := listener.Accept()
	if err != nil {
		log.Fatal(err)
	}
	defer listener.Close()
	defer conn.Close()
	fmt.Println(lend(conn.(*transport.Conn), []byte("a value")))
}

// This is the client of the example at Grant.
func ExampleConn_ReadRemote() {
	fetch := func(ctx context.Context, conn *transport.Conn) ([]byte, error) {
		wire := make([]byte, transport.TokenSize)
		if _, err := io.ReadFull(conn, wire); err != nil {
			return nil, err
		}
		var token transport.Token
		if err := token.UnmarshalBinary(wire); err != nil {
			return nil, err
		}
		value := make([]byte, min(token.Len(), 1<<20))
		buffer, err := conn.Register(value)
		if err != nil {
			return nil, err
		}
		defer buffer.Close()
		if err := conn.ReadRemote(ctx, transport.Transfer{Buffer: buffer, Length: len(value), Token: token}); err != nil {
			return nil, err
		}
		_, err = conn.Write([]byte{0})
		return value, err
	}

	conn, err := transport.Dial("rdma", "192.0.2.1:7000")
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()
	fmt.Println(fetch(context.Background(), conn.(*transport.Conn)))
}
