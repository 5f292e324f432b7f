//go:build linux

package faults

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"syscall"
	"time"

	"github.com/netverbs/netverbs/internal/rdmatest"
	"github.com/netverbs/netverbs/transport"
)

func randomPayload() rdmatest.Payload { return rdmatest.Payload(rand.Uint64()) }

// ping has size bytes echoed. They must fit in what the connection buffers.
func ping(conn io.ReadWriter, size int) error {
	payload := randomPayload()
	if _, err := conn.Write(payload.Bytes(size)); err != nil {
		return err
	}
	reply := make([]byte, size)
	if _, err := io.ReadFull(conn, reply); err != nil {
		return err
	}
	return payload.Check(reply, 0)
}

func readByte(conn io.Reader) error {
	_, err := conn.Read(make([]byte, 1))
	return err
}

// readExactly checks that the stream is size bytes of payload, and then its end.
func readExactly(conn io.Reader, payload rdmatest.Payload, size int64) error {
	n, err := payload.Verify(conn)
	if err == nil && n != size {
		err = fmt.Errorf("the stream ends after %d bytes of %d", n, size)
	}
	return err
}

// readCount reads the answer to a verify order.
func readCount(conn io.Reader, want int64) error {
	var got int64
	err := binary.Read(conn, binary.BigEndian, &got)
	if err == nil && got != want {
		err = fmt.Errorf("the peer got %d bytes of %d", got, want)
	}
	return err
}

// writePieces writes payload in random pieces of up to largest bytes, while more says so.
func writePieces(conn io.Writer, payload rdmatest.Payload, largest int, more func(written int64) bool) (written int64, err error) {
	buffer := make([]byte, largest)
	var n int
	for ; err == nil && more(written); written += int64(n) {
		piece := buffer[:1+rand.N(largest)]
		_, _ = payload.ReadAt(piece, written)
		n, err = conn.Write(piece)
	}
	return written, err
}

func always(int64) bool { return true }

func upTo(size int64) func(int64) bool { return func(written int64) bool { return written < size } }

func until(ctx context.Context) func(int64) bool { return func(int64) bool { return ctx.Err() == nil } }

// echoStream has a stream echoed, and checks all of it.
func echoStream(conn *transport.Conn, largest int, more func(int64) bool) error {
	payload := randomPayload()
	var written int64
	writer := start(func() (err error) {
		written, err = writePieces(conn, payload, largest, more)
		return errors.Join(err, conn.CloseWrite())
	})
	read, err := payload.Verify(conn)
	if err != nil {
		_ = conn.SetWriteDeadline(time.Now())
		<-writer
		return err
	}
	if err = (<-writer).err; err == nil && read != written {
		err = fmt.Errorf("%d bytes of %d came back", read, written)
	}
	return err
}

// keepEchoing runs a checked stream until stop, which returns how that went.
func keepEchoing(conn *transport.Conn, largest int) (stop func() error) {
	ctx, cancel := context.WithCancel(context.Background())
	_ = conn.SetDeadline(time.Time{})
	done := start(func() error { return echoStream(conn, largest, until(ctx)) })
	return func() error {
		cancel()
		_ = conn.SetDeadline(time.Now().Add(patience))
		return (<-done).err
	}
}

// fill writes at least the given count, and on until the peer takes no more.
func fill(conn *transport.Conn, payload rdmatest.Payload, least int64) (written int64, err error) {
	buffer := make([]byte, 16<<10)
	for giveUp := time.Now().Add(2 * patience); time.Now().Before(giveUp); {
		_, _ = payload.ReadAt(buffer, written)
		_ = conn.SetWriteDeadline(time.Now().Add(200 * time.Millisecond))
		n, err := conn.Write(buffer)
		switch written += int64(n); {
		case err != nil && !errors.Is(err, os.ErrDeadlineExceeded):
			return written, err
		case n == 0 && written >= least:
			return written, conn.SetWriteDeadline(time.Now().Add(2 * patience))
		}
	}
	return written, fmt.Errorf("%d bytes are written, and the connection should block after %d", written, least)
}

// visit dials, has some bytes echoed, and closes.
func visit(ctx context.Context, address string) error {
	conn, err := order{Job: echo}.place(ctx, address, transport.Options{})
	if err != nil {
		return err
	}
	return errors.Join(ping(conn, 1+rand.N(2000)), conn.Close())
}

// abortMidStream cuts a stream at a random point, up to which all bytes must be its own.
func abortMidStream(ctx context.Context, address string, options transport.Options) error {
	conn, err := order{Job: echo}.place(ctx, address, options)
	if err != nil {
		return err
	}
	payload, size := randomPayload(), rand.Int64N(1<<rand.N(19))
	writer := start(func() error { _, err := writePieces(conn, payload, 32<<10, always); return err })
	err = readExactly(io.LimitReader(conn, size), payload, size)
	abort(conn)
	<-writer
	return err
}

// cancelDial returns nil if a dial that is cancelled at random ends as it may.
func cancelDial(address string, latest, bound time.Duration) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	delay, began := rand.N(latest), time.Now()
	defer time.AfterFunc(delay, cancel).Stop()
	conn, err := dial(ctx, address, transport.Options{})
	late := time.Since(began) - delay
	switch {
	case err == nil:
		abort(conn)
	case !errors.Is(err, context.Canceled) && !errors.Is(err, syscall.ECONNREFUSED):
		return err
	}
	if late > bound {
		return fmt.Errorf("a dial returned %v after it was cancelled", late)
	}
	return nil
}

// borrow takes the token of a lend order, and returns a transfer of all that it grants.
func borrow(conn *transport.Conn) (transfer transport.Transfer, err error) {
	text := make([]byte, transport.TokenSize)
	if _, err = io.ReadFull(conn, text); err == nil {
		err = transfer.Token.UnmarshalBinary(text)
	}
	if transfer.Length = int(transfer.Token.Len()); err == nil {
		transfer.Buffer, err = conn.Register(make([]byte, transfer.Length))
	}
	return transfer, err
}
