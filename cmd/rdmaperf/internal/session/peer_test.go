package session

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netverbs/netverbs/internal/rdmatest"
)

func TestThePeersReportOutranksAllButOurOwnTimeout(t *testing.T) {
	rdmatest.CheckLeaks(t)
	for first, want := range map[error]string{
		context.DeadlineExceeded: context.DeadlineExceeded.Error(),
		io.ErrClosedPipe:         "server: its reason",
	} {
		near, far := net.Pipe()
		p := newPeer(t.Context(), near, "server")
		p.fail(first)
		require.NoError(t, json.NewEncoder(far).Encode(message{Step: stepFailed, Error: "its reason"}))
		<-p.gone
		require.EqualError(t, p.settle(first), want)
		p.close()
	}
}
