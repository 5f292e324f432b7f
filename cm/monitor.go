package cm

import (
	"context"
	"sync"
)

// A monitor is a mutex with a condition that a context can stop waiting for.
// It allocates only while somebody waits. Its methods need the lock held.
type monitor struct {
	sync.Mutex
	changed chan struct{}
}

func (m *monitor) broadcast() {
	if m.changed != nil {
		close(m.changed)
		m.changed = nil
	}
}

// await returns nil once ready does, even if ctx has ended too.
func (m *monitor) await(ctx context.Context, ready func() bool) error {
	for !ready() {
		if err := ctx.Err(); err != nil {
			return err
		}
		if m.changed == nil {
			m.changed = make(chan struct{})
		}
		changed := m.changed
		m.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		m.Lock()
	}
	return nil
}
