package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netverbs/netverbs/internal/rdmatest"
)

var program = rdmatest.NewRole("blocks", run)

func TestMain(m *testing.M) { rdmatest.Main(m) }

func TestClientFetchesBlocks(t *testing.T) {
	rdmatest.CheckLeaks(t)
	first, second, last := strings.Repeat("a", blockSize), strings.Repeat("b", blockSize), "end\n"
	file := filepath.Join(t.TempDir(), "blocks")
	require.NoError(t, os.WriteFile(file, []byte(first+second+last), 0o600))
	address := program.Start(t, "serve", rdmatest.Addr(t).String()+":0", file).ReadLine()

	client := program.Start(t, "fetch", address, "1", "0", "2")
	require.NoError(t, client.Wait())
	require.Equal(t, second+first+last, client.Output())

	client = program.Start(t, "fetch", address, "3")
	require.Error(t, client.Wait())
	require.Contains(t, client.Output(), `there is no block "3"`)
}
