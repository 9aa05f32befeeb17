package etcdstore

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/wal"

	"geminga/internal/base/sleep"
)

const (
	// listenTime is how long a member waits before it founds a cluster. If it was
	// in one, the other members are calling its peer port ten times a second, and
	// with no Peers or Join that is all that can tell it so.
	listenTime   = time.Second
	pollInterval = 100 * time.Millisecond
)

// enrol founds a cluster in an empty directory, or leaves the member running as
// a learner in one.
func (e *Embedded) enrol(ctx context.Context) error {
	if err := e.seat.checkForEmptyDir(); err != nil {
		return err
	}
	e.ports.declareEmpty()
	wait := newWait(e.log, "waiting to enter the metadata cluster")
	j := joiner{Embedded: e}
	for began := time.Now(); ; {
		listened := time.Since(began) >= listenTime
		reports := e.seat.dialer.askPeers(ctx, union(e.seat.otherPeers(), e.ports.calledBy()))
		addresses, reason := e.seat.decide(reports)
		if addresses = union(addresses, e.dir.joining); len(addresses) > 0 {
			if reason = j.join(ctx, addresses); reason == nil || errors.Is(reason, ErrRefused) {
				return reason
			}
		} else if reason == nil && listened {
			e.log.Info("founding a metadata cluster", "name", e.seat.Name)
			return e.create(ctx)
		}
		if err := wait.pause(ctx, pollInterval, reason); err != nil {
			return err
		}
	}
}

// joiner adds an empty member to a cluster. Each step may be cut short: a new
// process replaces whatever member it finds at its address.
type joiner struct {
	*Embedded
	unused uint64 // A member that this process added, and that has never run.
}

func (j *joiner) join(ctx context.Context, addresses []string) error {
	dialing, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	remote, err := Dial(dialing, DialOptions{URL: URL{Addresses: addresses}, TLS: j.seat.TLS, Nodes: j.seat.Nodes, Store: j.opts.Store})
	if err != nil {
		return err
	}
	defer func() { _ = remote.Close() }()
	list, err := remote.listMembers(ctx)
	if err != nil {
		return err
	}
	former, err := j.seat.formerSelf(list)
	if err != nil {
		return err
	}
	if former == nil || former.GetID() != j.unused {
		if list, err = j.takePlace(ctx, remote, list, former); err != nil {
			return err
		}
	}

	cfg := j.config()
	cfg.ClusterState = embed.ClusterStateFlagExisting
	for _, member := range list {
		for _, peerURL := range member.GetPeerURLs() {
			if member.GetID() != j.unused {
				cfg.InitialCluster += fmt.Sprintf(",%x=%s", member.GetID(), peerURL)
			}
		}
	}
	// This fails if the membership has changed meanwhile, before it makes a log.
	err = j.launch(cfg)
	if err != nil && wal.Exist(datadir.ToWALDir(j.dir.path)) {
		return refused("%v", err)
	}
	return err
}

// takePlace removes the former member, if any, and adds this one as a learner.
func (j *joiner) takePlace(ctx context.Context, remote *Remote, list []*pb.Member, former *pb.Member) ([]*pb.Member, error) {
	known, err := j.reachPeers(ctx, list)
	if err != nil {
		return nil, err
	}
	// Once the former member is gone nobody calls this address, so a start after a
	// crash here must have another way to know that there is a cluster.
	if err := j.dir.rememberCluster(known); err != nil {
		return nil, refused("%v", err)
	}
	if former != nil {
		members := remote.survey(ctx, list)
		target := members[slices.IndexFunc(members, func(m Member) bool { return m.id == former.GetID() })]
		if target.Reachable {
			return nil, refused("a metadata member is already running as %s at %s; give this node its own --name and --advertise",
				target.label(), j.seat.peerURL.Host)
		}
		j.log.Warn("this node was a metadata member, but its directory is empty; replacing the former member", "id", target.ID)
		if err := remote.remove(ctx, members, target); err != nil {
			return nil, err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	added, err := call(ctx, remote.Store, func(ctx context.Context) (*clientv3.MemberAddResponse, error) {
		return remote.client.MemberAddAsLearner(ctx, []string{j.seat.peerURL.String()})
	})
	if err != nil {
		return nil, fmt.Errorf("add this node as a learner: %w", err)
	}
	j.unused = added.Member.GetID()
	return added.Members, nil
}

// reachPeers checks that the cluster is one of ours, and that its peer ports can
// be reached, before anything in it is changed. It returns its client addresses.
func (j *joiner) reachPeers(ctx context.Context, list []*pb.Member) ([]string, error) {
	var reasons []string
	for _, member := range list {
		for address, rep := range j.seat.dialer.askPeers(ctx, addressesOf(member.GetPeerURLs())) {
			if rep.err != nil {
				reasons = append(reasons, fmt.Sprintf("%s: %v", address, rep.err))
			} else if !rep.Empty {
				return rep.Clients, nil
			}
		}
	}
	return nil, errors.New("no member answers on its peer port: " + strings.Join(reasons, "; "))
}

// formerSelf returns the member with this one's address, and refuses to mistake
// another for it. A learner has no name until it has run.
func (s *seat) formerSelf(list []*pb.Member) (former *pb.Member, _ error) {
	for _, member := range list {
		sameAddress := slices.Contains(addressesOf(member.GetPeerURLs()), s.peerURL.Host)
		switch name := member.GetName(); {
		case sameAddress && (name == s.Name || name == ""):
			former = member
		case sameAddress || name == s.Name:
			return nil, refused("the metadata cluster has a member %s at %s, and this is %s at %s; "+
				"give this node its own name and address, or first run: geminga meta remove %s",
				name, strings.Join(addressesOf(member.GetPeerURLs()), ","), s.Name, s.peerURL.Host, name)
		}
	}
	return former, nil
}

// wait logs why a start is slow: after a second, and then now and again.
type wait struct {
	log     *slog.Logger
	message string
	due     time.Time
	reason  error
}

func newWait(log *slog.Logger, message string) *wait {
	return &wait{log: log, message: message, due: time.Now().Add(time.Second), reason: errors.New("it has just started")}
}

// pause sleeps between two tries. Its error, when ctx ends, has the last reason.
func (w *wait) pause(ctx context.Context, d time.Duration, reason error) error {
	if reason != nil && ctx.Err() == nil {
		w.reason = reason
		if time.Now().After(w.due) {
			w.log.Info(w.message, "reason", reason)
			w.due = time.Now().Add(10 * time.Second)
		}
	}
	if !sleep.For(ctx, d) {
		return fmt.Errorf("%w while %s: %s", ctx.Err(), w.message, w.reason.Error())
	}
	return nil
}
