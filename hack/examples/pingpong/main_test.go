package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netverbs/netverbs/internal/rdmatest"
)

var program = rdmatest.NewRole("pingpong", run)

func TestMain(m *testing.M) { rdmatest.Main(m) }

func TestCounterBounces(t *testing.T) {
	rdmatest.CheckLeaks(t)
	server := program.Start(t, "serve", rdmatest.Addr(t).String()+":0")
	client := program.Start(t, "ping", server.ReadLine())
	require.NoError(t, client.Wait())
	require.Contains(t, client.Output(), "counted to 1000,")
	require.NoError(t, server.Wait())
}
