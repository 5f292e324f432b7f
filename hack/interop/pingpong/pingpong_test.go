//go:build linux

package pingpong

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netverbs/netverbs/internal/rdmatest"
	"github.com/netverbs/netverbs/verbs"
)

const rounds = 100

// Each program sends from the buffer that it receives into, so it echoes the last message.
func eachType(t *testing.T, test func(t *testing.T, p *player, size int)) {
	for kind, size := range map[verbs.QPType]int{verbs.RC: 5000, verbs.UC: 5000, verbs.UD: 1000} {
		t.Run(kind.String(), func(t *testing.T) {
			rdmatest.CheckLeaks(t)
			test(t, newPlayer(t, kind, size), size)
		})
	}
}

func portOf(listener net.Listener) int { return listener.Addr().(*net.TCPAddr).Port }

// startOpponent starts the program, as a client if it is given a host.
func (p *player) startOpponent(listener net.Listener, size int, host ...string) *rdmatest.Process {
	program := "ibv_" + strings.ToLower(p.qp.Config().Type.String()) + "_pingpong"
	args := fmt.Sprintf("-e -d %s -i %d -g %d -p %d -s %d -n %d",
		p.device.Info().Name, p.gid.Port, p.gid.Index, portOf(listener), size, rounds)
	return rdmatest.StartProgram(p.t, program, append(strings.Fields(args), host...)...)
}

func requireFinished(t *testing.T, opponent *rdmatest.Process, size int) {
	require.NoError(t, opponent.Wait())
	assert.Contains(t, opponent.Output(), "\n"+strconv.Itoa(2*size*rounds)+" bytes in ")
}

func TestGoAsClient(t *testing.T) {
	eachType(t, func(t *testing.T, p *player, size int) {
		free := must(net.Listen("tcp", ":0")) // the server binds every address
		require.NoError(t, free.Close())
		server := p.startOpponent(free, size)
		server.WaitFor("local address") // it listens soon after
		var conn net.Conn
		require.Eventually(t, func() bool {
			var err error
			conn, err = net.Dial("tcp4", "127.0.0.1:"+strconv.Itoa(portOf(free)))
			return err == nil
		}, patience, 10*time.Millisecond)
		defer conn.Close()
		require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
		p.writeAddress(conn)
		p.readAddress(conn)
		must(io.WriteString(conn, "done\x00"))

		for round := range rdmatest.Payload(rounds) {
			p.send(round.Bytes(size))
			require.Equal(t, round.Bytes(size), p.receive())
		}
		requireFinished(t, server, size)
	})
}

func TestGoAsServer(t *testing.T) {
	eachType(t, func(t *testing.T, p *player, size int) {
		listener := must(net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
		defer listener.Close()
		require.NoError(t, listener.SetDeadline(time.Now().Add(patience)))
		client := p.startOpponent(listener, size, "127.0.0.1")
		conn, err := listener.Accept()
		require.NoError(t, err)
		defer conn.Close()
		require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
		p.readAddress(conn)
		p.writeAddress(conn)

		want := bytes.Repeat([]byte{0x7b}, size) // what the program starts with
		for round := range rdmatest.Payload(rounds) {
			require.Equal(t, want, p.receive())
			want = round.Bytes(size)
			p.send(want)
		}
		requireFinished(t, client, size)
	})
}
