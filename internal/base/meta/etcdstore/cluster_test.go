package etcdstore

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/meta/etcdtest"
)

func TestEachMemberInTurnLosesItsDiskAndRejoins(t *testing.T) {
	t.Parallel()
	nodes, certs := newPeers(t, 3), etcdtest.NewCerts(t)
	for _, n := range nodes {
		n.options.Cluster.TLS = TLSOptions(*certs)
	}
	startAll(t, nodes...)
	client := dial(t, DialOptions{URL: at(nodes[0].address(), nodes[1].address(), nodes[2].address()), TLS: TLSOptions(*certs)})
	w := watchFromNow(t, client.Store)
	before := wantMembers(t, client.Store, "a b c")
	for i, n := range nodes {
		commit(t, n, "round", fmt.Sprint(i))
		n.wipe()
		startAll(t, n)
		wantValue(t, n, "round", fmt.Sprint(i))
		awaitValue(t, w, fmt.Sprint(i))
		if after := wantMembers(t, n.Store, "a b c"); after[i].ID == before[i].ID || after[i].DatabaseBytes == 0 {
			t.Errorf("%+v came back as %+v", before[i], after[i])
		}
	}

	// Both ports turn away those with no certificate.
	stranger := DialOptions{URL: at(nodes[0].address()), TLS: TLSOptions{CAFile: certs.CAFile}}
	_, err := Dial(bounded(t), stranger)
	wantErr(t, err, ErrRefused)
	d, err := stranger.dialer()
	check(t, err)
	if d.askPeer(t.Context(), nodes[0].peerAddress(), &report{}) == nil {
		t.Error("the peer port answered")
	}
}

func TestEmptyMemberWaitsForSilentPeersAndFoundsNothing(t *testing.T) {
	t.Parallel()
	nodes := newPeers(t, 3)
	a, b, c := nodes[0], nodes[1], nodes[2]
	startAll(t, nodes...)
	commit(t, a, "k", "kept")
	a.wipe()
	b.stopNow()
	c.stopNow()

	err := a.startUntilItLogs("b at "+b.peerAddress()+" does not answer", func() {})
	wantErr(t, err, context.Canceled)
	wantText(t, err, "every peer")
	err = b.startUntilItLogs("waiting for a quorum", func() {
		wantMembers(t, dial(t, DialOptions{URL: at(b.address()), AllowNoQuorum: true}).Store, "a? b c?")
	})
	wantErr(t, err, context.Canceled)

	// A member with data has no use for these.
	b.options.Cluster.Peers, c.options.Cluster.Join = "x="+a.peerAddress(), a.address()
	startAll(t, nodes...)
	wantValue(t, a, "k", "kept")
}

func TestClusterGrowsByJoinAndKeepsAFounderThatLostItsDisk(t *testing.T) {
	t.Parallel()
	nodes := newNodes(t, 4)
	a, b, c, d := nodes[0], nodes[1], nodes[2], nodes[3]
	startAll(t, a)
	commit(t, a, "k", "kept")
	// This is what a join leaves if it is cut short.
	_, err := a.client.MemberAddAsLearner(t.Context(), []string{"http://" + b.peerAddress()})
	check(t, err)
	wantMembers(t, a.Store, "?~ a")
	b.options.Cluster.Join, c.options.Cluster.Join = a.address(), "etcd://"+b.address()
	startAll(t, b, c)
	wantMembers(t, c.Store, "a b c")

	a.wipe()
	startAll(t, a)
	wantValue(t, a, "k", "kept")

	// It stops again between removing its former self and adding itself.
	a.wipe()
	dir, err := openDataDir(a.options.Dir)
	check(t, err)
	check(t, errors.Join(dir.rememberCluster([]string{b.address()}), dir.close(), b.RemoveMember(t.Context(), "a")))
	startAll(t, a)
	wantValue(t, a, "k", "kept")

	d.options.Cluster.Name, d.options.Cluster.Join = "b", a.address()
	wantText(t, d.tryStart(bounded(t)), "has a member b at "+b.peerAddress(), "geminga meta remove b")
	wantMembers(t, a.Store, "a b c")
}

func TestJoinMayBeCutShortAtAnyMoment(t *testing.T) {
	t.Parallel()
	nodes := newNodes(t, 2)
	a, b := nodes[0], nodes[1]
	startAll(t, a)
	commit(t, a, "k", "kept")
	b.options.Cluster.Join = a.address()
	for limit := time.Millisecond; b.Embedded == nil; limit += limit / 2 {
		ctx, cancel := context.WithTimeout(t.Context(), limit)
		err := b.tryStart(ctx)
		cancel()
		if err != nil && (limit > 20*time.Second || !errors.Is(err, context.DeadlineExceeded)) {
			t.Fatal(err)
		}
	}
	wantValue(t, b, "k", "kept")
	wantMembers(t, a.Store, "a b")
}

func TestRemovalKeepsTheQuorumAndTellsTheMember(t *testing.T) {
	t.Parallel()
	nodes := newPeers(t, 3)
	a, b, c := nodes[0], nodes[1], nodes[2]
	startAll(t, nodes...)
	wantErr(t, a.RemoveMember(t.Context(), "d"), ErrNoSuchMember)
	c.stopNow()
	err := a.RemoveMember(t.Context(), "b")
	wantErr(t, err, ErrQuorumAtRisk)
	wantText(t, err, "first start or remove c")

	check(t, a.RemoveMember(t.Context(), "c"))
	wantErr(t, c.tryStart(bounded(t)), ErrRemoved)

	check(t, a.RemoveMember(t.Context(), "a"))
	err = <-a.failed
	wantErr(t, err, ErrRemoved)
	wantText(t, err, "--join", a.options.Dir)
	a.stopNow()
	wantErr(t, a.tryStart(bounded(t)), ErrRemoved)

	wantMembers(t, b.Store, "b")
	wantErr(t, b.RemoveMember(t.Context(), "b"), ErrQuorumAtRisk)
	commit(t, b, "k", "")
}

func TestCareOfARunningCluster(t *testing.T) {
	t.Parallel()
	nodes := newPeers(t, 3)
	startAll(t, nodes...)
	a, b := nodes[0], nodes[1]

	t.Run("one member defragments at a time", func(t *testing.T) {
		leaveFreeSpace(t, a.Embedded)
		commit(t, b, defragKey, "")
		wantErr(t, a.defragment(t.Context(), 1<<20), meta.ErrConflict)
		_, err := b.Commit(t.Context(), meta.Txn{Then: []meta.Op{meta.Delete(defragKey)}})
		check(t, errors.Join(err, a.defragment(t.Context(), 1<<20)))
		if kv, err := b.Get(t.Context(), defragKey); err != nil || kv.Exists() || a.etcd.Server.Backend().Size() > 1<<20 {
			t.Errorf("the turn is %v, %v, and the size %d", kv, err, a.etcd.Server.Backend().Size())
		}
	})

	leader := slices.IndexFunc(wantMembers(t, a.Store, "a b c"), func(m Member) bool { return m.Leader })
	stopped := nodes[leader]
	t.Run("a leader that stops has a successor", func(t *testing.T) {
		stopped.stopNow()
		if server := stopped.etcd.Server; server.Leader() == server.MemberID() {
			t.Error("it led to the end")
		}
	})

	t.Run("a member of several keeps its address and cannot run alone", func(t *testing.T) {
		_, err := StartEmbedded(bounded(t), EmbeddedOptions{Dir: stopped.options.Dir})
		wantText(t, err, "belongs to a cluster")
		former := stopped.peerAddress()
		stopped.options.Cluster.PeerPort = etcdtest.FreePort(t)
		wantText(t, stopped.tryStart(bounded(t)), former, "former address")
	})
}

func TestLoneMemberCanBecomeACluster(t *testing.T) {
	t.Parallel()
	nodes := newNodes(t, 2)
	lone := start(t, nodes[0].options.Dir)
	commit(t, lone, "k", "kept")
	wantMembers(t, lone.Store, "standalone")
	check(t, lone.Close())
	nodes[1].options.Cluster.Join = "http://" + nodes[0].address()
	startAll(t, nodes...)
	wantValue(t, nodes[1], "k", "kept")
}

func TestBadSettingsAreRefusedBeforeTheDirectoryIsMade(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer func() { check(t, taken.Close()) }()
	port := taken.Addr().(*net.TCPAddr).Port
	n, certs := newNodes(t, 1)[0], etcdtest.NewCerts(t)
	good := *n.options.Cluster
	for want, spoil := range map[string]func(*ClusterOptions){
		"another with --meta-port":      func(o *ClusterOptions) { o.ClientPort = port },
		"another with --meta-peer-port": func(o *ClusterOptions) { o.PeerPort = port },
		"must differ":                   func(o *ClusterOptions) { o.PeerPort = o.ClientPort },
		"cannot name":                   func(o *ClusterOptions) { o.Name = "a,b" },
		"set --advertise":               func(o *ClusterOptions) { o.AdvertiseHost = "0.0.0.0" },
		"not NAME=HOST:PORT":            func(o *ClusterOptions) { o.Peers = n.peerAddress() },
		"repeats":                       func(o *ClusterOptions) { o.Peers = "a=" + n.peerAddress() + ",b=" + n.peerAddress() },
		"--join:":                       func(o *ClusterOptions) { o.Join = "127.0.0.1" },
		"set all three":                 func(o *ClusterOptions) { o.TLS = TLSOptions{CAFile: certs.CAFile} },
		"name localhost":                func(o *ClusterOptions) { o.TLS, o.AdvertiseHost = TLSOptions(*certs), "localhost" },
	} {
		*n.options.Cluster = good
		spoil(n.options.Cluster)
		wantText(t, n.tryStart(bounded(t)), want)
		if _, err := os.Stat(n.options.Dir); err == nil {
			t.Fatalf("the directory was made before %q", want)
		}
	}
}

func TestEmptyMemberRefusesPeersThatContradictIt(t *testing.T) {
	nodes := newNodes(t, 2)
	n, own, other := nodes[0], nodes[0].peerAddress(), nodes[1].peerAddress()
	for want, flags := range map[string][2]string{
		"does not list this node": {"b=" + other},
		"its --meta-peer-port is": {"a=" + other},
		"only one of them":        {"a=" + own, other},
		"--join says https":       {"", "https://" + other},
	} {
		n.options.Cluster.Peers, n.options.Cluster.Join = flags[0], flags[1]
		wantText(t, n.tryStart(bounded(t)), want)
	}
}

func TestOnlyTheFirstOfPeersThatAreAllEmptyFounds(t *testing.T) {
	const peers = "a=h:2,b=h:12,c=h:22"
	empty := func(name, founder string) report { return report{Name: name, Empty: true, Founder: founder} }
	silent := report{err: errors.New("refused")}
	for _, tc := range []struct {
		peers   string
		reports map[string]report
		want    string
	}{
		{peers, map[string]report{"h:12": empty("b", "a"), "h:22": empty("c", "a")}, "found"},
		{peers, map[string]report{"h:12": empty("b", "a"), "h:22": silent}, "c at h:22 does not answer"},
		{peers, map[string]report{"h:12": empty("b", "b"), "h:22": empty("c", "a")}, "other --meta-peers"},
		{peers, map[string]report{"h:12": {Name: "x", Clients: []string{"h:11"}}}, `calls it "b"`},
		{peers, map[string]report{"h:12": {Name: "b", Clients: []string{"h:11"}}, "h:22": silent}, "join [h:11]"},
		{"a=h:2,0=h:12", map[string]report{"h:12": empty("0", "0")}, "0 has yet to found"},
		{"", nil, "found"},
		{"", map[string]report{"h:12": silent}, "does not answer"},
		{"", map[string]report{"h:12": {Name: "b", Peers: []string{"h:2"}, Clients: []string{"h:11"}}}, "join [h:11]"},
		{"", map[string]report{"h:12": {Name: "b", Peers: []string{"h:12"}, Clients: []string{"h:11"}}}, "found"},
	} {
		s, err := newSeat(ClusterOptions{Name: "a", AdvertiseHost: "h", ClientPort: 1, PeerPort: 2, Peers: tc.peers})
		check(t, err)
		switch join, wait := s.decide(tc.reports); {
		case wait != nil && tc.want != "found" && strings.Contains(wait.Error(), tc.want):
		case wait == nil && (len(join) == 0 && tc.want == "found" || fmt.Sprint("join ", join) == tc.want):
		default:
			t.Errorf("%+v gave %v, %v", tc, join, wait)
		}
	}
}
