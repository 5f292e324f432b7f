//go:build linux

package mlx5sim

import (
	"net/netip"
	"slices"

	"github.com/netverbs/netverbs/internal/abi"
)

const (
	mtu        = 4096
	headerRoom = 40
)

// A vector is a datagram's address.
type vector []byte

func (v vector) qkey() uint32     { return be.Uint32(v) }
func (v vector) qp() uint32       { return be.Uint32(v[8:]) & indexMask }
func (v vector) isLong() bool     { return v[8]&0x80 != 0 }
func (v vector) level() uint8     { return v[12] & 0xf }
func (v vector) lid() uint16      { return be.Uint16(v[14:]) }
func (v vector) mac() [6]byte     { return [6]byte(v[20:]) }
func (v vector) isGlobal() bool   { return v[28]&0x40 != 0 }
func (v vector) gidIndex() int    { return int(be.Uint32(v[28:]) >> 20 & 0xff) }
func (v vector) flow() uint32     { return be.Uint32(v[28:]) & (1<<20 - 1) }
func (v vector) dest() netip.Addr { return netip.AddrFrom16([16]byte(v[32:])).Unmap() }

// sendDatagram drops, in silence, what is not addressed to a queue pair here.
func (q *qp) sendDatagram(r request, length int) outcome {
	c, v := q.card, vector(r[unitSize:])
	if !v.isLong() || v.gidIndex() >= len(c.gids()) {
		return localOperation
	}
	if length > mtu {
		return localLength
	}
	qkey := v.qkey()
	if qkey>>31 != 0 {
		qkey = q.attrs.Qkey
	}
	peer := c.qps[v.qp()]
	if peer == nil || peer.service != ud || !peer.isReceiving() || peer.attrs.Qkey != qkey || !c.reaches(v) {
		return done
	}

	var e Entry
	header := make([]byte, headerRoom)
	be.PutUint32(e[24:], q.Number)
	be.PutUint16(e[22:], v.lid())
	if c.config.InfiniBand {
		e[24] = v.level()
	}
	if v.isGlobal() || !c.config.InfiniBand {
		e[24] |= 0x10
		putHeader(header, v, c.gids()[v.gidIndex()])
	}
	kind := uint8(kindReceived)
	if r.opcode() == opSendImm {
		kind = kindReceivedImm
	}
	c.near = slices.Insert(c.near, 0, header)
	peer.deliver(r, &e, kind, headerRoom+length)
	return done
}

func (c *Card) reaches(v vector) bool {
	const firstUDPPort = 0xc000
	source := c.gids()[v.gidIndex()]
	if c.config.InfiniBand {
		return v.lid() == LID && (!v.isGlobal() || v.dest() == source.addr)
	}
	isUDP := source.kind == abi.IB_UVERBS_GID_TYPE_ROCE_V2
	return v.mac() == mac && v.dest() == source.addr && !v.isGlobal() && (!isUDP || v.lid() >= firstUDPPort)
}

func putHeader(header []byte, v vector, source gid) {
	const udp, transport = 17, 0x1b
	class, hops, isUDP := v[26], v[27], source.kind == abi.IB_UVERBS_GID_TYPE_ROCE_V2
	if ip := header[20:]; isUDP && source.addr.Is4() {
		ip[0], ip[1], ip[8], ip[9] = 0x45, class, hops, udp
		copy(ip[12:], source.addr.AsSlice())
		copy(ip[16:], v.dest().AsSlice())
		return
	}
	be.PutUint32(header, 6<<28|uint32(class)<<20|v.flow())
	if header[6], header[7] = transport, hops; isUDP {
		header[6] = udp
	}
	*(*[16]byte)(header[8:]), *(*[16]byte)(header[24:]) = source.addr.As16(), v.dest().As16()
}
