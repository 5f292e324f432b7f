//go:build !linux

package trace

import (
	"errors"
	"fmt"
)

// A Tracer exists only on Linux.
type Tracer struct {
	Name   string
	CM     bool
	Exited chan struct{}
}

// Attach fails.
func Attach(int) (*Tracer, error) {
	return nil, fmt.Errorf("tracing needs Linux: %w", errors.ErrUnsupported)
}

// Snapshot fails.
func (*Tracer) Snapshot() (Snapshot, error) { return Snapshot{}, errors.ErrUnsupported }

// Close does nothing.
func (*Tracer) Close() error { return nil }
