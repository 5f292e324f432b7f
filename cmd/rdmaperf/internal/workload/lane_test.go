package workload

import (
	"bytes"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netverbs/netverbs/cmd/rdmaperf/internal/histogram"
	"github.com/netverbs/netverbs/internal/rdmatest"
	"github.com/netverbs/netverbs/verbs"
)

// connect opens one lane between two ends in this process. The server numbers
// it as told, and so with any number but 0 has another payload in mind.
func connect(t *testing.T, spec Spec, serversNumber int) (client *End, failures chan error) {
	rdmatest.CheckLeaks(t)
	addr := netip.MustParseAddr("127.0.0.1")
	if spec.Kind != TCP {
		addr = rdmatest.Addr(t)
	}
	spec, failures = spec.WithDefaults(), make(chan error, 10)
	require.NoError(t, spec.Validate())
	client = NewEnd(spec, Client, 0, func(err error) { failures <- err })
	server := NewEnd(spec, Server, 0, func(err error) { failures <- err })
	server.lanes = make([]lane, serversNumber)
	t.Cleanup(func() {
		assert.NoError(t, client.Close())
		assert.NoError(t, server.Close())
	})
	remote, err := server.Listen(t.Context(), addr)
	require.NoError(t, err)
	accepted := make(chan error, 1)
	go func() { accepted <- server.OpenLane(t.Context(), netip.Addr{}, netip.AddrPort{}) }()
	require.NoError(t, client.OpenLane(t.Context(), netip.Addr{}, remote))
	require.NoError(t, <-accepted)
	return client, failures
}

func eachTraffic(t *testing.T, run func(*testing.T, Spec)) {
	for _, test := range []Test{Latency, Bandwidth} {
		for _, kind := range test.Kinds() {
			if kind == Shared || kind == Upgrade {
				continue // their lane is Stream's
			}
			t.Run(string(test)+"/"+string(kind), func(t *testing.T) { run(t, Spec{Test: test, Kind: kind, Size: 100}) })
		}
	}
}

func TestVerifyCatchesAWrongBody(t *testing.T) {
	client, failures := connect(t, Spec{Test: HTTP, Kind: TCP, Size: 100, Settings: Settings{Verify: true}}, 1)
	<-client.Start(Limit{Count: 5}, false).Done()
	require.NotEmpty(t, failures)
	assert.ErrorContains(t, <-failures, "corrupt data")
}

func TestVerifyCatchesWrongData(t *testing.T) {
	eachTraffic(t, func(t *testing.T, spec Spec) {
		spec.Verify = true
		client, failures := connect(t, spec, 1)
		if l, ok := client.lanes[0].(*qpLane); ok && spec.Kind == Atomic {
			l.sender.list[0].Add = 2
		}
		if l, ok := client.lanes[0].(*oneSidedLane); ok && spec.Kind == FetchAdd {
			l.started, l.completed = 1, 1
		} else if ok && spec.Kind == Put { // it reads back what it wrote, whatever the server has in mind
			l.checker.sequence++
		}
		client.Start(Limit{Count: 5}, false)
		select {
		case err := <-failures:
			assert.ErrorContains(t, err, "corrupt data")
		case <-time.After(time.Minute):
			assert.Fail(t, "wrong data passed")
		}
	})
}

func TestAFailedCompletionIsGivenWhole(t *testing.T) {
	client, failures := connect(t, Spec{Test: Bandwidth, Kind: Write, Size: 100}, 0)
	sender := &client.lanes[0].(*qpLane).sender
	sender.aim(verbs.RemoteRegion{Addr: sender.remote.Addr + 1<<20, Length: sender.remote.Length, Key: sender.remote.Key})
	client.Start(Limit{Count: 1}, false)
	select {
	case err := <-failures:
		status := rdmatest.OnBadKey(verbs.StatusRemoteAccess, verbs.StatusRetriesExceeded)
		assert.ErrorIs(t, err, status)
		assert.Regexp(t, fmt.Sprintf(`wr_id=0x1 status=%d vendor_err=0x\w+ qp_num=%#x`, uint8(status), uint32(sender.qp.Number())), err.Error())
	case <-time.After(time.Minute):
		assert.Fail(t, "the failure went unseen")
	}
}

// An allocation for each message would be charged to the library under test.
func TestLoopsDoNotAllocate(t *testing.T) {
	eachTraffic(t, func(t *testing.T, spec Spec) {
		client, _ := connect(t, spec, 0)
		m := &meter{stop: new(atomic.Bool), began: time.Now(), latency: new(histogram.Histogram)}
		assert.Zero(t, testing.AllocsPerRun(100, func() {
			m.done, m.limit = 0, 1
			if err := client.lanes[0].drive(m); err != nil {
				t.Fatal(err)
			}
		}))
	})
}

func TestCloseEndsARun(t *testing.T) {
	eachTraffic(t, func(t *testing.T, spec Spec) {
		spec.Wait = "poll"
		client, failures := connect(t, spec, 0)
		run := client.Start(Limit{Count: 1 << 40}, true)
		require.Eventually(t, func() bool { return run.Progress() > 0 || len(failures) > 0 }, time.Minute, time.Millisecond)
		if len(failures) > 0 {
			require.NoError(t, <-failures)
		}
		require.NoError(t, client.Close())
		select {
		case <-run.Done():
		default:
			assert.Fail(t, "the run outlived Close")
		}
	})
}

// A tape records what is written, and plays other bytes back one at a time.
type tape struct {
	net.Conn
	played, written bytes.Buffer
}

func (t *tape) Read(p []byte) (int, error)  { return iotest.OneByteReader(&t.played).Read(p) }
func (t *tape) Write(p []byte) (int, error) { return t.written.Write(p) }

func TestDrainChecksEveryByte(t *testing.T) {
	spec := Spec{Test: Bandwidth, Kind: TCP, Size: 5, Settings: Settings{Verify: true}}.WithDefaults()
	var sent tape
	sent.played.WriteByte(tagArrived)
	require.NoError(t, newConnLane(&End{spec: spec, side: Client}, &sent, 0).flood(&meter{limit: 3, stop: new(atomic.Bool)}))
	drain := func(data []byte) (*tape, error) {
		var received tape
		received.played.Write(data)
		return &received, newConnLane(&End{spec: spec, side: Server}, &received, 0).drain()
	}

	received, err := drain(sent.written.Bytes())
	assert.ErrorContains(t, err, "the peer closed")
	assert.Equal(t, []byte{tagArrived}, received.written.Bytes())
	for i := range 3 * spec.Size {
		data := bytes.Clone(sent.written.Bytes())
		data[i] ^= 0x40
		_, err := drain(data)
		assert.ErrorContains(t, err, "corrupt data", "byte %d", i)
	}
}

// A lateConn's Write returns long after its bytes have left, as on a busy machine.
type lateConn struct{ net.Conn }

func (c lateConn) Write(p []byte) (int, error) {
	defer time.Sleep(100 * time.Millisecond)
	return c.Conn.Write(p)
}

func TestHTTPKeepsItsConnectionOnABusyMachine(t *testing.T) {
	spec := Spec{Test: HTTP, Kind: TCP, Size: 100, Settings: Settings{Verify: true}}.WithDefaults()
	near, far := net.Pipe()
	served := rdmatest.Background(t, newHTTPLane(&End{spec: spec, side: Server}, far, 0).serve)
	client := &End{spec: spec, side: Client}
	m := &meter{limit: 3, stop: new(atomic.Bool), began: time.Now(), latency: new(histogram.Histogram)}
	assert.NoError(t, newHTTPLane(client, lateConn{near}, 0).drive(m))
	assert.EqualValues(t, 3, client.Verified())
	near.Close()
	assert.ErrorIs(t, served(), errPeerClosed)
}
