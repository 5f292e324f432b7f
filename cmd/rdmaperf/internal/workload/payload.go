package workload

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
)

// A payload is the messages of one direction of one lane. Each is a window into
// one table of noise, so making it takes no work and checking it is a comparison.
type payload []byte

const (
	payloadPlaces = 4093 // a prime, so that no ring of buffers has its period
	payloadStride = 61
)

func payloadLength(size int) int { return size + payloadPlaces }

func payloadOffset(sequence int64) int {
	return int(sequence % payloadPlaces * payloadStride % payloadPlaces)
}

func (p payload) message(sequence int64) []byte {
	return p[payloadOffset(sequence):][:len(p)-payloadPlaces]
}

// fillNoise writes the noise that one end of a lane sends.
func fillNoise(table []byte, lane int, from Side) []byte {
	_, _ = rand.NewChaCha8([32]byte{byte(lane), byte(lane >> 8), byte(from)}).Read(table) // never fails
	return table
}

// A checker follows the messages from a lane's other end. A nil one checks nothing.
type checker struct {
	want     payload
	sequence int64
	verified *atomic.Int64
}

// compare checks a piece of the present message, from offset on.
func (c *checker) compare(got []byte, offset int) error {
	want := c.want.message(c.sequence)[offset:][:len(got)]
	if bytes.Equal(got, want) {
		return nil
	}
	i := 0
	for got[i] == want[i] {
		i++
	}
	return fmt.Errorf("corrupt data: byte %d of message %d is %#02x, not %#02x", offset+i, c.sequence, got[i], want[i])
}

func (c *checker) next() {
	c.sequence++
	c.verified.Add(1)
}

// whole checks one whole message.
func (c *checker) whole(got []byte) error {
	if c == nil {
		return nil
	}
	if err := c.compare(got, 0); err != nil {
		return err
	}
	c.next()
	return nil
}
