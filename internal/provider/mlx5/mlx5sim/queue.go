//go:build linux

package mlx5sim

import (
	"encoding/binary"
	"math/bits"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/netverbs/netverbs/internal/provider/mlx5/dmasync"
)

var be = binary.BigEndian

const (
	unitSize   = 16
	blockSize  = 64
	entrySize  = 64
	recordSize = 8
)

// pin checks a queue's memory. The record's alignment and its starting from zero
// are rules that the kernel leaves unchecked.
func pin(ring, size, alignment, record uint64) (Queue, error) {
	switch {
	case !isMapped(ring, size) || !isMapped(record, recordSize):
		return Queue{}, unix.EFAULT
	case ring%alignment != 0 || record%recordSize != 0 || be.Uint64(memoryAt(record, recordSize)) != 0:
		return Queue{}, unix.EINVAL
	}
	return Queue{Ring: memoryAt(ring, size), Record: memoryAt(record, recordSize)}, nil
}

// word reads one of the record's two, and so learns of all that it publishes. The
// load is atomic since the provider writes meanwhile; pin has checked the alignment.
func (q *Queue) word(i int) uint32 {
	raw := atomic.LoadUint32((*uint32)(unsafe.Pointer(&q.Record[4*i])))
	dmasync.Acquire()
	return bits.ReverseBytes32(raw)
}

func roundUp(n uint64) uint64 { return 1 << bits.Len64(max(n, 1)-1) }

func isPowerOfTwo(n uint32) bool { return bits.OnesCount32(n) == 1 }
