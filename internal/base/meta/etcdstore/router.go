package etcdstore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"geminga/internal/base/sleep"
)

const (
	// patience is how long a member may be silent before the router looks further.
	// It leaves only for a member that answers, so a short time costs little.
	patience = 400 * time.Millisecond
	// retryPause paces a call that keeps failing on members that seem well.
	retryPause = 20 * time.Millisecond
)

// router is a gRPC connection to an etcd cluster. It sends everything to one
// member that is in touch with a quorum, and holds calls while it looks for one.
// etcd's own client takes members in turn, frozen or not.
type router struct {
	dialer     *dialer
	configured []string
	probe      *pb.RangeRequest
	log        *slog.Logger

	ctx     context.Context // Ends with close.
	stop    context.CancelFunc
	running sync.WaitGroup
	doubted chan struct{} // Asks for a check of the member now.

	mu         sync.Mutex
	trusted    *link            // Nil during a search.
	failures   map[string]error // By address, in the current search.
	changed    chan struct{}    // Closed and replaced when either of those changes.
	discovered []string
	lineage    lineage
	term       uint64
	elected    chan struct{} // Closed and replaced when term changes.
}

func newRouter(d *dialer, addresses []string, probeKey string, log *slog.Logger) *router {
	r := &router{
		dialer:     d,
		configured: addresses,
		probe:      &pb.RangeRequest{Key: []byte(probeKey)},
		log:        log,
		doubted:    make(chan struct{}, 1),
		failures:   map[string]error{},
		changed:    make(chan struct{}),
		elected:    make(chan struct{}),
	}
	r.ctx, r.stop = context.WithCancel(context.Background())
	r.running.Go(r.supervise)
	return r
}

func (r *router) close() {
	r.stop()
	r.running.Wait()
}

// Invoke implements grpc.ClientConnInterface.
func (r *router) Invoke(ctx context.Context, method string, args, reply any, _ ...grpc.CallOption) error {
	ctx = clientv3.WithRequireLeader(ctx)
	for {
		l, err := r.await(ctx)
		if err != nil {
			return err
		}
		var reached peer.Peer
		slow := time.AfterFunc(patience, r.doubt)
		err = l.Invoke(ctx, method, args, reply, grpc.Peer(&reached))
		slow.Stop()
		if err == nil {
			r.observe(args, reply)
			return nil
		}
		if ctx.Err() != nil || status.Code(err) != codes.Unavailable && l.alive.Err() == nil {
			return err
		}
		r.distrust(l)
		hadNoEffect := reached.Addr == nil || is(err, rpctypes.ErrNoLeader) ||
			method == pb.KV_Range_FullMethodName || method == pb.Cluster_MemberList_FullMethodName
		if !hadNoEffect || !sleep.For(ctx, retryPause) {
			return asUnavailable(err)
		}
	}
}

// NewStream implements grpc.ClientConnInterface.
func (r *router) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, _ ...grpc.CallOption) (grpc.ClientStream, error) {
	// A stream cannot be repeated, so a call first tries the member and the token.
	if _, err := pb.NewKVClient(r).Range(ctx, r.probe); err != nil {
		return nil, err
	}
	l, err := r.await(ctx)
	if err != nil {
		return nil, err
	}
	stream, err := l.NewStream(ctx, desc, method)
	if err != nil {
		return nil, asUnavailable(err)
	}
	return routedStream{ClientStream: stream, ctx: ctx}, nil
}

// routedStream reports a link that the router closed as one that broke, after
// which etcd's client resumes a watch where it was.
type routedStream struct {
	grpc.ClientStream
	ctx context.Context
}

func (s routedStream) RecvMsg(m any) error {
	err := s.ClientStream.RecvMsg(m)
	if status.Code(err) == codes.Canceled && s.ctx.Err() == nil {
		return asUnavailable(err)
	}
	return err
}

func asUnavailable(err error) error {
	return status.Error(codes.Unavailable, rpctypes.ErrorDesc(err))
}

// await returns the trusted link, once there is one.
func (r *router) await(ctx context.Context) (*link, error) {
	for {
		r.mu.Lock()
		l, changed := r.trusted, r.changed
		r.mu.Unlock()
		if l != nil {
			return l, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, fmt.Errorf("%w while waiting for etcd: %s", ctx.Err(), r.describeFailures())
		case <-r.ctx.Done():
			return nil, errors.New("the connection to etcd is closed")
		}
	}
}

func (r *router) doubt() {
	select {
	case r.doubted <- struct{}{}:
	default:
	}
}

func (r *router) distrust(l *link) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.trusted == l {
		r.trusted = nil
		r.doubt()
	}
}

// observe learns from a trusted member's reply.
func (r *router) observe(request, reply any) {
	headed, ok := reply.(interface{ GetHeader() *pb.ResponseHeader })
	if !ok {
		return
	}
	header := headed.GetHeader()
	r.mu.Lock()
	defer r.mu.Unlock()
	if read, ok := request.(*pb.RangeRequest); ok && bytes.Equal(read.GetKey(), r.probe.GetKey()) && len(read.GetRangeEnd()) == 0 {
		seen := lineageOf(reply.(*pb.RangeResponse))
		if r.lineage.etcdID = seen.etcdID; r.lineage.record == nil {
			r.lineage.record = bytes.Clone(seen.record)
		}
	}
	r.lineage.revision = max(r.lineage.revision, header.GetRevision())
	if term := header.GetRaftTerm(); term != 0 && term != r.term {
		r.term = term
		broadcast(&r.elected)
	}
}

func (r *router) elections() <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.elected
}

func (r *router) addresses() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return union(r.configured, r.discovered)
}

func broadcast(signal *chan struct{}) {
	close(*signal)
	*signal = make(chan struct{})
}
