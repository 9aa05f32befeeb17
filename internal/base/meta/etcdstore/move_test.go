package etcdstore

import (
	"net"
	"sync/atomic"
	"testing"

	"geminga/internal/base/meta/etcdtest"
)

func TestNobodyCallsTheFormerAddressOfAMemberThatHasMoved(t *testing.T) {
	t.Parallel()
	nodes := newNodes(t, 2)
	startAll(t, nodes[0])
	nodes[0].stopNow()
	former, err := net.Listen("tcp", nodes[0].peerAddress())
	check(t, err)
	defer func() { check(t, former.Close()) }()
	var calls atomic.Int64
	go func() {
		for conn, err := former.Accept(); err == nil; conn, err = former.Accept() {
			calls.Add(1)
			_ = conn.Close()
		}
	}()

	nodes[0].options.Cluster.PeerPort = etcdtest.FreePort(t)
	nodes[1].options.Cluster.Join = nodes[0].address()
	if startAll(t, nodes...); calls.Load() > 0 {
		t.Errorf("it got %d calls", calls.Load())
	}
}
