package etcdstore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"geminga/internal/base/sleep"
)

const (
	// checkInterval bounds how long an idle watch stays on a member that froze or
	// lost its quorum.
	checkInterval = 2 * time.Second
	// checksPerDiscovery is how seldom the list of members is read.
	checksPerDiscovery = 5
	// attemptTimeout bounds one try of one member.
	attemptTimeout = 5 * time.Second

	minSearchDelay, maxSearchDelay = 25 * time.Millisecond, 500 * time.Millisecond
	// refusedDelay spares etcd from hashing a wrong password over and over.
	refusedDelay = 3 * time.Second
)

var errNoQuorum = errors.New("it is up, but has no quorum")

// lineage is what a router has seen of its cluster. It keeps the router from a
// stranger's cluster, and from former members that formed one with old data.
type lineage struct {
	etcdID   uint64
	record   []byte // The value of meta.ClusterKey, which survives a recovery.
	revision int64
}

func lineageOf(probe *pb.RangeResponse) lineage {
	l := lineage{etcdID: probe.GetHeader().GetClusterId(), revision: probe.GetHeader().GetRevision()}
	if kvs := probe.GetKvs(); len(kvs) > 0 {
		l.record = kvs[0].GetValue()
	}
	return l
}

// admits checks what a member showed after l was known.
func (l lineage) admits(next lineage) error {
	switch {
	case l.record != nil && !bytes.Equal(next.record, l.record),
		l.record == nil && l.etcdID != 0 && next.etcdID != l.etcdID:
		return refused("it does not hold this cluster's metadata; check its address and its data")
	case next.revision < l.revision:
		return refused("it is at revision %d, and this node has seen %d; if it was restored on purpose, restart this node",
			next.revision, l.revision)
	}
	return nil
}

// supervise keeps a member trusted whenever one deserves it.
func (r *router) supervise() {
	var current *link
	for r.ctx.Err() == nil {
		next := r.search(current)
		if former := current; former != nil && former != next {
			if next != nil {
				r.log.Info("moved to another connection to etcd", "from", former.address, "to", next.address)
			}
			r.running.Go(func() {
				sleep.For(r.ctx, patience) // Writes under way may yet be answered.
				former.close()
			})
		}
		if current = next; current != nil {
			r.use(current)
		}
	}
	if current != nil {
		current.close()
	}
}

// use trusts a link until it fails a check or a call.
func (r *router) use(l *link) {
	r.mu.Lock()
	r.trusted = l
	clear(r.failures)
	broadcast(&r.changed)
	r.mu.Unlock()
	defer r.distrust(l)

	for checks := 0; ; checks++ {
		if checks%checksPerDiscovery == 0 {
			r.discover(l)
		}
		select {
		case <-time.After(checkInterval):
		case <-r.doubted:
		case <-l.alive.Done():
			return
		case <-r.ctx.Done():
			return
		}
		r.mu.Lock()
		trusted := r.trusted == l
		r.mu.Unlock()
		if !trusted {
			return
		}
		probe, err := r.check(r.ctx, l, patience)
		if err != nil {
			return
		}
		r.observe(r.probe, probe)
	}
}

// check makes a linearizable read, which only a member with a quorum can answer.
func (r *router) check(ctx context.Context, l *link, timeout time.Duration) (*pb.RangeResponse, error) {
	r.mu.Lock()
	known := r.lineage
	r.mu.Unlock()
	ctx, cancel := context.WithTimeout(clientv3.WithRequireLeader(ctx), timeout)
	defer cancel()
	probe, err := pb.NewKVClient(l).Range(ctx, r.probe)
	if is(err, rpctypes.ErrNoLeader) || is(err, rpctypes.ErrLeaderChanged) {
		return nil, errNoQuorum
	}
	if err != nil {
		return nil, l.explain(err)
	}
	return probe, known.admits(lineageOf(probe))
}

// discover learns the voters' addresses. It does so only if members advertise
// the address that reached this one: behind a proxy, theirs may lead anywhere.
func (r *router) discover(l *link) {
	ctx, cancel := context.WithTimeout(r.ctx, patience)
	defer cancel()
	resp, err := pb.NewClusterClient(l).MemberList(ctx, &pb.MemberListRequest{Linearizable: true})
	if err != nil {
		return
	}
	var voters []string
	for _, member := range resp.GetMembers() {
		if !member.GetIsLearner() {
			voters = append(voters, addressesOf(member.GetClientURLs())...)
		}
	}
	if slices.Contains(voters, l.address) {
		r.mu.Lock()
		r.discovered = voters
		r.mu.Unlock()
	}
}

// offer is a link that has passed a check.
type offer struct {
	link  *link
	probe *pb.RangeResponse
}

// search tries every member at once until one passes a check. It returns nil if
// the router closes first.
func (r *router) search(current *link) *link {
	ctx, cancel := context.WithCancel(r.ctx)
	var suitors sync.WaitGroup
	defer suitors.Wait()
	defer cancel()
	found := make(chan offer)
	for _, address := range r.addresses() {
		suitors.Go(func() { r.court(ctx, address, current, found) })
	}
	complained := false
	for delay := 2 * time.Second; ; delay = 30 * time.Second {
		select {
		case first := <-found:
			if complained {
				r.log.Info("etcd answers", "address", first.link.address)
			}
			r.observe(r.probe, first.probe)
			return first.link
		case <-time.After(delay):
			complained = true
			r.log.Warn("waiting for etcd", "reason", r.describeFailures())
		case <-ctx.Done():
			return nil
		}
	}
}

// court tries one address until ctx ends or it has handed over a link.
func (r *router) court(ctx context.Context, address string, current *link, found chan<- offer) {
	var l *link
	if current != nil && current.address == address && current.alive.Err() == nil {
		l = current
	}
	defer func() {
		if l != nil && l != current {
			l.close()
		}
	}()
	for delay := minSearchDelay; ; delay = min(2*delay, maxSearchDelay) {
		var err error
		if l == nil {
			attempt, cancel := context.WithTimeout(ctx, attemptTimeout)
			l, err = r.dialer.connect(attempt, address)
			cancel()
		}
		var probe *pb.RangeResponse
		if err == nil {
			probe, err = r.check(ctx, l, attemptTimeout)
		}
		if err == nil {
			select {
			case found <- offer{link: l, probe: probe}:
				l = nil
			case <-ctx.Done():
			}
		}
		if err == nil || ctx.Err() != nil {
			return
		}
		if l != nil && !errors.Is(err, errNoQuorum) {
			l.close()
			l = nil
		}
		r.mu.Lock()
		r.failures[address] = err
		broadcast(&r.changed)
		r.mu.Unlock()
		if errors.Is(err, ErrRefused) {
			delay = refusedDelay
		}
		if !sleep.For(ctx, delay) {
			return
		}
	}
}

func (r *router) describeFailures() string {
	addresses := r.addresses()
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, address := range addresses {
		if err := r.failures[address]; err != nil {
			addresses[i] = fmt.Sprintf("%s: %v", address, err)
		} else {
			addresses[i] = address + ": no answer yet"
		}
	}
	return strings.Join(addresses, "; ")
}
