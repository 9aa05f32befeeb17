package kafka_test

import (
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/golang-jwt/jwt/v5"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/base/auth"
	"geminga/internal/base/config"
	"geminga/internal/base/name"
	"geminga/internal/front/fronttest"
	"geminga/internal/topics/access"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/policy"
)

func TestAGroupTakesTheRightsOfASubscription(t *testing.T) {
	t.Parallel()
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
	n := fronttest.Start(t, fronttest.Options{Brokers: 1, Auth: judge, Access: access.Rules{Enforced: true}}).Nodes[0]
	ns, err := n.Catalog.Namespace(t.Context(), name.Default())
	must(err)
	open, secret := groupTopic(t, n, "open", 1), groupTopic(t, n, "secret", 1)
	grant := func(scope catalog.Scope, actions, subscriptions map[string][]string) {
		must(n.Catalog.ChangeGrants(t.Context(), scope, func(*access.Grants) *access.Grants { return access.NewGrants(actions, subscriptions) }),
			n.Catalog.Barrier(t.Context()))
	}
	grant(ns.Scope(), map[string][]string{"wide": {"consume"}, "writer": {"produce"}}, map[string][]string{"kept": {"wide"}})
	grant(open.Scope(), map[string][]string{"narrow": {"consume"}}, nil)
	as := func(role string) socket {
		token, err := jwt.NewWithClaims(jwt.SigningMethodHS256, jwt.MapClaims{"sub": role}).SignedString(key)
		must(err)
		s := openSocket(t, n)
		askAt[kmsg.Response](s, 1, &kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"})
		askAt[kmsg.Response](s, 1, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("\x00token\x00" + token)})
		return s
	}
	expect := func(what string, got int16, want *kerr.Error) {
		t.Helper()
		if kerr.TypedErrorForCode(got) != want {
			t.Errorf("%s: got %v, want %v", what, kerr.ErrorForCode(got), want)
		}
	}
	subscribe := func(s socket, id string, regex *string, names ...string) (resp *kmsg.ConsumerGroupHeartbeatResponse) {
		awaitGroup(t, "false", func() string {
			resp = askAt[*kmsg.ConsumerGroupHeartbeatResponse](s, 1, &kmsg.ConsumerGroupHeartbeatRequest{
				Group: id, MemberID: "m", RebalanceTimeoutMillis: 60_000, SubscribedTopicRegex: regex, SubscribedTopicNames: names,
			})
			return fmt.Sprint(kerr.IsRetriable(kerr.ErrorForCode(resp.ErrorCode)))
		})
		return resp
	}
	list := func(s socket) (ids []string) {
		awaitGroup(t, "0", func() string {
			resp := askAt[*kmsg.ListGroupsResponse](s, 5, &kmsg.ListGroupsRequest{})
			for _, g := range resp.Groups {
				ids = append(ids, g.Group)
			}
			return fmt.Sprint(resp.ErrorCode)
		})
		return ids
	}
	wide, narrow := as("wide"), as("narrow")

	if got := subscribe(narrow, "own", new(".*")); got.ErrorCode != 0 || len(got.Assignment.Topics) != 1 || got.Assignment.Topics[0].TopicID != open.ID {
		t.Errorf("a pattern, with a grant on one topic: %+v", got)
	}
	expect("another topic", subscribe(narrow, "other", nil, "secret").ErrorCode, kerr.TopicAuthorizationFailed)
	expect("a missing topic", subscribe(narrow, "other", nil, "missing").ErrorCode, kerr.TopicAuthorizationFailed)
	expect("a group that is granted", subscribe(wide, "kept", nil, "open").ErrorCode, nil)
	expect("a group that is granted to others", subscribe(narrow, "kept", nil, "open").ErrorCode, kerr.GroupAuthorizationFailed)

	expect("a group on a hidden topic", subscribe(wide, "hidden", nil, "secret").ErrorCode, nil)
	described := askAt[*kmsg.ConsumerGroupDescribeResponse](narrow, 1, &kmsg.ConsumerGroupDescribeRequest{Groups: []string{"hidden"}})
	expect("describing it", described.Groups[0].ErrorCode, kerr.TopicAuthorizationFailed)
	older := askAt[*kmsg.DescribeGroupsResponse](narrow, 5, &kmsg.DescribeGroupsRequest{Groups: []string{"hidden"}}).Groups[0].Members[0]
	if shown := string(older.ProtocolMetadata) + string(older.MemberAssignment); strings.Contains(shown, "secret") {
		t.Errorf("the older request shows %q", shown)
	}
	commit := &kmsg.OffsetCommitRequest{Group: "hidden", MemberID: "m", Generation: 1, Topics: []kmsg.OffsetCommitRequestTopic{
		{Topic: secret.Name.Local, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{}}},
	}}
	awaitGroup(t, "0", func() string {
		return fmt.Sprint(askAt[*kmsg.OffsetCommitResponse](wide, 9, commit).Topics[0].Partitions[0].ErrorCode)
	})
	askAt[kmsg.Response](wide, 1, &kmsg.ConsumerGroupHeartbeatRequest{Group: "hidden", MemberID: "m", MemberEpoch: -1})
	deletion := &kmsg.DeleteGroupsRequest{Groups: []string{"hidden"}}
	expect("deleting it", askAt[*kmsg.DeleteGroupsResponse](narrow, 2, deletion).Groups[0].ErrorCode, kerr.GroupAuthorizationFailed)
	expect("deleting it with the right", askAt[*kmsg.DeleteGroupsResponse](wide, 2, deletion).Groups[0].ErrorCode, nil)
	if got := fmt.Sprint(list(wide), list(narrow)); got != "[kept own] [own]" {
		t.Errorf("listed %s", got)
	}

	shutOut := func(s socket, id string) {
		t.Helper()
		ids := []string{id}
		for i, code := range []int16{
			subscribe(s, id, nil, "open").ErrorCode,
			askAt[*kmsg.JoinGroupResponse](s, 9, classicJoin(id)).ErrorCode,
			askAt[*kmsg.SyncGroupResponse](s, 5, &kmsg.SyncGroupRequest{Group: id}).ErrorCode,
			askAt[*kmsg.HeartbeatResponse](s, 4, &kmsg.HeartbeatRequest{Group: id}).ErrorCode,
			askAt[*kmsg.LeaveGroupResponse](s, 5, &kmsg.LeaveGroupRequest{Group: id}).ErrorCode,
			askAt[*kmsg.DescribeGroupsResponse](s, 6, &kmsg.DescribeGroupsRequest{Groups: ids}).Groups[0].ErrorCode,
			askAt[*kmsg.ConsumerGroupDescribeResponse](s, 1, &kmsg.ConsumerGroupDescribeRequest{Groups: ids}).Groups[0].ErrorCode,
			askAt[*kmsg.DeleteGroupsResponse](s, 2, &kmsg.DeleteGroupsRequest{Groups: ids}).Groups[0].ErrorCode,
		} {
			expect(fmt.Sprintf("request %d for %s", i, id), code, kerr.GroupAuthorizationFailed)
		}
		if ids := list(s); len(ids) > 0 {
			t.Errorf("listed %v", ids)
		}
	}
	shutOut(as("stranger"), "own")
	shutOut(as("writer"), "nonesuch")

	must(n.Catalog.ChangePolicies(t.Context(), ns.Scope(), func(*policy.Overrides) *policy.Overrides {
		return &policy.Overrides{SubscriptionAuthMode: new("Prefix")}
	}), n.Catalog.Barrier(t.Context()))
	shutOut(narrow, "own")
	expect("a group with the role's prefix", subscribe(narrow, "narrow-1", nil, "open").ErrorCode, nil)
	grant(open.Scope(), nil, nil)
	shutOut(narrow, "narrow-1")
}
