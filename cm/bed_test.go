package cm_test

import (
	"context"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netverbs/netverbs/cm"
	"github.com/netverbs/netverbs/internal/rdmatest"
	"github.com/netverbs/netverbs/verbs"
)

func TestMain(m *testing.M) { rdmatest.Main(m) }

const (
	patience = 2 * time.Minute       // for what must happen
	moment   = 50 * time.Millisecond // for what must not
)

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func start(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return result
}

func anyPort(addr netip.Addr) netip.AddrPort { return netip.AddrPortFrom(addr, 0) }

// A bed is a host whose failures fail the test, and which closes when it ends.
type bed struct{ *host }

func newBed(t *testing.T) *bed {
	t.Helper()
	rdmatest.CheckLeaks(t)
	return anotherBed(t)
}

func anotherBed(t *testing.T) *bed {
	t.Helper()
	rdmatest.Require(t)
	h, err := openHost()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, h.close()) })
	return &bed{h}
}

func (b *bed) listen(t *testing.T, local netip.AddrPort, config cm.Config) *cm.Listener {
	t.Helper()
	l, err := b.Listen(local, config)
	require.NoError(t, err)
	return l
}

func (b *bed) listenHere(t *testing.T, config cm.Config) *cm.Listener {
	t.Helper()
	return b.listen(t, anyPort(rdmatest.Addr(t)), config)
}

func (b *bed) resolve(t *testing.T, remote netip.AddrPort, config cm.Config) *cm.ID {
	t.Helper()
	id, err := b.Resolve(patient(t), remote, config)
	require.NoError(t, err)
	return id
}

func (b *bed) next(t *testing.T, l *cm.Listener) *cm.ID {
	t.Helper()
	id, err := l.Next(patient(t))
	require.NoError(t, err)
	return id
}

func (b *bed) end(t *testing.T, id *cm.ID, kind verbs.QPType) *end {
	t.Helper()
	e, err := b.equip(id, kind)
	require.NoError(t, err)
	return e
}

// dialler is ready for Connect.
func (b *bed) dialler(t *testing.T, remote netip.AddrPort, config cm.Config) *end {
	t.Helper()
	return b.end(t, b.resolve(t, remote, config), verbs.RC)
}

// acceptor is ready for Accept.
func (b *bed) acceptor(t *testing.T, l *cm.Listener) *end {
	t.Helper()
	return b.end(t, b.next(t, l), verbs.RC)
}

func startConnect(t *testing.T, id *cm.ID, params cm.Params) <-chan error {
	ctx := patient(t)
	return start(func() error { return id.Connect(ctx, params) })
}

func (b *bed) connect(t *testing.T, dialler *end, l *cm.Listener, request, reply cm.Params) (acceptor *end) {
	t.Helper()
	dialled := startConnect(t, dialler.ID, request)
	acceptor = b.acceptor(t, l)
	require.NoError(t, acceptor.Accept(patient(t), reply))
	require.NoError(t, <-dialled)
	return acceptor
}

// pair makes a connection. config is the dialler's.
func (b *bed) pair(t *testing.T, config cm.Config, request, reply cm.Params) (dialler, acceptor *end) {
	t.Helper()
	l := b.listenHere(t, cm.Config{})
	dialler = b.dialler(t, l.Addr(), config)
	return dialler, b.connect(t, dialler, l, request, reply)
}

func exchange(t *testing.T, a, b *end) {
	t.Helper()
	ctx := patient(t)
	require.NoError(t, a.send(ctx, "ping"))
	require.NoError(t, b.expect(ctx, "ping"))
	require.NoError(t, b.send(ctx, "pong"))
	require.NoError(t, a.expect(ctx, "pong"))
}

// cause waits until the id is over.
func cause(t *testing.T, e *end) error {
	t.Helper()
	select {
	case <-e.Context().Done():
	case <-patient(t).Done():
		require.FailNow(t, "the id did not end")
	}
	return context.Cause(e.Context())
}

func attributes(t *testing.T, e *end) verbs.QPAttributes {
	t.Helper()
	a, err := e.qp.Query()
	require.NoError(t, err)
	return a
}

func requireFlushed(t *testing.T, e *end) {
	t.Helper()
	require.Equal(t, verbs.StateError, attributes(t, e).State)
	require.ErrorIs(t, e.expect(patient(t), ""), verbs.StatusFlushed)
}

func rejection(t *testing.T, err error) *cm.RejectError {
	t.Helper()
	var rejected *cm.RejectError
	require.ErrorAs(t, err, &rejected)
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
	return rejected
}

func padded(data []byte, size int) []byte {
	return append(data[:len(data):len(data)], make([]byte, size-len(data))...)
}
