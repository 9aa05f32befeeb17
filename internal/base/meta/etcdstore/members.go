package etcdstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"geminga/internal/base/sleep"
)

var (
	// ErrNoSuchMember means that no one member has the name or id.
	ErrNoSuchMember = errors.New("no such metadata member")
	// ErrQuorumAtRisk means that a removal would leave too few live members.
	ErrQuorumAtRisk = errors.New("the metadata store would lose its quorum")
)

const (
	// surveyTimeout is how long a member has to count as reachable.
	surveyTimeout = 2 * time.Second
	// changeTimeout bounds one try at a change of membership. Raft drops a change,
	// with no answer, while another is under way.
	changeTimeout = time.Second
)

// Member describes one member of etcd.
type Member struct {
	// Name is empty until the member first runs.
	Name string `json:"name"`
	// ID is hexadecimal. A member that rejoins gets a new one.
	ID         string   `json:"id"`
	ClientURLs []string `json:"clientUrls"`
	PeerURLs   []string `json:"peerUrls"`
	Leader     bool     `json:"leader"`
	// Learner is true while the member copies the data and has no vote.
	Learner bool `json:"learner"`
	// Reachable is true if the member answered. Only then are the rest known.
	Reachable     bool   `json:"reachable"`
	Version       string `json:"version,omitempty"`
	DatabaseBytes int64  `json:"databaseBytes"`

	id        uint64
	reachedAt string
	hasLeader bool
}

func (m Member) label() string { return cmp.Or(m.Name, m.ID) }

// Members lists the members by name. Without a quorum it gives what one of them
// last knew.
func (s *Store) Members(ctx context.Context) ([]Member, error) {
	soon, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	list, err := s.listMembers(soon)
	if err != nil {
		if list = s.listMembersWithoutQuorum(ctx); list == nil {
			return nil, err
		}
	}
	return s.survey(ctx, list), nil
}

func (s *Store) listMembers(ctx context.Context, opts ...clientv3.OpOption) ([]*pb.Member, error) {
	return call(ctx, s, func(ctx context.Context) ([]*pb.Member, error) {
		resp, err := s.client.MemberList(ctx, opts...)
		return (*pb.MemberListResponse)(resp).GetMembers(), err
	})
}

func (s *Store) listMembersWithoutQuorum(ctx context.Context) (list []*pb.Member) {
	if s.addresses == nil {
		list, _ = s.listMembers(ctx, clientv3.WithSerializable())
		return list
	}
	for _, address := range s.addresses() {
		if s.onMember(ctx, address, func(ctx context.Context, l *link) error {
			resp, err := pb.NewClusterClient(l).MemberList(ctx, &pb.MemberListRequest{})
			list = resp.GetMembers()
			return err
		}) == nil {
			break
		}
	}
	return list
}

// onMember uses a connection of its own to one member.
func (s *Store) onMember(ctx context.Context, address string, use func(context.Context, *link) error) error {
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	l, err := s.dialer.connect(ctx, address)
	if err != nil {
		return err
	}
	defer l.close()
	return use(ctx, l)
}

// survey asks each member how it is.
func (s *Store) survey(ctx context.Context, list []*pb.Member) []Member {
	var addresses []string
	if s.addresses != nil {
		addresses = s.addresses()
	}
	members := make([]Member, len(list))
	for i, m := range list {
		members[i] = Member{
			Name: m.GetName(), ID: strconv.FormatUint(m.GetID(), 16), id: m.GetID(),
			ClientURLs: m.GetClientURLs(), PeerURLs: m.GetPeerURLs(), Learner: m.GetIsLearner(),
		}
		addresses = union(addresses, addressesOf(m.GetClientURLs()))
	}
	if s.dialer == nil {
		addresses = []string{""} // The client's own member is all that can be asked.
	}
	statuses := make([]*pb.StatusResponse, len(addresses))
	var asking sync.WaitGroup
	for i, address := range addresses {
		asking.Go(func() { statuses[i] = s.statusOf(ctx, address) })
	}
	asking.Wait()

	for i, status := range statuses {
		// An address may lead to another member than the one that advertised it.
		id := status.GetHeader().GetMemberId()
		if at := slices.IndexFunc(members, func(m Member) bool { return m.id == id }); at >= 0 {
			m := &members[at]
			m.Reachable, m.reachedAt, m.Version, m.DatabaseBytes = true, addresses[i], status.GetVersion(), status.GetDbSize()
			m.Leader, m.hasLeader = status.GetLeader() == id, status.GetLeader() != 0
		}
	}
	slices.SortFunc(members, func(a, b Member) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.id, b.id)) })
	return members
}

// statusOf returns nil for a member that does not answer.
func (s *Store) statusOf(ctx context.Context, address string) (status *pb.StatusResponse) {
	if s.dialer == nil {
		resp, _ := call(ctx, s, func(ctx context.Context) (*clientv3.StatusResponse, error) { return s.client.Status(ctx, address) })
		return (*pb.StatusResponse)(resp)
	}
	_ = s.onMember(ctx, address, func(_ context.Context, l *link) error {
		status = l.status
		return nil
	})
	return status
}

// RemoveMember removes the member with a name or an id. It refuses, with
// ErrQuorumAtRisk, unless a majority of the voters that would remain is working.
func (s *Store) RemoveMember(ctx context.Context, name string) error {
	list, err := s.listMembers(ctx)
	if err != nil {
		return fmt.Errorf("%w; a removal needs a quorum, so start more members, or use geminga meta recover", err)
	}
	members := s.survey(ctx, list)
	target, err := findMember(members, name)
	if err != nil {
		return err
	}
	return s.remove(ctx, members, target)
}

func findMember(members []Member, name string) (Member, error) {
	var found []Member
	var labels []string
	for _, m := range members {
		if m.label() == name || m.ID == name {
			found = append(found, m)
		}
		labels = append(labels, m.label())
	}
	switch len(found) {
	case 0:
		return Member{}, fmt.Errorf("%w: %q is none of %s", ErrNoSuchMember, name, strings.Join(labels, ", "))
	case 1:
		return found[0], nil
	}
	return Member{}, fmt.Errorf("%w: %d are named %q; give the id of one", ErrNoSuchMember, len(found), name)
}

// keeperAfter returns a working voter that would remain without target: the
// leader, if it can.
func keeperAfter(members []Member, target Member) (Member, error) {
	var working []Member
	var down []string
	for _, m := range members {
		switch {
		case m.Learner || m.id == target.id:
		case !m.hasLeader:
			down = append(down, m.label())
		case m.Leader:
			working = slices.Insert(working, 0, m)
		default:
			working = append(working, m)
		}
	}
	switch {
	case len(working) > len(down):
		return working[0], nil
	case len(down) == 0:
		return Member{}, fmt.Errorf("%w: %s is its only voting member", ErrQuorumAtRisk, target.label())
	}
	return Member{}, fmt.Errorf("%w: without %s, only %d of %d voting members would be working; first start or remove %s",
		ErrQuorumAtRisk, target.label(), len(working), len(working)+len(down), strings.Join(down, ", "))
}

// remove asks a member that stays, since the one that goes may never hear that
// the change took place.
func (s *Store) remove(ctx context.Context, members []Member, target Member) error {
	keeper, err := keeperAfter(members, target)
	if err != nil {
		return err
	}
	if s.dialer == nil {
		return refused("this store cannot reach its members one by one; open it with Dial")
	}
	if target.Leader {
		// If this fails, the others hold an election, which only takes longer.
		_ = s.onMember(ctx, target.reachedAt, func(ctx context.Context, l *link) error {
			_, err := pb.NewMaintenanceClient(l).MoveLeader(ctx, &pb.MoveLeaderRequest{TargetID: keeper.id})
			return err
		})
	}
	_, err = call(ctx, s, func(ctx context.Context) (struct{}, error) {
		l, err := s.dialer.connect(ctx, keeper.reachedAt)
		if err != nil {
			return struct{}{}, err
		}
		defer l.close()
		for {
			attempt, cancel := context.WithTimeout(ctx, changeTimeout)
			_, err := pb.NewClusterClient(l).MemberRemove(attempt, &pb.MemberRemoveRequest{ID: target.id})
			cancel()
			if err == nil || is(err, rpctypes.ErrMemberNotFound) {
				return struct{}{}, nil
			}
			if is(err, rpctypes.ErrPermissionDenied) || !sleep.For(ctx, pollInterval) {
				return struct{}{}, rpctypes.Error(err)
			}
		}
	})
	if errors.Is(err, rpctypes.ErrPermissionDenied) {
		return refused("etcd lets only a user with its root role remove a member")
	}
	return err
}
