// Command http serves and fetches a page with net/http over RDMA.
//
//	http serve :8080
//	http get 192.0.2.1:8080
package main

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"time"

	"github.com/netverbs/netverbs/transport"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(args []string) error {
	switch {
	case len(args) == 2 && args[0] == "serve":
		return serve(args[1])
	case len(args) == 2 && args[0] == "get":
		return get(args[1])
	}
	return errors.New("usage: http serve|get HOST:PORT")
}

func serve(address string) error {
	listener, err := transport.Listen("rdma", address)
	if err != nil {
		return err
	}
	fmt.Println(listener.Addr())
	hello := func(w http.ResponseWriter, r *http.Request) { fmt.Fprintf(w, "hello, %s\n", r.RemoteAddr) }
	server := http.Server{Handler: http.HandlerFunc(hello), ReadHeaderTimeout: 10 * time.Second}
	return server.Serve(listener)
}

func get(address string) error {
	client := http.Client{Transport: &http.Transport{DialContext: new(transport.Dialer).DialContext}}
	defer client.CloseIdleConnections()
	response, err := client.Get("http://" + address + "/")
	if err != nil {
		return err
	}
	defer response.Body.Close()
	_, err = io.Copy(os.Stdout, response.Body)
	return err
}
