package kafka

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"geminga/test/harness"
)

func TestEachRoleMayDoOnlyWhatItIsGranted(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.Set("authenticationEnabled", "true"), harness.Set("authenticationProviders", "token"),
		harness.Set("authorizationEnabled", "true"), harness.Set("superUserRoles", "admin"), harness.Set("tokenSecretKey", "data:,"+loginKey))
	s.Token = loginToken(t, "admin", loginKey)
	as := func(role, namespace string) *kgo.Client {
		return loginClient(t, s.KafkaAddr(), kgo.SASL(plain.Auth{User: namespace, Pass: "token:" + loginToken(t, role, loginKey)}.AsMechanism()))
	}
	ctx, admin := t.Context(), kadm.NewClient(as("admin", "public/default"))
	offsetOn := func(topic string) (offsets kadm.Offsets) {
		offsets.AddOffset(topic, 0, 0, -1)
		return offsets
	}
	for _, topic := range []string{"open", "secret"} {
		_, err := admin.CreateTopic(ctx, 1, -1, nil, topic)
		if err = errors.Join(err, admin.CommitAllOffsets(ctx, "theirs", offsetOn(topic))); err != nil {
			t.Fatal(err)
		}
	}
	s.MustDo(t, http.MethodPut, "/admin/v2/tenants/other", `{"adminRoles":["neighbour"],"allowedClusters":["standalone"]}`)
	s.MustDo(t, http.MethodPut, "/admin/v2/namespaces/other/default", "")
	s.MustDo(t, http.MethodPost, "/admin/v2/persistent/public/default/open/permissions/writer", `["produce"]`)
	s.MustDo(t, http.MethodPost, "/admin/v2/persistent/public/default/open/permissions/reader", `["consume"]`)

	for role, want := range map[string]string{
		"stranger":  "[] []",
		"neighbour": "[] []",
		"writer":    "[open] [describe open list offsets open produce open]",
		"reader":    "[open] [commit open describe group describe open fetch offsets open list groups list offsets open]",
	} {
		client := as(role, "public/default")
		adm := kadm.NewClient(client)
		var allowed []string
		try := func(what string, errs ...error) {
			_, denied := errors.AsType[*kadm.AuthError](errors.Join(errs...))
			for _, refusal := range []error{kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed, kerr.ClusterAuthorizationFailed} {
				denied = denied || errors.Is(errors.Join(errs...), refusal)
			}
			if err := errors.Join(errs...); err == nil {
				allowed = append(allowed, what)
			} else if !denied {
				t.Errorf("%s, %s: %v", role, what, err)
			}
		}
		for _, topic := range []string{"open", "secret", "missing"} {
			described, err := adm.ListTopics(ctx, topic)
			try("describe "+topic, err, described.Error())
			ends, err := adm.ListEndOffsets(ctx, topic)
			try("list offsets "+topic, err, ends.Error())
			try("produce "+topic, sendOne(t, client, topic))
			try("commit "+topic, adm.CommitAllOffsets(ctx, role, offsetOn(topic)))
			_, err = adm.DescribeTopicConfigs(ctx, topic)
			try("describe configs "+topic, err)
			altered, err := adm.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: "retention.ms", Value: new("0")}}, topic)
			for _, a := range altered {
				err = errors.Join(err, a.Err)
			}
			try("alter "+topic, err)
			grown, err := adm.UpdatePartitions(ctx, 2, topic)
			try("grow "+topic, err, grown.Error())
			cut, err := adm.DeleteRecords(ctx, offsetOn(topic))
			try("delete records "+topic, err, cut.Error())
			_, err = adm.CreateTopic(ctx, 1, -1, nil, topic)
			try("create "+topic, err)
			_, err = adm.DeleteTopic(ctx, topic)
			try("delete "+topic, err)
		}
		_, err := adm.DescribeBrokerConfigs(ctx, 1)
		try("describe the broker", err)
		_, err = adm.DescribeGroups(ctx, "theirs")
		try("describe group", err)
		_, err = adm.DeleteGroup(ctx, "theirs")
		try("delete group", err)
		deleted, err := adm.DeleteOffsets(ctx, "theirs", kadm.TopicsSet{"secret": {0: {}}})
		try("delete offsets", err, deleted.Error())
		offsets, _ := adm.FetchOffsets(ctx, "theirs")
		for topic := range offsets {
			try("fetch offsets " + topic)
		}
		if groups, err := adm.ListGroups(ctx); err != nil || len(groups) > 0 {
			try("list groups", err)
		}
		listed, err := adm.ListTopics(ctx)
		slices.Sort(allowed)
		if got := fmt.Sprint(listed.Names(), allowed); err != nil || got != want {
			t.Errorf("%s: got %s, %v; want %s", role, got, err, want)
		}
	}

	neighbour := kadm.NewClient(as("neighbour", "other/default"))
	topics, topicsErr := neighbour.ListTopics(ctx)
	offsets, err := neighbour.FetchOffsets(ctx, "theirs")
	if err = errors.Join(err, topicsErr); err != nil || len(topics)+len(offsets) > 0 {
		t.Errorf("in its own namespace, another tenant sees %v and %v, %v", topics, offsets, err)
	}
}
