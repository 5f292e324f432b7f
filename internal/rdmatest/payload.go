package rdmatest

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
)

// A Payload is an endless pseudo-random stream, named by its seed: rdmatest.Payload(7).
//
// Each block of it is a window into one table of noise, at a place that the seed and the
// block's number pick. Making and checking it are thus a copy and a comparison, which stay
// quick under emulation and the race detector.
type Payload uint64

const (
	blockSize  = 4096
	windowBits = 16
)

var noise = sync.OnceValue(func() []byte {
	table := make([]byte, 1<<windowBits+blockSize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(table)
	return table
})

// at returns at most limit bytes of the stream from offset, up to the end of that block.
func (p Payload) at(offset int64, limit int) []byte {
	window := scramble(scramble(uint64(p))+uint64(offset/blockSize)) >> (64 - windowBits)
	rest := noise()[window:][offset%blockSize : blockSize]
	return rest[:min(limit, len(rest))]
}

// scramble is the SplitMix64 step.
func scramble(x uint64) uint64 {
	x += 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// ReadAt fills b with the stream's bytes from offset. It never fails.
func (p Payload) ReadAt(b []byte, offset int64) (int, error) {
	for n := 0; n < len(b); {
		n += copy(b[n:], p.at(offset+int64(n), len(b)-n))
	}
	return len(b), nil
}

// Bytes returns the first size bytes of the stream in a new slice.
func (p Payload) Bytes(size int) []byte {
	b := make([]byte, size)
	_, _ = p.ReadAt(b, 0)
	return b
}

// Reader returns a reader of the first size bytes of the stream.
func (p Payload) Reader(size int64) io.Reader { return io.NewSectionReader(p, 0, size) }

// Check returns an error that names the first wrong byte, unless b is the stream from offset.
func (p Payload) Check(b []byte, offset int64) error {
	for len(b) > 0 {
		want := p.at(offset, len(b))
		if !bytes.Equal(b[:len(want)], want) {
			i := 0
			for b[i] == want[i] {
				i++
			}
			return fmt.Errorf("payload %d: byte %d is %#02x, want %#02x", uint64(p), offset+int64(i), b[i], want[i])
		}
		b, offset = b[len(want):], offset+int64(len(want))
	}
	return nil
}

// Verify reads r to its end and checks that it is a prefix of the stream. It returns how many
// bytes it checked, and the first mismatch or read error other than io.EOF.
func (p Payload) Verify(r io.Reader) (int64, error) { return io.Copy(p.Verifier(), r) }

// Verifier returns a writer that fails at the first write that departs from the stream.
func (p Payload) Verifier() io.Writer { return &verifier{payload: p} }

type verifier struct {
	payload Payload
	offset  int64
}

func (v *verifier) Write(b []byte) (int, error) {
	if err := v.payload.Check(b, v.offset); err != nil {
		return 0, err
	}
	v.offset += int64(len(b))
	return len(b), nil
}
