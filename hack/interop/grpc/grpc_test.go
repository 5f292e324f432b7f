package grpc_test

import (
	"context"
	"errors"
	"io"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/netverbs/netverbs/internal/rdmatest"
)

func payload(seed, size int) *pb.Payload {
	return &pb.Payload{Body: rdmatest.Payload(seed).Bytes(size)}
}

func check(t *testing.T, got *pb.Payload, seed, size int) {
	assert.Len(t, got.GetBody(), size)
	assert.NoError(t, rdmatest.Payload(seed).Check(got.GetBody(), 0))
}

func (b *bed) unary(t *testing.T, seed, size int) {
	response, err := b.client.UnaryCall(b.ctx, &pb.SimpleRequest{Payload: payload(seed, size)})
	assert.NoError(t, err)
	check(t, response.GetPayload(), seed, size)
}

// open returns a stream that the server is serving.
func (b *bed) open(ctx context.Context, t *testing.T) pb.TestService_FullDuplexCallClient {
	stream, err := b.client.FullDuplexCall(ctx)
	require.NoError(t, err)
	roundTrip(t, stream)
	return stream
}

func roundTrip(t *testing.T, stream pb.TestService_FullDuplexCallClient) {
	require.NoError(t, stream.Send(&pb.StreamingOutputCallRequest{Payload: payload(1, 100)}))
	response, err := stream.Recv()
	require.NoError(t, err)
	check(t, response.GetPayload(), 1, 100)
}

func endOf(stream pb.TestService_FullDuplexCallClient) error {
	_, err := stream.Recv()
	return err
}

func TestUnary(t *testing.T) {
	onBothStacks(t, func(t *testing.T, b *bed) {
		var calls sync.WaitGroup
		for seed, size := range []int{0, 1, 1000, 3840, 70_000, 1 << 20} {
			calls.Go(func() { b.unary(t, seed, size) })
		}
		calls.Wait()
	})
}

func TestStreams(t *testing.T) {
	onBothStacks(t, func(t *testing.T, b *bed) {
		const messages, step = 40, 1001
		stream, beside := b.open(b.ctx, t), b.open(b.ctx, t)
		sent := make(chan error, 1)
		go func() {
			var err error
			for i := 0; i < messages && err == nil; i++ {
				err = stream.Send(&pb.StreamingOutputCallRequest{Payload: payload(i, i*step)})
			}
			sent <- errors.Join(err, stream.CloseSend())
		}()
		roundTrip(t, beside) // while nobody reads the other
		for i := range messages {
			response, err := stream.Recv()
			require.NoError(t, err)
			check(t, response.GetPayload(), i, i*step)
		}
		require.ErrorIs(t, endOf(stream), io.EOF)
		require.NoError(t, receive(t, sent))
	})
}

func TestCancellation(t *testing.T) {
	onBothStacks(t, func(t *testing.T, b *bed) {
		ctx, cancel := context.WithCancel(b.ctx)
		stream := b.open(ctx, t)
		cancel()
		assert.Equal(t, codes.Canceled, status.Code(endOf(stream)))
		assert.Equal(t, codes.Canceled, status.Code(receive(t, b.service.streamEnds)))

		ctx, cancel = context.WithTimeout(b.ctx, 100*time.Millisecond)
		defer cancel()
		_, err := b.client.EmptyCall(ctx, new(pb.Empty))
		assert.Equal(t, codes.DeadlineExceeded, status.Code(err))
		b.unary(t, 1, 100)
	})
}

func TestGracefulStop(t *testing.T) {
	onBothStacks(t, func(t *testing.T, b *bed) {
		stream := b.open(b.ctx, t)
		stopped := make(chan error, 1)
		go func() { b.server.GracefulStop(); stopped <- nil }()
		require.True(t, b.conn.WaitForStateChange(b.ctx, connectivity.Ready))

		_, err := b.client.UnaryCall(b.ctx, new(pb.SimpleRequest))
		assert.Equal(t, codes.Unavailable, status.Code(err))
		assert.ErrorContains(t, err, "connection refused")
		roundTrip(t, stream)
		assert.Empty(t, stopped)

		require.NoError(t, stream.CloseSend())
		require.ErrorIs(t, endOf(stream), io.EOF)
		require.NoError(t, errors.Join(receive(t, stopped), receive(t, b.served)))
	})
}

func TestStop(t *testing.T) {
	onBothStacks(t, func(t *testing.T, b *bed) {
		stream := b.open(b.ctx, t)
		b.server.Stop()
		assert.Equal(t, codes.Unavailable, status.Code(endOf(stream)))
		require.NoError(t, receive(t, b.served))
	})
}
