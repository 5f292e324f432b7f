//go:build linux

package mlx5sim

import (
	"cmp"
	"slices"
	"time"

	"github.com/netverbs/netverbs/internal/abi"
)

// The registers of a doorbell page.
const (
	armRegister  = 0x20
	sendRegister = 0x800
)

type store struct {
	file   *file
	offset int
	value  uint64
}

// A watchedFile is told by the provider of each store to its doorbell page.
type watchedFile struct{ *file }

// Stored does not wait for the card, unless that is far behind.
func (f watchedFile) Stored(offset int, value uint64) {
	c := f.card
	if c.config.OnStore != nil {
		// Such a test posts from one goroutine, so the page still holds the store.
		c.config.OnStore(offset, be.Uint64(f.page[offset:]))
	}
	s := store{f.file, offset, value}
	select {
	case c.stores <- s:
	default:
		c.mu.Lock()
		c.takeStores()
		c.takeStore(s)
		c.mu.Unlock()
	}
	c.rouse()
}

func (c *Card) rouse() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *Card) takeStores() {
	for range len(c.stores) {
		c.takeStore(<-c.stores)
	}
}

func (c *Card) takeStore(s store) {
	high, low := uint32(s.value>>32), uint32(s.value)
	switch {
	case c.removed:
	case s.offset == armRegister && c.cqs[low] != nil && c.cqs[low].file == s.file:
		c.cqs[low].arm(high)
	case s.offset == sendRegister && c.qps[low>>8] != nil && c.qps[low>>8].file == s.file:
		c.qps[low>>8].ringSend(s.value)
	default:
		c.fault("the store of %#016x at %#x names no queue of its file", s.value, s.offset)
	}
}

// ringSend takes the start of the last request. Only what a doorbell has covered
// is ever executed, so a lost doorbell stalls.
func (q *qp) ringSend(value uint64) {
	counter := uint16(value >> 40)
	end := counter + uint16(value&0x3f+3)/4
	switch {
	case q.attrs.QPState < abi.IB_QPS_RTS:
		q.card.fault("a doorbell for QP %#x in state %d", q.Number, q.attrs.QPState)
	case value != be.Uint64(q.block(counter)):
		q.card.fault("the doorbell %#016x is not the start of a request", value)
	case int16(uint16(q.word(1))-end) < 0:
		q.card.fault("the doorbell %#016x is ahead of its record", value)
	case int(end-q.executed)*blockSize > len(q.sendRing):
		q.card.fault("the send ring of QP %#x has overflowed", q.Number)
	default:
		q.rung = end
		q.setBusy()
	}
}

// Step has the card do all that it can.
func (c *Card) Step() { c.step() }

// step reports whether there is work that no doorbell will announce: a retry, or
// flushing receives that are yet to be posted.
func (c *Card) step() (waiting bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.takeStores()
	if c.config.Mode == Unwatched {
		c.readRecords()
	}
	for i := 0; i < len(c.busy); i++ { // a failure can add to it
		c.busy[i].send()
	}
	c.busy = slices.DeleteFunc(c.busy, func(q *qp) bool {
		failed := q.attrs.QPState == abi.IB_QPS_ERR
		if failed {
			q.send()
			q.flushReceives()
		}
		q.isBusy = q.executed != q.rung || failed && !q.receives.shared
		return !q.isBusy
	})
	return len(c.busy) > 0
}

func (c *Card) readRecords() {
	for _, q := range c.qps {
		if q.attrs.QPState >= abi.IB_QPS_RTS {
			q.rung = uint16(q.word(1))
			q.setBusy()
		}
	}
	slices.SortFunc(c.busy, func(a, b *qp) int { return cmp.Compare(a.Number, b.Number) })
}

func (c *Card) run() {
	const interval = 500 * time.Microsecond
	timer := time.NewTimer(interval)
	defer timer.Stop()
	for {
		select {
		case <-c.wake:
		case <-timer.C:
		case <-c.stopped:
			return
		}
		if c.step() {
			timer.Reset(interval)
		}
	}
}

func (q *qp) flushReceives() {
	for !q.receives.shared && q.receives.available() > 0 {
		counter, _ := q.receives.take()
		e := failure(flushed)
		q.complete(q.recvCQ, &e, kindReceiveError, counter, true)
	}
}
