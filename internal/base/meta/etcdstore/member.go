package etcdstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
)

// ErrRemoved means that the directory is of a member that its cluster no longer
// has, so it can never serve again.
var ErrRemoved = errors.New("this node is no longer a member of its metadata cluster")

const (
	// lineageInterval is how often a member looks for a cluster that replaced its own.
	lineageInterval = 5 * time.Second
	// handOverTimeout bounds a stop's wait for a successor, who may be stopping too.
	handOverTimeout = time.Second
)

// takeSeat returns once a running member is a voter that is in touch with a quorum.
func (e *Embedded) takeSeat(ctx context.Context) error {
	server := e.etcd.Server
	self := selfIn(server)
	moved := self != nil && !e.hasAddress(self)
	if moved && !isSoleVoter(server) {
		return fmt.Errorf("its cluster knows this member as %s, and it is now %s; start it with its former address and TLS settings, "+
			"or remove it with geminga meta remove and join it with an empty directory",
			strings.Join(self.PeerURLs, ","), &e.seat.peerURL)
	}
	if err := e.checkLineage(ctx); err != nil {
		return err
	}
	// A node that joins must not be given a former address. A sole voter needs
	// nobody to record its new one, so it does that first.
	if moved {
		if err := e.awaitQuorum(ctx); err != nil {
			return err
		}
	}
	if err := e.ports.admitClients(server); err != nil {
		return err
	}
	return e.awaitQuorum(ctx)
}

func (e *Embedded) awaitQuorum(ctx context.Context) error {
	wait := newWait(e.log, "waiting for a quorum of the metadata cluster")
	for checked := time.Now(); ; {
		reason := e.advance(ctx)
		if reason == nil || errors.Is(reason, ErrRemoved) || errors.Is(reason, ErrRefused) {
			return reason
		}
		if time.Since(checked) >= lineageInterval {
			if err := e.checkLineage(ctx); err != nil {
				return err
			}
			checked = time.Now()
		}
		if err := wait.pause(ctx, pollInterval/5, reason); err != nil {
			return err
		}
	}
}

// advance takes the next steps towards being a working voter. It returns nil if
// the member is one, and otherwise what is missing.
func (e *Embedded) advance(ctx context.Context) error {
	server := e.etcd.Server
	if wasRemoved(server) {
		return e.removedError("it was removed")
	}
	if err := campaignIfAlone(ctx, server); err != nil {
		return err
	}
	if server.Lead() == 0 {
		return fmt.Errorf("there is no leader; a majority of the voting members (%s) must be running, and able to reach %s; "+
			"if they are lost for good, see geminga meta recover", strings.Join(voterNames(server), ", "), e.seat.peerURL.Host)
	}
	// Not ReadyNotify: if a snapshot overtakes the write that etcd waits for, it
	// waits on for seconds.
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	if _, err := e.Revision(ctx); err != nil {
		return errors.New("this member is catching up with its leader")
	}
	self := selfIn(server)
	if self == nil || self.Name != e.seat.Name || !slices.Contains(self.ClientURLs, e.seat.clientURL.String()) {
		return errors.New("this member is announcing itself")
	}
	// A voter must not forget, so its directory is made permanent while it is a learner.
	if e.dir.creating {
		if err := e.dir.finishCreating(); err != nil {
			return refused("%v", err)
		}
	}
	if !e.hasAddress(self) {
		self.PeerURLs = []string{e.seat.peerURL.String()}
		if _, err := server.UpdateMember(ctx, *self); err != nil {
			return fmt.Errorf("record this member's new address: %w", err)
		}
	}
	if self.IsLearner {
		if _, err := server.PromoteMember(ctx, uint64(self.ID)); err != nil {
			return fmt.Errorf("this member is still a learner: %w", err)
		}
		return errors.New("this member has yet to hear of its promotion")
	}
	return nil
}

func (e *Embedded) hasAddress(self *membership.Member) bool {
	return slices.Contains(self.PeerURLs, e.seat.peerURL.String())
}

// checkLineage fails if a former peer was recovered into a new cluster. Members
// with the old data could otherwise form a quorum, and serve it.
func (e *Embedded) checkLineage(ctx context.Context) error {
	own, err := reportOn(ctx, e.etcd.Server, e.Store.opts.Prefix)
	if err != nil {
		return nil // The member is stopping, which others notice.
	}
	// Its own former address may be anyone's by now.
	ours := []string{e.seat.peerURL.Host}
	if self := selfIn(e.etcd.Server); self != nil {
		ours = union(ours, addressesOf(self.PeerURLs))
	}
	others := slices.DeleteFunc(own.Peers, func(address string) bool { return slices.Contains(ours, address) })
	for _, rep := range e.seat.dialer.askPeers(ctx, others) {
		if rep.supersedes(own) {
			return e.removedError("the cluster was recovered on " + rep.Name + ", without it")
		}
	}
	return nil
}

func (e *Embedded) removedError(why string) error {
	return fmt.Errorf("%w: %s; to join again, move %s aside and start the node with --join; "+
		"otherwise start it without the meta role", ErrRemoved, why, e.dir.path)
}

// handOver spares the others an election.
func handOver(server *etcdserver.EtcdServer) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = server.TryTransferLeadershipOnShutdown()
	}()
	select {
	case <-done:
	case <-time.After(handOverTimeout):
	}
}

// wasRemoved goes by a stop too, since that is the one reason for which etcd
// stops itself. A member that was down at its removal learns of it in no other way.
func wasRemoved(server *etcdserver.EtcdServer) bool {
	select {
	case <-server.StoppingNotify():
		return true
	default:
		return server.IsIDRemoved(uint64(server.MemberID()))
	}
}

// selfIn returns nil if the member has not yet, or no longer, a record.
func selfIn(server *etcdserver.EtcdServer) *membership.Member {
	return server.Cluster().Member(server.MemberID())
}

func voterNames(server *etcdserver.EtcdServer) []string {
	var names []string
	for _, member := range server.Cluster().Members() {
		if !member.IsLearner {
			names = append(names, member.Name)
		}
	}
	slices.Sort(names)
	return names
}

func isSoleVoter(server *etcdserver.EtcdServer) bool {
	self := selfIn(server)
	return self != nil && !self.IsLearner && len(voterNames(server)) == 1
}
