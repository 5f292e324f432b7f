//go:build linux

package mlx5sim

import (
	"time"

	"github.com/netverbs/netverbs/internal/abi"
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

// An outcome is a syndrome, or one of the last three.
type outcome int

const (
	localLength        = 0x01
	localOperation     = 0x02
	localProtection    = 0x04
	flushed            = 0x05
	remoteInvalid      = 0x12
	remoteAccess       = 0x13
	remoteOperation    = 0x14
	retriesExceeded    = 0x15
	rnrRetriesExceeded = 0x16

	done outcome = 0x100 + iota
	noAnswer
	noReceive
)

// A request is a send, copied out of its ring.
type request []byte

func (r request) opcode() uint8   { return r[3] }
func (r request) signaled() bool  { return r[11]&0x08 != 0 }
func (r request) solicited() bool { return r[11]&0x02 != 0 }

func (q *qp) block(counter uint16) []byte {
	return q.sendRing[int(counter)*blockSize%len(q.sendRing):][:blockSize]
}

func (q *qp) fetch() (r request, blocks uint16) {
	first := q.block(q.executed)
	units := int(first[7])
	if units == 0 || units > 63 || first[0] != 0 || be.Uint16(first[1:]) != q.executed || be.Uint32(first[4:])>>8 != q.Number {
		q.card.fault("QP %#x has no request at block %d, but %x", q.Number, q.executed, first[:unitSize])
		q.executed = q.rung
		return nil, 0
	}
	for ; int(blocks)*blockSize < units*unitSize; blocks++ {
		copy(q.card.request[blocks*blockSize:], q.block(q.executed+blocks))
	}
	return q.card.request[:units*unitSize], blocks
}

// send executes requests until there is none, or one has to wait.
func (q *qp) send() {
	for q.executed != q.rung && (q.notBefore.IsZero() || time.Now().After(q.notBefore)) {
		r, blocks := q.fetch()
		if r == nil {
			return
		}
		result, length := outcome(flushed), 0
		if q.attrs.QPState == abi.IB_QPS_RTS {
			result, length = q.execute(r)
		}
		if result = q.retry(result); result > done {
			return
		}
		q.finish(r, result, length)
		q.executed += blocks
	}
}

// retry turns a lack of answer into a failure once the tries are used up.
func (q *qp) retry(result outcome) outcome {
	const forever = 7
	a := &q.attrs
	var delay time.Duration
	switch {
	case result <= done:
		return result
	case q.service != rc:
		return done // lost, and nobody knows
	case result == noReceive:
		if q.card.notReady++; a.RnrRetry != forever && q.tries >= int(a.RnrRetry) {
			return rnrRetriesExceeded
		}
		delay = abi.RNRDelay(q.card.qps[a.DestQPNum].attrs.MinRnrTimer)
	case a.Timeout != 0 && q.tries > int(a.RetryCnt):
		return retriesExceeded
	default:
		delay = 4096 * time.Nanosecond << a.Timeout
	}
	if q.tries++; q.card.config.Mode == Running {
		q.notBefore = time.Now().Add(delay)
	}
	return result
}

func (q *qp) finish(r request, result outcome, length int) {
	q.tries, q.notBefore = 0, time.Time{}
	if result == done {
		if e := (Entry{56: r.opcode()}); r.signaled() {
			be.PutUint32(e[44:], uint32(length))
			q.complete(q.sendCQ, &e, kindSent, q.executed, false)
		}
		return
	}
	if q.service == rc {
		q.fail()
	} else if q.attrs.QPState == abi.IB_QPS_RTS {
		q.attrs.QPState = abi.IB_QPS_SQE
	}
	e := failure(uint8(result))
	e[56] = r.opcode()
	q.complete(q.sendCQ, &e, kindSendError, q.executed, true)
}

// headerSize is zero for an operation that the service lacks.
func (q *qp) headerSize(opcode uint8) int {
	switch isSend := opcode == opSend || opcode == opSendImm; {
	case isSend && q.service == ud:
		return 4 * unitSize
	case isSend, opcode == opSendInvalidate && q.service == rc:
		return unitSize
	case (opcode == opWrite || opcode == opWriteImm) && q.service != ud, opcode == opRead && q.service == rc:
		return 2 * unitSize
	case (opcode == opCompareSwap || opcode == opFetchAdd) && q.service == rc && !q.card.config.NoAtomics:
		return 3 * unitSize
	}
	return 0
}

func (q *qp) execute(r request) (_ outcome, length int) {
	c := q.card
	if c.failNext {
		c.failNext = false
		return outcome(c.failWith), 0
	}
	if result := q.gather(r); result != done {
		return result, 0
	}
	if length = total(c.near); length > maxMessage {
		return localLength, 0
	}
	if q.service == ud {
		return q.sendDatagram(r, length), length
	}
	peer := c.qps[q.attrs.DestQPNum]
	if peer == nil || !peer.isReceiving() || peer.service != q.service || peer.attrs.DestQPNum != q.Number ||
		c.config.InfiniBand && q.attrs.Dest.DLID != LID {
		return noAnswer, 0
	}
	result := peer.respond(r, length)
	if q.service == uc && result < done {
		result = done
	}
	return result, length
}

// gather sets card.near to the request's local memory.
func (q *qp) gather(r request) outcome {
	c, header := q.card, q.headerSize(r.opcode())
	if header == 0 || len(r) < header {
		return localOperation
	}
	var access uint32
	if r.opcode() >= opRead {
		access = localWrite
	}
	data := r[header:]
	if len(data) > 0 && data[0]&0x80 != 0 {
		end := 4 + int(be.Uint32(data)&^(1<<31))
		if access != 0 || (end+unitSize-1)/unitSize != len(data)/unitSize {
			return localOperation
		}
		c.near = append(c.near[:0], data[4:end])
		return done
	}
	var ok bool
	if c.near, ok = c.segments(c.near[:0], q.pd(), data, access); !ok {
		return localProtection
	}
	return done
}
