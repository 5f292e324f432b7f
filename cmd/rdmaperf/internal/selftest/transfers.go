package selftest

import (
	"encoding/binary"
	"slices"

	"github.com/netverbs/netverbs/verbs"
)

// sizes straddle the packet sizes, and each goes to and from an odd address.
var sizes = []int{0, 1, 63, 256, 1025, 4096, 4097, 100_003}

const from, to, immediate = 3, 5, 0x01020304

// transfer sends or writes size fresh bytes to the target.
func (b *bench) transfer(op verbs.Op, size int, inline bool) {
	data := b.origin.memory[from:][:size]
	must(b.noise.Read(data))
	r := verbs.SendRequest{Op: op, Local: b.origin.at(from, size), Remote: b.target.mr.Remote().From(to), Immediate: immediate}
	if inline {
		r.Local, r.Inline = nil, data
	}
	b.target.changes(to, data, func() {
		if op == verbs.OpWrite {
			// Only a receive's completion promises the target that earlier data has landed.
			b.do(r)
			r, size = verbs.SendRequest{Op: verbs.OpSend}, 0
		}
		b.postReceive(7, b.target.at(to, size+8))
		b.do(r)
		c := b.succeed(b.target, 7)
		expect("the length received", c.Length, size)
		expect("having immediate data", c.HasImmediate, r.Op != verbs.OpSend)
		expect("being a write", c.Op == verbs.OpRecvWriteImm, r.Op == verbs.OpWriteImm)
		if c.HasImmediate {
			expect("the immediate data", c.Immediate, immediate)
		}
	})
}

func allSizes(op verbs.Op) func(*bench) {
	return func(b *bench) {
		for _, size := range sizes {
			b.transfer(op, size, false)
		}
	}
}

// onePacket is for a service that may lose the packets of a burst.
func onePacket(op verbs.Op) func(*bench) {
	return func(b *bench) { b.transfer(op, 200, false) }
}

func inline(b *bench) {
	for size := 1; size <= inlineSize; size += 7 {
		b.transfer(verbs.OpSend, size, true)
		b.transfer(verbs.OpWriteImm, size, true)
	}
}

func gatherScatter(b *bench) {
	o, t := b.origin, b.target
	data := slices.Concat(o.memory[9000:14000], o.memory[1:2], o.memory[100:1099])
	t.changes(0, slices.Concat(data[4000:], data[10:4000], data[:10]), func() {
		b.postReceive(1, slices.Concat(t.at(5990, 10), t.at(2000, 3990), t.at(0, 2000)))
		b.do(verbs.SendRequest{Local: slices.Concat(o.at(9000, 5000), o.at(1, 1), o.at(100, 999))})
		expect("the length received", b.succeed(t, 1).Length, len(data))
	})
}

func read(b *bench) {
	for _, size := range sizes[1:] {
		data := b.target.memory[from:][:size]
		must(b.noise.Read(data))
		b.origin.changes(to, data, func() {
			b.do(verbs.SendRequest{Op: verbs.OpRead, Local: b.origin.at(to, size), Remote: b.target.mr.Remote().From(from)})
		})
	}
}

// fence writes back what a READ in the same list has yet to fetch.
func fence(b *bench) {
	const size = 20_000
	remote, local := b.target.mr.Remote(), b.origin.at(0, size)
	b.target.changes(size, b.target.memory[:size], func() {
		b.postReceive(1, nil)
		must(b.origin.qp.PostSend(
			verbs.SendRequest{Op: verbs.OpRead, Local: local, Remote: remote},
			verbs.SendRequest{Op: verbs.OpWriteImm, Local: local, Remote: remote.From(size), Flags: verbs.Fence}))
		b.succeed(b.target, 1)
	})
}

// atomic runs r on a word that holds before, and expects after.
func (b *bench) atomic(r verbs.SendRequest, before, after uint64) {
	need("atomics", b.device.Limits().Atomics)
	binary.NativeEndian.PutUint64(b.target.memory[8:], before)
	r.Local, r.Remote = b.origin.at(16, 8), b.target.mr.Remote().From(8)
	b.do(r)
	expect("the value fetched", binary.NativeEndian.Uint64(b.origin.memory[16:]), before)
	expect("the value left", binary.NativeEndian.Uint64(b.target.memory[8:]), after)
}

const word = 0x0102030405060708

func compareSwap(b *bench) {
	b.atomic(verbs.SendRequest{Op: verbs.OpCompareSwap, Compare: word, Swap: 9}, word, 9)
	b.atomic(verbs.SendRequest{Op: verbs.OpCompareSwap, Compare: 1, Swap: 9}, word, word)
}

func fetchAdd(b *bench) {
	b.atomic(verbs.SendRequest{Op: verbs.OpFetchAdd, Add: 0xffffffff}, word, word+0xffffffff)
}

func datagram(b *bench) {
	const size = 200
	destination := verbs.Destination{AH: must(b.pd.NewAH(b.path)), QP: b.target.qp.Number(), QKey: qkey}
	b.postReceive(1, b.target.at(0, verbs.DatagramHeaderSize+size))
	b.do(verbs.SendRequest{Local: b.origin.at(from, size), To: destination})
	c := b.succeed(b.target, 1)
	expect("the length received", c.Length, verbs.DatagramHeaderSize+size)
	expect("the sender", c.SourceQP, b.origin.qp.Number())
	same(b.target.memory[verbs.DatagramHeaderSize:][:size], b.origin.memory[from:][:size])
}
