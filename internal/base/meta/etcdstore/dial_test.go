//go:build unix

package etcdstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	"geminga/internal/base/meta"
	"geminga/internal/base/meta/etcdtest"
)

// fakeEtcd is a member that holds nothing, unless a test says otherwise.
type fakeEtcd struct {
	pb.UnimplementedMaintenanceServer
	pb.UnimplementedKVServer
	version  string
	cluster  uint64
	revision int64
	cutOff   atomic.Bool
	page     func(*pb.RangeRequest) (*pb.RangeResponse, error)
	txn      func() error
}

func (f *fakeEtcd) header() *pb.ResponseHeader {
	return &pb.ResponseHeader{ClusterId: f.cluster, Revision: f.revision}
}

func (f *fakeEtcd) Status(context.Context, *pb.StatusRequest) (*pb.StatusResponse, error) {
	return &pb.StatusResponse{Version: f.version}, nil
}

func (f *fakeEtcd) Range(_ context.Context, req *pb.RangeRequest) (*pb.RangeResponse, error) {
	switch {
	case f.cutOff.Load():
		return nil, rpctypes.ErrGRPCNoLeader
	case len(req.RangeEnd) > 0:
		return f.page(req)
	}
	return &pb.RangeResponse{Header: f.header()}, nil
}

func (f *fakeEtcd) Txn(context.Context, *pb.TxnRequest) (*pb.TxnResponse, error) {
	return &pb.TxnResponse{Header: f.header(), Succeeded: true}, f.txn()
}

func (f *fakeEtcd) serve(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	server := grpc.NewServer()
	pb.RegisterMaintenanceServer(server, f)
	pb.RegisterKVServer(server, f)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return listener.Addr().String()
}

func TestOldEtcdIsRefusedByName(t *testing.T) {
	for _, version := range []string{"3.4.31", "3.5.12", "3.5.9", "unknown"} {
		address := (&fakeEtcd{version: version}).serve(t)
		_, err := Dial(t.Context(), DialOptions{URL: at(address)})
		wantErr(t, err, ErrRefused)
		wantText(t, err, address, version, "3.5.13")
	}
	for _, version := range []string{"3.5.13", "3.10.0"} {
		dial(t, DialOptions{URL: at((&fakeEtcd{version: version}).serve(t))})
	}
}

func TestEtcdThatIsNotUpIsWaitedFor(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Start(t, etcdtest.Options{})
	member := etcd.Members[0]
	member.Kill()
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	_, err := Dial(ctx, DialOptions{URL: at(member.Address)})
	wantErr(t, err, meta.ErrUnavailable)
	if wantText(t, err, member.Address, "connection refused"); errors.Is(err, ErrRefused) {
		t.Error("it is called hopeless")
	}
	member.Restart()
	commit(t, dial(t, DialOptions{URL: at(member.Address)}), "a", "1")
}

func TestWrongCredentialsAreRefusedWithTheirCause(t *testing.T) {
	t.Parallel()
	certs, foreign := etcdtest.NewCerts(t), etcdtest.NewCerts(t)
	etcd := etcdtest.Start(t, etcdtest.Options{Certs: certs})
	etcd.EnableAuth("geminga", "secret", "/ours/")
	plain := (&fakeEtcd{version: minVersion}).serve(t)
	url, err := ParseURL(etcd.URL() + "/ours")
	check(t, err)
	good := DialOptions{URL: url, TLS: TLSOptions(*certs), User: "geminga", Password: "secret"}
	for _, tc := range []struct {
		want  string
		spoil func(*DialOptions)
	}{
		{"password of the user", func(o *DialOptions) { o.Password = "wrong" }},
		{"set a user", func(o *DialOptions) { o.User, o.Password = "", "" }},
		{"go together", func(o *DialOptions) { o.Password = "" }},
		{"read and write the prefix", func(o *DialOptions) { o.URL.Prefix = "/theirs/" }},
		{"not trusted", func(o *DialOptions) { o.TLS.CAFile = foreign.CAFile }},
		{"this node's certificate", func(o *DialOptions) { o.TLS.CertFile, o.TLS.KeyFile = foreign.CertFile, foreign.KeyFile }},
		{"this node's certificate", func(o *DialOptions) { o.TLS.CertFile, o.TLS.KeyFile = "", "" }},
		{"does not match", func(o *DialOptions) { o.TLS.KeyFile = foreign.KeyFile }},
		{"no certificate in PEM form", func(o *DialOptions) { o.TLS.CAFile = certs.KeyFile }},
		{"it speaks TLS", func(o *DialOptions) { o.TLS = TLSOptions{} }},
		{"does not speak TLS", func(o *DialOptions) { o.URL = at(plain) }},
		{"the URL says http", func(o *DialOptions) { o.URL.Scheme = "http" }},
	} {
		opts := good
		tc.spoil(&opts)
		_, err := Dial(bounded(t), opts)
		wantErr(t, err, ErrRefused)
		wantText(t, err, tc.want)
	}

	s := dial(t, good)
	commit(t, s, "a", "1")
	wantErr(t, s.Snapshot(t.Context(), io.Discard), ErrRefused)
	good.User, good.Password = "root", etcdtest.RootPassword
	saveSnapshot(t, dial(t, good).Store)
}

func TestWatchesAndLeasesOutliveTheirToken(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Start(t, etcdtest.Options{})
	etcd.EnableAuth("geminga", "secret", DefaultPrefix)
	s := dial(t, DialOptions{URL: at(etcd.Members[0].Address), User: "geminga", Password: "secret"})
	lease, err := s.Grant(t.Context(), time.Hour)
	check(t, err)
	_, err = s.CommitLeased(t.Context(), lease, put("leased", ""))
	check(t, err)
	w := watchFromNow(t, s.Store)
	expire := func() {
		l, err := s.router.await(t.Context())
		check(t, err)
		l.token.Store(new("expired.1"))
	}
	for i, loseToken := range []func(){expire, etcd.Members[0].Restart} {
		loseToken()
		eventually(t, func() error { return s.Renew(t.Context(), lease) })
		expire()
		check(t, s.Renew(t.Context(), lease))
		expire()
		commit(t, s, "a", fmt.Sprint(i))
		awaitValue(t, w, fmt.Sprint(i))
	}
}

func TestClientLeavesAMemberThatFroze(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Start(t, etcdtest.Options{Members: 3})
	// It is told of one member, and must find the others.
	s := dial(t, DialOptions{URL: at(etcd.Members[0].Address), Store: Options{Timeout: time.Minute}})
	eventually(t, func() error { return unless(len(s.addresses()) == 3, "it knows %v", s.addresses()) })
	writer := dial(t, DialOptions{URL: at(etcd.Members[1].Address, etcd.Members[2].Address)})
	w := watchFromNow(t, s.Store)

	// With no call to show it the fault, the watch still moves.
	etcd.Members[0].Freeze()
	eventually(t, func() error { return tryCommit(t, writer, "a", "frozen") })
	awaitValue(t, w, "frozen")
	etcd.Members[0].Thaw()

	// A read that is sent to a dead member is answered by another.
	for i, fault := range []func(*etcdtest.Member){(*etcdtest.Member).Freeze, (*etcdtest.Member).Kill} {
		l, err := s.router.await(t.Context())
		check(t, err)
		used := etcd.Members[slices.IndexFunc(etcd.Members, func(m *etcdtest.Member) bool { return m.Address == l.address })]
		fault(used)
		wantValue(t, s, "a", "frozen")
		eventually(t, func() error { return tryCommit(t, s, "b", fmt.Sprint(i)) })
		awaitValue(t, w, fmt.Sprint(i))
		if i == 0 {
			used.Thaw()
		}
	}
}

func TestWriteSentToALeaderThatFrozeEndsWithTheElection(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Start(t, etcdtest.Options{Members: 3})
	members, err := dial(t, DialOptions{URL: at(etcd.Members[0].Address)}).Members(t.Context())
	check(t, err)
	leader := slices.IndexFunc(members, func(m Member) bool { return m.Leader })
	s := dial(t, DialOptions{URL: at(etcd.Members[(leader+1)%3].Address), Store: Options{Timeout: time.Minute}})
	etcd.Members[leader].Freeze()
	if err := tryCommit(t, s, "a", "1"); errors.Is(err, context.DeadlineExceeded) || is(err, rpctypes.ErrTimeoutDueToLeaderFail) {
		t.Fatalf("it waited out a timeout: %v", err)
	} else if err != nil {
		wantErr(t, err, meta.ErrUnavailable)
		t.Log(err)
	}
	commit(t, s, "a", "2")
}

func TestClientLeavesAMemberThatIsCutOffOnlyForItsOwnClusterAtTheSameRevision(t *testing.T) {
	t.Parallel()
	for want, other := range map[string]*fakeEtcd{
		"":                        {cluster: 1, revision: 10},
		"this node has seen 10":   {cluster: 1, revision: 9},
		"this cluster's metadata": {cluster: 2, revision: 11},
	} {
		first := &fakeEtcd{version: minVersion, cluster: 1, revision: 10}
		other.version = minVersion
		other.cutOff.Store(true)
		s := dial(t, DialOptions{URL: at(first.serve(t), other.serve(t)), Store: Options{Timeout: time.Second}})
		first.cutOff.Store(true)
		other.cutOff.Store(false)
		if _, err := s.Get(t.Context(), "a"); want == "" {
			check(t, err)
		} else {
			wantErr(t, err, meta.ErrUnavailable)
			wantText(t, err, want)
		}
	}
}

func TestWriteIsRepeatedOnlyIfItHadNoEffect(t *testing.T) {
	for failure, want := range map[error]int64{rpctypes.ErrGRPCNoLeader: 2, rpctypes.ErrGRPCTimeoutDueToLeaderFail: 1} {
		var sent atomic.Int64
		fake := &fakeEtcd{version: minVersion, txn: func() error {
			if sent.Add(1) == 1 {
				return failure
			}
			return nil
		}}
		err := tryCommit(t, dial(t, DialOptions{URL: at(fake.serve(t))}), "a", "")
		if sent.Load() != want || errors.Is(err, meta.ErrUnavailable) != (want == 1) {
			t.Errorf("after %v it was sent %d times, and gave %v", failure, sent.Load(), err)
		}
	}
}

func TestListingThatEndsEarlyIsAnError(t *testing.T) {
	for label, second := range map[string]error{"compacted": rpctypes.ErrGRPCCompacted, "empty page": nil} {
		fake := &fakeEtcd{version: minVersion, revision: 7}
		fake.page = func(req *pb.RangeRequest) (*pb.RangeResponse, error) {
			if string(req.Key) == DefaultPrefix {
				return &pb.RangeResponse{Header: fake.header(), More: true, Kvs: []*mvccpb.KeyValue{{Key: []byte(DefaultPrefix + "a")}}}, nil
			}
			if req.Revision != 7 || req.Serializable {
				t.Errorf("the second page was asked for as %v", req)
			}
			return &pb.RangeResponse{Header: fake.header(), More: true}, second
		}
		kvs, _, err := dial(t, DialOptions{URL: at(fake.serve(t))}).List(t.Context(), "")
		if kvs != nil || !errors.Is(err, meta.ErrUnavailable) {
			t.Errorf("%s: got %v, %v", label, kvs, err)
		}
	}
}
