package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netverbs/netverbs/internal/rdmatest"
)

var program = rdmatest.NewRole("grpc", run)

func TestMain(m *testing.M) { rdmatest.Main(m) }

func TestClientChecksHealth(t *testing.T) {
	rdmatest.CheckLeaks(t)
	server := program.Start(t, "serve", rdmatest.Addr(t).String()+":0")
	client := program.Start(t, "check", server.ReadLine())
	require.NoError(t, client.Wait())
	require.Equal(t, "SERVING\n", client.Output())
}
