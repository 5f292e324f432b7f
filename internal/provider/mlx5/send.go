package mlx5

import (
	"encoding/binary"
	"math/bits"

	"github.com/netverbs/netverbs/internal/abi"
	"github.com/netverbs/netverbs/internal/provider"
)

// The card's opcodes.
const (
	opSendInvalidate = 0x01
	opWrite          = 0x08
	opWriteImm       = 0x09
	opSend           = 0x0a
	opSendImm        = 0x0b
	opRead           = 0x10
	opCompareSwap    = 0x11
	opFetchAdd       = 0x12
)

// An operation is how one of the kernel's opcodes is written for the card.
type operation struct {
	opcode    uint8
	units     uint8  // of its header on a connection; zero if it is not supported
	extraMask uint32 // all ones if Send.Extra travels with it
}

var operations = [256]operation{
	abi.IB_UVERBS_WR_SEND:                 {opSend, 1, 0},
	abi.IB_UVERBS_WR_SEND_WITH_IMM:        {opSendImm, 1, ^uint32(0)},
	abi.IB_UVERBS_WR_SEND_WITH_INV:        {opSendInvalidate, 1, ^uint32(0)},
	abi.IB_UVERBS_WR_RDMA_WRITE:           {opWrite, 2, 0},
	abi.IB_UVERBS_WR_RDMA_WRITE_WITH_IMM:  {opWriteImm, 2, ^uint32(0)},
	abi.IB_UVERBS_WR_RDMA_READ:            {opRead, 2, 0},
	abi.IB_UVERBS_WR_ATOMIC_CMP_AND_SWP:   {opCompareSwap, 3, 0},
	abi.IB_UVERBS_WR_ATOMIC_FETCH_AND_ADD: {opFetchAdd, 3, 0},
}

var errOperation = unsupported("memory windows or local invalidation")

const (
	flagSolicited = 0x02
	flagSignaled  = 0x08
	flagFence     = 0x80
)

// controlFlags is indexed by the low bits of Send.Flags.
var controlFlags = [8]uint8{
	0, flagFence, flagSignaled, flagSignaled | flagFence,
	flagSolicited, flagSolicited | flagFence, flagSolicited | flagSignaled, flagSolicited | flagSignaled | flagFence,
}

type sendQueue struct {
	blocks   [][unitsPerBlock]unit
	units    []unit // the same memory
	bytes    []byte // likewise
	requests []sent // by first block
	number   uint32
	datagram bool
	bell     doorbell

	counter uint32 // of blocks
	last    uint64 // how the last request starts, which is what the doorbell says
	occupancy
}

type sent struct {
	id   uint64
	upTo uint32 // the requests that its completion retires, unsignalled ones included
}

// PutSend leaves the bytes that the card ignores as they are.
func (q *sendQueue) PutSend(s *provider.Send) error {
	op := &operations[s.Opcode]
	if op.units == 0 {
		return errOperation
	}
	if q.room(1) == 0 {
		return provider.ErrQueueFull
	}
	index := int(q.counter) & (len(q.blocks) - 1)
	block := &q.blocks[index]
	q.posted++
	q.requests[index] = sent{s.ID, q.posted}

	// The first word lacks only the size.
	q.last = uint64(q.counter&0xffff)<<40 | uint64(op.opcode)<<32 | uint64(q.number)<<8
	block[0][1] = bits.ReverseBytes64(uint64(controlFlags[s.Flags&7])<<32 | uint64(s.Extra&op.extraMask))
	size := uint(op.units)
	if size > 1 {
		block[1].set(s.RemoteAddr, uint64(s.RemoteKey)<<32)
		switch op.opcode {
		case opCompareSwap:
			block[2].set(s.Swap, s.CompareAdd)
		case opFetchAdd:
			block[2][0] = bits.ReverseBytes64(s.CompareAdd)
		}
	}
	if len(s.Segments) == 1 && s.Flags&abi.IB_SEND_INLINE == 0 && !q.datagram {
		block[size%unitsPerBlock].setSegment(&s.Segments[0]) // the usual case, which cannot wrap
		size++
	} else {
		size = q.putRest(uint(index)*unitsPerBlock, size, s)
	}
	q.last |= uint64(size)
	block[0][0] = bits.ReverseBytes64(q.last)
	q.counter += uint32(size+unitsPerBlock-1) / unitsPerBlock
	return nil
}

// putRest adds to a request of size units so far, and returns its whole size.
func (q *sendQueue) putRest(start, size uint, s *provider.Send) uint {
	if q.datagram {
		putDestination((*[vectorSize]byte)(q.bytes[(start+1)*unitSize:]), s)
		size += vectorSize / unitSize
	}
	mask := uint(len(q.units) - 1)
	if s.Flags&abi.IB_SEND_INLINE == 0 {
		for i := range s.Segments {
			q.units[(start+size)&mask].setSegment(&s.Segments[i])
			size++
		}
		return size
	}
	data, at := s.Inline, (start+size)&mask*unitSize
	binary.BigEndian.PutUint32(q.bytes[at:at+inlineHeaderSize], uint32(len(data))|inlineBit)
	size += uint(inlineHeaderSize+len(data)+unitSize-1) / unitSize
	room := q.bytes[at+inlineHeaderSize:]
	if len(data) > len(room) {
		copy(q.bytes, data[len(room):])
	}
	copy(room, data)
	return size
}

func (q *sendQueue) RingSend() error {
	q.bell.ring(uint32(uint16(q.counter)), q.last)
	return nil
}

// complete returns the ID of the request that starts at a completion's counter.
func (q *sendQueue) complete(counter uint16) uint64 {
	request := &q.requests[int(counter)&(len(q.requests)-1)]
	q.polled = request.upTo
	return request.id
}
