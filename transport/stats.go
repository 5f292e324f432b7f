package transport

import (
	"sync"
	"sync/atomic"
)

// Stats are the counters of a connection, or in [Totals] of all.
type Stats struct {
	BytesRead, BytesWritten             int64 // by Read and Write
	RemoteBytesRead, RemoteBytesWritten int64 // by ReadRemote and WriteRemote

	Stalls int64 // times that a Write found the peer's window full
	Parks  int64 // times that a Read or a Write had to arm and wait
	Probes int64 // sent by the keepalive

	// The windows' present sizes in bytes, and zero once the connection has ended.
	SendWindow, ReceiveWindow int64
	// Pinned likewise counts windows, buffers and grants, and an estimate of the queues.
	Pinned int64
}

func (s *Stats) add(other Stats) {
	s.BytesRead += other.BytesRead
	s.BytesWritten += other.BytesWritten
	s.RemoteBytesRead += other.RemoteBytesRead
	s.RemoteBytesWritten += other.RemoteBytesWritten
	s.Stalls += other.Stalls
	s.Parks += other.Parks
	s.Probes += other.Probes
	s.SendWindow += other.SendWindow
	s.ReceiveWindow += other.ReceiveWindow
	s.Pinned += other.Pinned
}

// Stats returns the connection's counters. It works after Close too.
func (c *Conn) Stats() Stats { return c.conn.stats() }

func (c *conn) stats() Stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.statsLocked()
}

func (c *conn) statsLocked() Stats {
	counters := c.stream.Counters()
	stats := Stats{
		BytesRead: int64(counters.Read), BytesWritten: int64(counters.Written),
		RemoteBytesRead: c.lanes.bytesRead.Load(), RemoteBytesWritten: c.lanes.bytesWritten.Load(),
		Stalls: c.counts.stalls, Parks: c.counts.parks, Probes: c.keepalive.nProbes,
	}
	if c.running {
		stats.SendWindow, stats.ReceiveWindow = int64(counters.SendWindow), int64(counters.ReceiveWindow)
		stats.Pinned = c.account.total.Load()
	}
	return stats
}

// Totals are the counters of the whole process.
type Totals struct {
	Stats // of all RDMA connections, past ones included

	Open      int64 // RDMA connections now
	Opened    int64 // and since the process began
	Refused   int64 // requests that a listener rejected, or that failed in its handshake
	Fallbacks int64 // connections, dialled or accepted, that use TCP
}

// TotalStats returns the process's counters. It takes each open connection's lock in turn.
func TotalStats() Totals {
	r := &liveConns
	r.mu.Lock()
	defer r.mu.Unlock()
	totals := Totals{Stats: r.past, Open: int64(len(r.conns)), Opened: r.opened, Refused: r.refused.Load(), Fallbacks: r.fallbacks.Load()}
	for c := range r.conns {
		totals.add(c.stats())
	}
	totals.BytesRead += r.lateReads.Load()
	totals.Pinned = pinnedBytes.Load()
	return totals
}

// A registry adds the counters up on demand, so that the data path shares none.
type registry struct {
	mu     sync.Mutex // before a connection's lock
	conns  map[*conn]struct{}
	past   Stats
	opened int64

	refused, fallbacks atomic.Int64
	lateReads          atomic.Int64 // bytes read from connections after their removal
}

var liveConns = registry{conns: make(map[*conn]struct{})}

func (r *registry) add(c *conn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.conns[c] = struct{}{}
	r.opened++
}

func (r *registry) remove(c *conn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.conns, c)
	c.mu.Lock()
	defer c.mu.Unlock()
	r.past.add(c.statsLocked())
	c.removed = true
}
