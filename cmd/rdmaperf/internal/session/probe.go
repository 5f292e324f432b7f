package session

import (
	"context"
	"fmt"

	"github.com/netverbs/netverbs/cmd/rdmaperf/internal/workload"
)

// Probe is Run for a short test that must finish: one that is cut short, or
// takes over twice the Timeout, has failed.
func (c *Client) Probe(ctx context.Context, spec workload.Spec, count int64) (*Result, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, 2*c.Timeout, fmt.Errorf("%d messages took over %v", count, 2*c.Timeout))
	defer cancel()
	result, err := c.Run(ctx, spec, workload.Limit{}, workload.Limit{Count: count})
	if err == nil && result.Interrupted {
		err = context.Cause(ctx)
	}
	return result, err
}
