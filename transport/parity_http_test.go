package transport

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netverbs/netverbs/internal/rdmatest"
)

// selfSigned returns a configuration for both ends.
func selfSigned(t testing.TB) *tls.Config {
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{DNSNames: []string{"peer.test"}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(t, err)
	leaf, err := x509.ParseCertificate(der)
	require.NoError(t, err)
	roots := x509.NewCertPool()
	roots.AddCert(leaf)
	return &tls.Config{ServerName: "peer.test", RootCAs: roots, Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}}
}

func TestParityTLS(t *testing.T) {
	onBothStacks(t, func(t *netStack) {
		const size = 100_000
		config := selfSigned(t)
		rawClient, rawServer := t.pair()
		client, server := tls.Client(rawClient, config), tls.Server(rawServer, config)
		served := rdmatest.Background(t, func() error { return errors.Join(errOf(io.Copy(server, server)), server.Close()) })
		require.NoError(t, client.HandshakeContext(t.Context()))

		require.NoError(t, client.SetReadDeadline(time.Now().Add(moment)))
		require.ErrorIs(t, readByte(client), os.ErrDeadlineExceeded)
		sent := rdmatest.Background(t, func() error {
			return errors.Join(errOf(client.Write(rdmatest.Payload(1).Bytes(size))), client.CloseWrite())
		})
		requireStream(t, client, 1, size)
		require.NoError(t, errors.Join(sent(), served(), client.Close()))
	})
}

func TestParityHTTP(t *testing.T) {
	for _, test := range []struct {
		scheme  string
		version int
		enable  func(*http.Protocols, bool)
	}{
		{"http", 1, (*http.Protocols).SetHTTP1},
		{"https", 1, (*http.Protocols).SetHTTP1},
		{"http", 2, (*http.Protocols).SetUnencryptedHTTP2},
		{"https", 2, (*http.Protocols).SetHTTP2},
	} {
		t.Run(fmt.Sprint(test.scheme, test.version), func(t *testing.T) {
			protocols := new(http.Protocols)
			test.enable(protocols, true)
			onBothStacks(t, func(t *netStack) { t.exerciseHTTP(test.scheme, test.version, protocols) })
		})
	}
}

func (t *netStack) exerciseHTTP(scheme string, version int, protocols *http.Protocols) {
	const size = 100_000
	abandoned := make(chan error, 1)
	mux := http.NewServeMux()
	mux.HandleFunc("/swap", func(w http.ResponseWriter, r *http.Request) {
		n, err := rdmatest.Payload(1).Verify(r.Body)
		assert.NoError(t, err)
		w.Header().Set("Client", r.RemoteAddr)
		assert.NoError(t, errOf(io.Copy(w, rdmatest.Payload(2).Reader(n))))
	})
	mux.HandleFunc("/hang", func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).Flush() // the client may leave before this returns
		<-r.Context().Done()
		abandoned <- nil
	})
	config, listener := selfSigned(t), t.listen()
	server := &http.Server{Handler: mux, Protocols: protocols, TLSConfig: config.Clone(), ReadHeaderTimeout: longWait}
	defer server.Close()
	served := rdmatest.Background(t, func() error {
		if scheme == "https" {
			return server.ServeTLS(listener, "", "")
		}
		return server.Serve(listener)
	})
	client := &http.Client{Timeout: longWait, Transport: &http.Transport{DialContext: t.dialContext, Protocols: protocols, TLSClientConfig: config}}
	defer client.CloseIdleConnections()
	url := scheme + "://" + listener.Addr().String()

	swap := func() (from string, err error) {
		response, err := client.Post(url+"/swap", "", rdmatest.Payload(1).Reader(size))
		if err != nil {
			return "", err
		}
		defer response.Body.Close()
		n, err := rdmatest.Payload(2).Verify(response.Body)
		assert.EqualValues(t, size, n)
		assert.Equal(t, version, response.ProtoMajor)
		return response.Header.Get("Client"), err
	}
	first, err := swap()
	require.NoError(t, err)
	second, err := swap()
	require.NoError(t, err)
	assert.Equal(t, first, second, "the connection is used again")
	beside := rdmatest.Background(t, func() error { return errOf(swap()) })
	require.NoError(t, errors.Join(errOf(swap()), beside()))

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url+"/hang", nil)
	require.NoError(t, err)
	response, err := client.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	cancel()
	require.NoError(t, rdmatest.Background(t, func() error { return <-abandoned })(), "the handler sees the client leave")

	client.CloseIdleConnections()
	require.NoError(t, rdmatest.Background(t, func() error { return server.Shutdown(t.Context()) })())
	require.ErrorIs(t, served(), http.ErrServerClosed)
}
