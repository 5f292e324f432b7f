package transport

import (
	"sync"
	"sync/atomic"
)

// A politeMutex lets a spinning caller give way to those who wait for the lock.
type politeMutex struct {
	mu      sync.Mutex
	waiting atomic.Int32
}

func (m *politeMutex) Lock() {
	if !m.mu.TryLock() {
		m.waiting.Add(1)
		m.mu.Lock()
		m.waiting.Add(-1)
	}
}

func (m *politeMutex) Unlock() { m.mu.Unlock() }

// lockIfUnwanted takes the lock only if nobody has it or waits for it.
func (m *politeMutex) lockIfUnwanted() bool { return m.waiting.Load() == 0 && m.mu.TryLock() }
