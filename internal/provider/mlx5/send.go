package mlx5

import (
	"encoding/binary"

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
	ring     []byte
	units    []unit // the same memory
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
	if q.isFull() {
		return provider.ErrQueueFull
	}
	ring, counter := q.units, q.counter
	block := int(counter) & (len(q.requests) - 1)
	start := block * unitsPerBlock
	header := (*[unitsPerBlock]unit)(ring[start : start+unitsPerBlock])
	q.posted++
	q.requests[block] = sent{s.ID, q.posted}

	size := int(op.units)
	if size > 1 {
		header[1].set(s.RemoteAddr, uint64(s.RemoteKey)<<32)
		if op.opcode == opCompareSwap {
			header[2].set(s.Swap, s.CompareAdd)
		} else if op.opcode == opFetchAdd {
			binary.BigEndian.PutUint64(header[2][:], s.CompareAdd)
		}
	} else if q.datagram {
		putDestination((*[vectorSize]byte)(q.ring[(start+1)*unitSize:]), s)
		size = unitsPerBlock
	}

	if s.Flags&abi.IB_SEND_INLINE == 0 {
		for i := range s.Segments {
			ring[(start+size)&(len(ring)-1)].setSegment(&s.Segments[i])
			size++
		}
	} else if len(s.Inline) > 0 {
		size += q.putInline((start+size)&(len(ring)-1), s.Inline)
	}

	q.last = uint64(counter&0xffff)<<40 | uint64(op.opcode)<<32 | uint64(q.number)<<8 | uint64(size)
	header[0].set(q.last, uint64(controlFlags[s.Flags&7])<<32|uint64(s.Extra&op.extraMask))
	q.counter = counter + uint32(size+unitsPerBlock-1)/unitsPerBlock
	return nil
}

// putInline returns the units that it used.
func (q *sendQueue) putInline(at int, data []byte) int {
	room := q.ring[at*unitSize:]
	binary.BigEndian.PutUint32(room, uint32(len(data))|inlineBit)
	if n := copy(room[inlineHeaderSize:], data); n < len(data) {
		copy(q.ring, data[n:])
	}
	return (inlineHeaderSize + len(data) + unitSize - 1) / unitSize
}

func (q *sendQueue) RingSend() error {
	q.bell.ring(q.counter&0xffff, q.last)
	return nil
}

// complete returns the ID of the request that starts at a completion's counter.
func (q *sendQueue) complete(counter uint16) uint64 {
	request := &q.requests[int(counter)&(len(q.requests)-1)]
	q.polled = request.upTo
	return request.id
}
