package grpc_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/netverbs/netverbs/internal/rdmatest"
	"github.com/netverbs/netverbs/transport"
)

const patience = 30 * time.Second

// An echoService returns each payload, and reports how each stream ended.
type echoService struct {
	pb.UnimplementedTestServiceServer
	streamEnds chan error
}

func (*echoService) UnaryCall(_ context.Context, request *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	return &pb.SimpleResponse{Payload: request.GetPayload()}, nil
}

// EmptyCall never answers in time.
func (*echoService) EmptyCall(ctx context.Context, _ *pb.Empty) (*pb.Empty, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func (s *echoService) FullDuplexCall(stream pb.TestService_FullDuplexCallServer) error {
	for {
		request, err := stream.Recv()
		if err == nil {
			err = stream.Send(&pb.StreamingOutputCallResponse{Payload: request.GetPayload()})
		}
		if err == nil {
			continue
		}
		if s.streamEnds <- err; errors.Is(err, io.EOF) {
			return nil
		}
		return err
	}
}

// A bed is a server and a client of it.
type bed struct {
	ctx     context.Context
	service *echoService
	server  *grpc.Server
	served  chan error
	conn    *grpc.ClientConn
	client  pb.TestServiceClient
}

func onBothStacks(t *testing.T, test func(*testing.T, *bed)) {
	t.Run("tcp", func(t *testing.T) { test(t, newBed(t, net.Listen, new(net.Dialer).DialContext)) })
	t.Run("rdma", func(t *testing.T) { test(t, newBed(t, transport.Listen, new(transport.Dialer).DialContext)) })
}

func newBed(t *testing.T, listen func(string, string) (net.Listener, error), dial func(context.Context, string, string) (net.Conn, error)) *bed {
	rdmatest.CheckLeaks(t)
	listener, err := listen("tcp", netip.AddrPortFrom(rdmatest.Addr(t), 0).String())
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	b := &bed{ctx: ctx, service: &echoService{streamEnds: make(chan error, 16)}, server: grpc.NewServer(), served: make(chan error, 1)}
	pb.RegisterTestServiceServer(b.server, b.service)
	go func() { b.served <- b.server.Serve(listener) }()
	t.Cleanup(b.server.Stop)

	b.conn, err = grpc.NewClient("passthrough:///"+listener.Addr().String(),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) { return dial(ctx, "tcp", address) }))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, b.conn.Close()) })
	b.client = pb.NewTestServiceClient(b.conn)
	return b
}

func receive(t *testing.T, results <-chan error) error {
	t.Helper()
	select {
	case err := <-results:
		return err
	case <-time.After(patience):
		require.FailNow(t, "nothing came")
		return nil
	}
}
