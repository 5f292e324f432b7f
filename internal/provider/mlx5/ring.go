package mlx5

import (
	"math/bits"
	"runtime"
	"sync/atomic"

	"github.com/netverbs/netverbs/internal/abi"
	"github.com/netverbs/netverbs/internal/provider/mlx5/dmasync"
)

// A unit is a part of a request: a header, or one segment.
// It is two words, and not bytes, so that each is written with one instruction.
type unit [2]uint64

func (u *unit) set(first, second uint64) {
	u[0], u[1] = bits.ReverseBytes64(first), bits.ReverseBytes64(second)
}

// inlineBit in a length says that the data follows. A segment of 2 GiB must not
// set it, and is written as zero.
const inlineBit = 1 << 31

func (u *unit) setSegment(s *abi.SGE) {
	u.set(uint64(s.Length&^inlineBit)<<32|uint64(s.Lkey), s.Addr)
}

// endOfList is the key that ends a receive's list before the end of its slot.
const endOfList = 0x100

func putScatterList(slot []unit, segments []abi.SGE) {
	for i := range segments {
		slot[i].setSegment(&segments[i])
	}
	if len(segments) < len(slot) {
		slot[len(segments)].set(endOfList, 0)
	}
}

// publishReceives needs no register: the card reads the record when a message comes.
func publishReceives(record *uint32, posted uint32) {
	dmasync.Release()
	storeAfterWrites(record, bits.ReverseBytes32(posted&0xffff))
}

// occupancy is all that posting and polling share. Its counts are of requests,
// and wrap. Polling has read a request's ID by the time it counts it as retired.
type occupancy struct {
	posted uint32
	limit  uint32 // posted may go this far before retired is read again
	depth  uint32

	_       [64]byte // the two sides may run on different cores
	retired uint32   // atomic
	polled  uint32   // polling's own copy, ahead of retired during a poll
}

// room returns how many of the wanted requests fit.
func (o *occupancy) room(wanted int) int {
	if free := int(o.limit - o.posted); free >= wanted {
		return wanted
	}
	o.limit = atomic.LoadUint32(&o.retired) + o.depth
	return min(wanted, int(o.limit-o.posted))
}

func (o *occupancy) retire() {
	if runtime.GOARCH == "amd64" && !dmasync.Enabled {
		storeAfterAll(&o.retired, o.polled) // there an atomic store is a locked exchange
	} else {
		atomic.StoreUint32(&o.retired, o.polled)
	}
}

func (o *occupancy) reset() {
	o.posted, o.limit, o.polled = 0, 0, 0
	o.retire()
}
