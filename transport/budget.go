package transport

import (
	"fmt"
	"math"
	"os"
	"sync/atomic"
	"syscall"

	"github.com/netverbs/netverbs/internal/sys"
)

// What a card pins for queues, which no query tells: each of a connection's three
// rounded up to pages, and likewise for the two ends of a lane.
var (
	connectionQueueBytes = inPages(12<<10) + inPages(8<<10) + inPages(4<<10)
	laneQueueBytes       = inPages(20<<10) + inPages(4<<10) + inPages(8<<10)
	servedLaneQueueBytes = 2 * inPages(4<<10)
)

// The process's pinned memory, and the part of it that is in grown windows.
var pinnedBytes, grownBytes atomic.Int64

const defaultGrowthPool = 1 << 30

func inPages(size int) int64 {
	page := os.Getpagesize()
	return int64((size + page - 1) / page * page)
}

func (o *Options) homeBytes() int { return 2*o.MinWindow + controlBytes }

func (o *Options) connectionCost() int64 { return inPages(o.homeBytes()) + connectionQueueBytes }

// growthPool leaves half of any limit to new connections.
func (o *Options) growthPool() int64 {
	pool := o.MaxPinned / 2
	if o.MaxPinned == math.MaxInt64 {
		pool = defaultGrowthPool
	}
	if limit, binding := sys.MemlockLimit(); binding {
		pool = min(pool, limit/2)
	}
	return pool
}

// An account is one connection's share of the pinned memory.
type account struct {
	limit int64
	pool  int64 // for grown windows; set at the first need
	total atomic.Int64
}

func tryAdd(counter *atomic.Int64, amount, limit int64) bool {
	for {
		old := counter.Load()
		if amount > limit-old {
			return false
		}
		if counter.CompareAndSwap(old, old+amount) {
			return true
		}
	}
}

func (a *account) charge(bytes int64) error {
	if !tryAdd(&pinnedBytes, bytes, a.limit) {
		return fmt.Errorf("%w: this needs %d bytes of pinned memory, %d are in use, and MaxPinned is %d",
			syscall.ENOMEM, bytes, pinnedBytes.Load(), a.limit)
	}
	a.total.Add(bytes)
	return nil
}

func (a *account) refund(bytes int64) {
	a.total.Add(-bytes)
	pinnedBytes.Add(-bytes)
}

// affordableWindow keeps the first busy connections from taking the whole pool.
func (a *account) affordableWindow() int {
	free := min(a.pool-grownBytes.Load(), a.limit-pinnedBytes.Load())
	return int(max(0, min(free/2, a.pool/4, math.MaxInt32))) &^ (os.Getpagesize() - 1)
}

func (a *account) chargeWindow(size int) bool {
	bytes := inPages(size)
	if !tryAdd(&grownBytes, bytes, a.pool) {
		return false
	}
	if a.charge(bytes) != nil {
		grownBytes.Add(-bytes)
		return false
	}
	return true
}

func (a *account) refundWindow(size int) {
	grownBytes.Add(-inPages(size))
	a.refund(inPages(size))
}
