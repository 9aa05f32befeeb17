package kafka_test

import (
	"encoding/base64"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/golang-jwt/jwt/v5"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"geminga/internal/base/auth"
	"geminga/internal/base/config"
	"geminga/internal/base/name"
	"geminga/internal/cluster/group"
	"geminga/internal/front/fronttest"
	"geminga/internal/topics/access"
	"geminga/internal/topics/catalog"
)

func TestOffsets(t *testing.T) {
	c := fronttest.Start(t, fronttest.Options{Brokers: 2})
	n := c.Nodes[0]
	for local, partitions := range map[string]int{"parted": 3, "plain": 0} {
		if _, err := n.Catalog.CreateTopic(t.Context(), name.Topic{Domain: name.Persistent, Namespace: name.Default(), Local: local}, catalog.TopicSpec{Partitions: partitions}); err != nil {
			t.Fatal(err)
		}
	}
	adminAt := func(t *testing.T, version int16) *kadm.Client {
		versions := kversion.Stable()
		for key, newest := range map[kmsg.Key]int16{kmsg.OffsetCommit: 10, kmsg.OffsetFetch: 10, kmsg.FindCoordinator: 6} {
			versions.SetMaxKeyVersion(key.Int16(), min(version, newest))
		}
		client, err := kgo.NewClient(kgo.SeedBrokers(n.KafkaAddr), kgo.MaxVersions(versions))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(client.Close)
		return kadm.NewClient(client)
	}
	commit := func(t *testing.T, admin *kadm.Client, id string, offsets ...kadm.Offset) kadm.OffsetResponses {
		t.Helper()
		answers, err := admin.CommitOffsets(t.Context(), id, kadm.OffsetsList(offsets).Offsets())
		if err != nil {
			t.Fatal(err)
		}
		return answers
	}

	t.Run("every version, through a move", func(t *testing.T) {
		for version := int16(2); version <= 10; version++ {
			admin, id := adminAt(t, version), "g/"+strings.Repeat("é", int(version))
			want := kadm.Offset{Topic: "parted", Partition: 2, At: int64(version), LeaderEpoch: 4, Metadata: "\x00note"}
			if err := commit(t, admin, id, want, kadm.Offset{Topic: "plain", At: 1}).Error(); err != nil {
				t.Fatal(version, err)
			}
			if placed, err := n.Broker.FindCoordinator(t.Context(), name.Default(), group.ShardOf(id)); err != nil {
				t.Fatal(err)
			} else if version == 9 {
				other := slices.IndexFunc(c.Nodes, func(n *fronttest.Node) bool { return n.Name != placed.Name })
				c.Move(name.GroupLog(name.Default()).Partition(group.ShardOf(id)), c.Nodes[other])
			}
			if version < 6 {
				want.LeaderEpoch = -1
			}
			all, err := admin.FetchOffsets(t.Context(), id)
			got, _ := all.Lookup("parted", 2)
			if want.TopicID = got.TopicID; err != nil || len(all) != 2 || got.Err != nil || got.Offset != want {
				t.Fatalf("version %d: got %+v, %v", version, all, err)
			}
		}
	})

	t.Run("refusals and deletion", func(t *testing.T) {
		admin := adminAt(t, 9)
		answers := commit(t, admin, "h", kadm.Offset{Topic: "parted", At: 5}, kadm.Offset{Topic: "plain", At: 6},
			kadm.Offset{Topic: "parted", Partition: 1, Metadata: strings.Repeat("x", 4097)}, kadm.Offset{Topic: "parted", Partition: 3}, kadm.Offset{Topic: "missing"})
		for i, want := range []error{nil, kerr.OffsetMetadataTooLarge, nil, kerr.UnknownTopicOrPartition} {
			if got := answers["parted"][int32(i)].Err; !errors.Is(got, want) {
				t.Errorf("partition %d: got %v, want %v", i, got, want)
			}
		}
		if got := answers["missing"][0].Err; !errors.Is(got, kerr.UnknownTopicOrPartition) {
			t.Error(got)
		}
		if deleted, err := admin.DeleteOffsets(t.Context(), "h", kadm.TopicsSet{"plain": {0: {}}}); err != nil || deleted["plain"][0] != nil {
			t.Fatal(deleted, err)
		}
		if all, err := admin.FetchOffsets(t.Context(), "h"); err != nil || len(all) != 1 || len(all["parted"]) != 1 || all["parted"][0].At != 5 {
			t.Fatal(all, err)
		}
		if _, err := admin.DeleteOffsets(t.Context(), "nobody", kadm.TopicsSet{"plain": {0: {}}}); !errors.Is(err, kerr.GroupIDNotFound) {
			t.Fatal(err)
		}
	})

	t.Run("named partitions, at the right broker and the wrong one", func(t *testing.T) {
		commit(t, adminAt(t, 9), "named", kadm.Offset{Topic: "parted", At: 7})
		req := &kmsg.OffsetFetchRequest{Group: "named", Topics: []kmsg.OffsetFetchRequestTopic{
			{Topic: "parted", Partitions: []int32{0, 0, 1}}, {Topic: "missing", Partitions: []int32{0}},
		}}
		placed, err := n.Broker.FindCoordinator(t.Context(), name.Default(), group.ShardOf("named"))
		if err != nil {
			t.Fatal(err)
		}
		for _, at := range c.Nodes {
			if _, err := at.Broker.Brokers(t.Context()); err != nil { // It has then heard of the move.
				t.Fatal(err)
			}
			resp := exchange(openSocket(t, at), frameOf(req, 1), &kmsg.OffsetFetchResponse{Version: 1})
			parted, missing := resp.Topics[0].Partitions, resp.Topics[1].Partitions[0]
			if at.Name != placed.Name {
				if missing.ErrorCode != kerr.NotCoordinator.Code {
					t.Errorf("the wrong broker says %+v", resp)
				}
			} else if len(parted) != 2 || parted[0].Offset != 7 || parted[1].Offset != -1 || missing.Offset != -1 || missing.ErrorCode != 0 {
				t.Errorf("got %+v", resp)
			}
		}
	})

	t.Run("no coordinator for transactions", func(t *testing.T) {
		req := &kmsg.FindCoordinatorRequest{CoordinatorKey: "t", CoordinatorType: 1}
		resp := exchange(openSocket(t, n), frameOf(req, 2), &kmsg.FindCoordinatorResponse{Version: 2})
		if err := kerr.ErrorForCode(resp.ErrorCode); err == nil || kerr.IsRetriable(err) || !strings.Contains(*resp.ErrorMessage, "not supported") {
			t.Fatalf("got %+v", resp)
		}
	})
}

func TestOffsetsTakeRightsOnGroupAndTopic(t *testing.T) {
	must := func(errs ...error) {
		t.Helper()
		if err := errors.Join(errs...); err != nil {
			t.Fatal(err)
		}
	}
	key := []byte("a key that is long enough for HS256")
	settings, _, err := config.Load(config.Standalone, config.Sources{Sets: []string{
		"authenticationEnabled=true", "authenticationProviders=token", "tokenSecretKey=data:;base64," + base64.StdEncoding.EncodeToString(key),
	}})
	judge, judgeErr := auth.New(settings.Auth, slog.New(slog.DiscardHandler))
	must(err, judgeErr)
	n := fronttest.Start(t, fronttest.Options{Brokers: 1, Auth: judge, Access: access.Rules{Enforced: true, SuperRoles: []string{"root"}}}).Nodes[0]
	open := groupTopic(t, n, "open", 1)
	groupTopic(t, n, "secret", 1)
	must(n.Catalog.ChangeGrants(t.Context(), open.Scope(), func(g *access.Grants) *access.Grants { return access.WithActions(g, "ann", []string{"consume"}) }))
	commitAs := func(role string, at int64) (s socket, codes []int16) {
		token, err := jwt.NewWithClaims(jwt.SigningMethodHS256, jwt.MapClaims{"sub": role}).SignedString(key)
		must(err)
		s = openSocket(t, n)
		askAt[kmsg.Response](s, 1, &kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"})
		askAt[kmsg.Response](s, 1, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("\x00token\x00" + token)})
		partitions := []kmsg.OffsetCommitRequestTopicPartition{{Offset: at}}
		req := &kmsg.OffsetCommitRequest{Group: "g", Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{
			{Topic: "open", Partitions: partitions}, {Topic: "secret", Partitions: partitions},
		}}
		for codes == nil || slices.Contains(codes, kerr.CoordinatorLoadInProgress.Code) { // The socket has a deadline.
			answers := askAt[*kmsg.OffsetCommitResponse](s, 7, req).Topics
			codes = []int16{answers[0].Partitions[0].ErrorCode, answers[1].Partitions[0].ErrorCode}
		}
		return s, codes
	}
	noTopic, noGroup := kerr.TopicAuthorizationFailed.Code, kerr.GroupAuthorizationFailed.Code
	root, rootCodes := commitAs("root", 1)
	ann, annCodes := commitAs("ann", 2)
	stranger, strangerCodes := commitAs("stranger", 3)
	if got := slices.Concat(rootCodes, annCodes, strangerCodes); !slices.Equal(got, []int16{0, 0, 0, noTopic, noGroup, noGroup}) {
		t.Fatalf("the commits got %v", got)
	}
	deleted := askAt[*kmsg.OffsetDeleteResponse](ann, 0, &kmsg.OffsetDeleteRequest{Group: "g", Topics: []kmsg.OffsetDeleteRequestTopic{
		{Topic: "secret", Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{}}},
	}})
	named := askAt[*kmsg.OffsetFetchResponse](ann, 5, &kmsg.OffsetFetchRequest{Group: "g", Topics: []kmsg.OffsetFetchRequestTopic{{Topic: "secret", Partitions: []int32{0}}}})
	if p := named.Topics[0].Partitions[0]; deleted.Topics[0].Partitions[0].ErrorCode != noTopic || p.ErrorCode != noTopic || p.Offset != -1 {
		t.Fatalf("got %+v and %+v", deleted, named)
	}
	for s, want := range map[socket][]int64{root: {2, 1}, ann: {2}, stranger: nil} {
		var got []int64
		for _, topic := range askAt[*kmsg.OffsetFetchResponse](s, 5, &kmsg.OffsetFetchRequest{Group: "g"}).Topics {
			got = append(got, topic.Partitions[0].Offset)
		}
		if !slices.Equal(got, want) {
			t.Errorf("got the offsets %v, want %v", got, want)
		}
	}
}
