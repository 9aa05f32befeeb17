package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/base/name"
	"geminga/internal/cluster/group"
	"geminga/internal/front/fronttest"
	"geminga/internal/topics/catalog"
)

func groupClient(t *testing.T, n *fronttest.Node, opts ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(n.KafkaAddr), kgo.MetadataMinAge(50 * time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }),
	}, opts...)...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return client
}

func groupTopic(t *testing.T, n *fronttest.Node, local string, partitions int) catalog.Topic {
	t.Helper()
	created, err := n.Catalog.CreateTopic(t.Context(), name.Topic{Domain: name.Persistent, Namespace: name.Default(), Local: local}, catalog.TopicSpec{Partitions: partitions})
	if err != nil {
		t.Fatal(err)
	}
	return created
}

// awaitGroup polls until got returns what is wanted.
func awaitGroup(t *testing.T, want string, got func() string) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(50 * time.Millisecond) {
		last := got()
		if last == want {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("got %s, want %s", last, want)
		}
	}
}

// holdings is who holds which partition, as the clients of one group see it.
type holdings struct {
	t      *testing.T
	mu     sync.Mutex
	owners map[string]string
}

func (h *holdings) member(n *fronttest.Node, member string, opts ...kgo.Opt) *kgo.Client {
	note := func(holds bool) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
			h.mu.Lock()
			defer h.mu.Unlock()
			for topic, indexes := range partitions {
				for _, index := range indexes {
					key := fmt.Sprint(topic, "/", index)
					if other := h.owners[key]; holds && other != "" && other != member {
						h.t.Errorf("%s was given %s, which %s holds", member, key, other)
					}
					if holds {
						h.owners[key] = member
					} else if h.owners[key] == member {
						delete(h.owners, key)
					}
				}
			}
		}
	}
	return groupClient(h.t, n, append([]kgo.Opt{
		kgo.ClientID(member), kgo.HeartbeatInterval(100 * time.Millisecond),
		kgo.OnPartitionsAssigned(note(true)), kgo.OnPartitionsRevoked(note(false)), kgo.OnPartitionsLost(note(false)),
	}, opts...)...)
}

func (h *holdings) String() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	counts := map[string]int{}
	for _, member := range h.owners {
		counts[member]++
	}
	return fmt.Sprint(counts)
}

func TestGroupMembersShareATopicUnderEachProtocol(t *testing.T) {
	t.Parallel()
	c := fronttest.Start(t, fronttest.Options{Brokers: 2})
	n := c.Nodes[0]
	admin := kadm.NewClient(groupClient(t, n))
	for id, opts := range map[string][]kgo.Opt{
		"eager":       {kgo.Balancers(kgo.RangeBalancer())},
		"cooperative": {kgo.Balancers(kgo.CooperativeStickyBalancer())},
		"uniform":     {kgo.Balancers(kgo.CooperativeStickyBalancer()), kgo.ServerSideBalancer()},
		"range":       {kgo.Balancers(kgo.RangeBalancer()), kgo.ServerSideBalancer()},
	} {
		t.Run(id, func(t *testing.T) {
			t.Parallel()
			ctx, h, kind := t.Context(), &holdings{t: t, owners: map[string]string{}}, "classic"
			if len(opts) > 1 {
				kind = "consumer"
			}
			groupTopic(t, n, id, 4)
			opts = append(opts, kgo.ConsumerGroup(id), kgo.ConsumeTopics(id))
			a := h.member(n, "a", opts...)
			awaitGroup(t, "map[a:4]", h.String)
			b := h.member(c.Nodes[1], "b", opts...)
			awaitGroup(t, "map[a:2 b:2]", h.String)

			awaitGroup(t, fmt.Sprintf("Stable consumer 2 [%s] <nil>", id), func() string {
				described, err := admin.DescribeGroups(ctx, id)
				d := described[id]
				return fmt.Sprint(d.State, " ", d.ProtocolType, " ", len(d.Members), " ", d.AssignedPartitions().Topics(), " ", errors.Join(err, d.Err))
			})
			described, err := admin.DescribeConsumerGroups(ctx, id)
			if d := described[id]; err != nil || kind == "classic" && !errors.Is(d.Err, kerr.GroupIDNotFound) ||
				kind == "consumer" && (d.AssignorName != id || len(d.Members) != 2 || len(d.Members[0].Assignment[id]) != 2) {
				t.Errorf("described as %+v, %v", d, err)
			}
			expectListed := func(want bool, kind, state string) {
				awaitGroup(t, fmt.Sprint(want, nil), func() string {
					groups, err := admin.ListGroupsByType(ctx, []string{kind}, state)
					return fmt.Sprint(slices.Contains(groups.Groups(), id), err)
				})
			}
			expectListed(true, kind, "stable")
			expectListed(false, kind, "Empty")
			expectListed(false, "share", "Stable")
			if _, err := admin.DeleteGroup(ctx, id); !errors.Is(err, kerr.NonEmptyGroup) {
				t.Errorf("deleting a group with members: %v", err)
			}

			a.Close()
			b.Close()
			expectListed(true, kind, "Empty")
			for _, want := range []error{nil, kerr.GroupIDNotFound} {
				if _, err := admin.DeleteGroup(ctx, id); !errors.Is(err, want) {
					t.Errorf("deleting: got %v, want %v", err, want)
				}
			}
		})
	}
}

func TestAPatternFollowsTopicsAsTheyComeGrowAndGo(t *testing.T) {
	t.Parallel()
	n := fronttest.Start(t, fronttest.Options{Brokers: 1}).Nodes[0]
	client, ctx := groupClient(t, n), t.Context()
	first := groupTopic(t, n, "log-a", 2)
	groupTopic(t, n, "catalog-a", 1)
	req := kmsg.NewPtrConsumerGroupHeartbeatRequest()
	req.Group, req.MemberID, req.RebalanceTimeoutMillis = "g", "m", 60_000
	for _, bad := range []string{"(", `log)|(.*`, `(?=a)`, "(abcdef){1000}"} {
		req.SubscribedTopicRegex = &bad
		if resp, err := req.RequestWith(ctx, client); err != nil || resp.ErrorCode != kerr.InvalidRegularExpression.Code {
			t.Fatalf("%q: got %+v, %v", bad, resp, err)
		}
	}
	req.SubscribedTopicRegex = new("log-.*")
	beat := func() string {
		resp, err := req.RequestWith(ctx, client)
		if err != nil || resp.ErrorCode != 0 {
			t.Fatalf("got %+v, %v", resp, err)
		}
		req.MemberEpoch, req.SubscribedTopicRegex, req.RebalanceTimeoutMillis = resp.MemberEpoch, nil, -1
		if resp.Assignment != nil {
			req.Topics = []kmsg.ConsumerGroupHeartbeatRequestTopic{}
			for _, topic := range resp.Assignment.Topics {
				req.Topics = append(req.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: topic.TopicID, Partitions: topic.Partitions})
			}
		}
		counts := map[int]bool{}
		for _, topic := range req.Topics {
			counts[len(topic.Partitions)] = true
		}
		return fmt.Sprint(slices.Sorted(maps.Keys(counts)))
	}
	awaitGroup(t, "[2]", beat)
	groupTopic(t, n, "log-plain", 0)
	awaitGroup(t, "[1 2]", beat)
	if err := n.Catalog.GrowTopic(ctx, first.Name, 5); err != nil {
		t.Fatal(err)
	}
	awaitGroup(t, "[1 5]", beat)
	if _, err := kadm.NewClient(client).DeleteTopic(ctx, "log-a"); err != nil {
		t.Fatal(err)
	}
	awaitGroup(t, "[1]", beat)

	// An empty pattern, or list of partitions, is not one that was left out.
	req.SubscribedTopicRegex = new("")
	awaitGroup(t, "[] Stable", func() string {
		held := beat()
		described, _ := kadm.NewClient(client).DescribeConsumerGroups(ctx, "g")
		return held + " " + described["g"].State
	})
}

// askAt sends a request of one version over a bare socket.
func askAt[R kmsg.Response](s socket, version int16, req kmsg.Request) R {
	s.t.Helper()
	_, err := s.Write(frameOf(req, version))
	resp, body := req.ResponseKind(), s.readFrame()[4:]
	if resp.IsFlexible() {
		body = body[1:]
	}
	if err := errors.Join(err, resp.ReadFrom(body)); err != nil {
		s.t.Fatal(err)
	}
	return resp.(R)
}

func classicJoin(id string) *kmsg.JoinGroupRequest {
	return &kmsg.JoinGroupRequest{
		Group: id, SessionTimeoutMillis: 600_000, RebalanceTimeoutMillis: 600_000, ProtocolType: "connect",
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "p", Metadata: []byte("offer")}},
	}
}

// joinWhenLoaded tries again while the coordinator loads.
func joinWhenLoaded(s socket, version int16, req *kmsg.JoinGroupRequest) (resp *kmsg.JoinGroupResponse) {
	awaitGroup(s.t, "false", func() string {
		resp = askAt[*kmsg.JoinGroupResponse](s, version, req)
		return fmt.Sprint(kerr.IsRetriable(kerr.ErrorForCode(resp.ErrorCode)))
	})
	return resp
}

func TestEveryVersionOfTheClassicProtocol(t *testing.T) {
	t.Parallel()
	n := fronttest.Start(t, fronttest.Options{Brokers: 1}).Nodes[0]
	for version := range int16(10) {
		t.Run(fmt.Sprint(version), func(t *testing.T) {
			s, id := openSocket(t, n), fmt.Sprint("g", version)
			join := classicJoin(id)
			joined := joinWhenLoaded(s, version, join)
			if (joined.ErrorCode == kerr.MemberIDRequired.Code) != (version >= 4) {
				t.Fatalf("got %+v", joined)
			}
			if version >= 4 {
				join.MemberID = joined.MemberID
				joined = joinWhenLoaded(s, version, join)
			}
			member := joined.MemberID
			if joined.ErrorCode != 0 || joined.LeaderID != member || *joined.Protocol != "p" || string(joined.Members[0].ProtocolMetadata) != "offer" {
				t.Fatalf("got %+v", joined)
			}
			synced := askAt[*kmsg.SyncGroupResponse](s, min(version, 5), &kmsg.SyncGroupRequest{
				Group: id, MemberID: member, Generation: 1, GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: member, MemberAssignment: []byte("task")}},
			})
			describe := func() kmsg.DescribeGroupsResponseGroup {
				return askAt[*kmsg.DescribeGroupsResponse](s, min(version, 6), &kmsg.DescribeGroupsRequest{Groups: []string{id}}).Groups[0]
			}
			if d := describe(); string(synced.MemberAssignment) != "task" || d.Protocol != "p" || d.Members[0].ClientHost != "/127.0.0.1" {
				t.Fatalf("got %+v and %+v", synced, d)
			}
			for _, want := range []int16{0, kerr.UnknownMemberID.Code} {
				beat := askAt[*kmsg.HeartbeatResponse](s, min(version, 4), &kmsg.HeartbeatRequest{Group: id, MemberID: member, Generation: 1})
				left := askAt[*kmsg.LeaveGroupResponse](s, min(version, 5), &kmsg.LeaveGroupRequest{Group: id, MemberID: member, Members: []kmsg.LeaveGroupRequestMember{{MemberID: member}}})
				if version >= 3 {
					left.ErrorCode = left.Members[0].ErrorCode
				}
				if beat.ErrorCode != want || left.ErrorCode != want {
					t.Errorf("got %+v and %+v, want %d", beat, left, want)
				}
			}
			listed := askAt[*kmsg.ListGroupsResponse](s, min(version, 5), &kmsg.ListGroupsRequest{})
			deleted := askAt[*kmsg.DeleteGroupsResponse](s, min(version, 3), &kmsg.DeleteGroupsRequest{Groups: []string{id}})
			if len(listed.Groups) != 1 || listed.Groups[0].ProtocolType != "connect" || deleted.Groups[0].ErrorCode != 0 {
				t.Errorf("got %+v and %+v", listed, deleted)
			}
			if d := describe(); d.State != "Dead" || (d.ErrorCode == kerr.GroupIDNotFound.Code) != (version >= 6) {
				t.Errorf("once deleted, got %+v", d)
			}
		})
	}
}

func TestAMovedCoordinatorKeepsItsMembersAndReleasesThoseWhoWait(t *testing.T) {
	t.Parallel()
	c := fronttest.Start(t, fronttest.Options{Brokers: 2})
	ctx, client := t.Context(), groupClient(t, c.Nodes[0])
	groupTopic(t, c.Nodes[0], "t", 2)
	join := classicJoin("g")
	join.InstanceID = new("one")
	joined, err := join.RequestWith(ctx, client)
	if err != nil || joined.ErrorCode != 0 {
		t.Fatalf("got %+v, %v", joined, err)
	}
	sync := &kmsg.SyncGroupRequest{
		Group: "g", MemberID: joined.MemberID, Generation: joined.Generation,
		GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: joined.MemberID, MemberAssignment: []byte("task")}},
	}
	assignment := func() string {
		resp, err := sync.RequestWith(ctx, client)
		if err != nil {
			return err.Error()
		}
		return fmt.Sprint(resp.ErrorCode, " ", string(resp.MemberAssignment))
	}
	awaitGroup(t, "0 task", assignment)

	placed, err := c.Nodes[0].Broker.FindCoordinator(ctx, name.Default(), group.ShardOf("g"))
	if err != nil {
		t.Fatal(err)
	}
	from := c.Nodes[slices.IndexFunc(c.Nodes, func(n *fronttest.Node) bool { return n.Name == placed.Name })]
	waiter := openSocket(t, from)
	if _, err := waiter.Write(frameOf(classicJoin("g"), 1)); err != nil {
		t.Fatal(err)
	}
	awaitGroup(t, fmt.Sprint(kerr.RebalanceInProgress.Code, " "), assignment)

	client = groupClient(t, c.Nodes[1-slices.Index(c.Nodes, from)])
	from.Stop()
	refused := kmsg.JoinGroupResponse{Version: 1}
	if err := refused.ReadFrom(waiter.readFrame()[4:]); err != nil || refused.ErrorCode != kerr.NotCoordinator.Code {
		t.Errorf("the join that waited got %+v, %v", refused, err)
	}
	sync.GroupAssignment = nil
	awaitGroup(t, "0 task", assignment)
}
