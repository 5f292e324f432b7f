package cm_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netverbs/netverbs/cm"
	"github.com/netverbs/netverbs/internal/rdmatest"
	"github.com/netverbs/netverbs/verbs"
)

// BenchmarkConnect makes connections one after another and leaves them open. It
// counts both ends, with their queue pairs.
func BenchmarkConnect(b *testing.B) {
	addr, ctx := rdmatest.Addr(b), b.Context()
	h, err := openHost()
	require.NoError(b, err)
	defer func() { require.NoError(b, h.close()) }()
	l, err := h.Listen(anyPort(addr), cm.Config{})
	require.NoError(b, err)
	info, _, err := verbs.FindByAddr(addr)
	require.NoError(b, err)
	model, err := h.newQueues(info, verbs.RC)
	require.NoError(b, err)
	attach := func(id *cm.ID, err error) *cm.ID {
		require.NoError(b, err)
		qp, err := model.qp.PD().NewQP(model.qp.Config())
		require.NoError(b, err)
		require.NoError(b, id.Attach(qp))
		return id
	}

	b.ReportAllocs()
	for b.Loop() {
		dialler := attach(h.Resolve(ctx, l.Addr(), cm.Config{}))
		dialled := start(func() error { return dialler.Connect(ctx, cm.Params{}) })
		require.NoError(b, attach(l.Next(ctx)).Accept(ctx, cm.Params{}))
		require.NoError(b, <-dialled)
	}
}
