//go:build !unix

package session

import (
	"errors"
	"fmt"
	"net"

	"github.com/netverbs/netverbs/cmd/rdmaperf/internal/workload"
)

func startLocal(workload.Kind, string) (net.Conn, error) {
	return nil, fmt.Errorf("start a local server: %w; name one", errors.ErrUnsupported)
}
