package e2e

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/internal/base/audit"
	"geminga/test/harness"
)

const freezePath = "/admin/v2/brokers/configuration/automaticDeletionFrozen"

func (f *fixture) searchTrail(args ...string) (page audit.Page) {
	f.Helper()
	f.ok(json.Unmarshal([]byte(f.server.Run(f, append([]string{"audit", "--json"}, args...)...).Succeeds()), &page))
	return page
}

// deletionsBy returns the kinds that the metrics have counted for a cause.
func (f *fixture) deletionsBy(cause string) (kinds []string) {
	f.Helper()
	series := regexp.MustCompile(`geminga_deletions_total\{cause="` + cause + `".*kind="(.*)"\} [1-9]`)
	for _, match := range series.FindAllStringSubmatch(f.server.MustDo(f, "GET", "/metrics", ""), -1) {
		kinds = append(kinds, match[1])
	}
	return kinds
}

func TestAFreezeKeepsEverythingAndAThawIsAccountedFor(t *testing.T) {
	f := withRollover(t, harness.Set("managedLedgerMaxEntriesPerLedger", "2"))
	f.server.MustDo(t, "POST", freezePath+"/true", "")
	f.createSubscription(subscription)
	ledgers := f.fillLedgers(3, 0)
	total := len(slices.Concat(ledgers...))
	f.server.MustDo(t, "PUT", f.topicPath()+"-unused/partitions", "2")
	f.server.MustDo(t, "PUT", f.topicPath()+"-unwanted", "")
	f.server.MustDo(t, "POST", f.topicPath()+"/messageTTL?messageTTL=1", "")
	f.server.MustDo(t, "POST", "/admin/v2/namespaces/public/default/inactiveTopicPolicies",
		`{"deleteWhileInactive":true,"maxInactiveDurationSeconds":1,"inactiveTopicDeleteMode":"delete_when_no_subscriptions"}`)
	f.server.Kill(t)
	f.restart()

	// Requests and clients go on.
	equal(t, "partitions", f.server.Metric(t, "geminga_cluster_partitions"), 4)
	f.server.MustDo(t, "DELETE", f.topicPath()+"-unwanted", "")
	f.expect(f.subscribe(pulsar.ConsumerOptions{}), span(0, total)...)
	time.Sleep(3 * time.Second) // Long enough for all to fall due. A slow machine only proves less.
	f.server.MustDo(t, "POST", f.topicPath()+"/trim", "")
	equal(t, "backlog", f.stats().Subscriptions[subscription].MsgBacklog, int64(total))
	equal(t, "partitions", f.server.Metric(t, "geminga_cluster_partitions"), 3)
	equal(t, "frozen", f.server.Metric(t, "geminga_deletion_frozen"), 1)
	equal(t, "deletions", f.server.Metric(t, "geminga_deletions_total"), 1)
	equal(t, "requested", f.deletionsBy("request"), []string{"topic"})

	f.server.MustDo(t, "DELETE", freezePath, "")
	for cause, kind := range map[string]string{"ttl": "backlog", "retention": "messages", "inactivity": "topic"} {
		harness.Eventually(t, func() error { return differs(cause, f.deletionsBy(cause), []string{kind}) })
	}
	// A removal is counted before the catalog's cache has it, and a TTL's before its record is stored.
	harness.Eventually(t, func() error { return differs("partitions", f.server.Metric(t, "geminga_cluster_partitions"), 1) })
	harness.Eventually(t, func() error {
		var acts []string
		for _, e := range f.searchTrail("--name", "public/default/"+f.name, "--cause", "request,ttl,retention,inactivity", "--limit", "0").Events {
			acts = append(acts, fmt.Sprint(e.Cause, " ", strings.TrimPrefix(e.Name, f.topic), " ", e.Address != "", e.Policy != ""))
		}
		slices.Sort(acts)
		return differs("acts", slices.Compact(acts), []string{"inactivity -unused false true", "request -unwanted true false", "retention  false true", "ttl  false true"})
	})

	// The first of these was answered before the kill.
	thaw := f.searchTrail("--kind", "setting", "--limit", "1")
	freeze := f.searchTrail("--kind", "setting", "--before", thaw.Next)
	equal(t, "the freeze", []any{len(freeze.Events), freeze.Events[0].Name, freeze.Events[0].Details["value"]}, []any{1, "automaticDeletionFrozen", "true"})
}

func TestTheTrailShowsChangesWithoutSecrets(t *testing.T) {
	f := onSharedServer(t)
	namespace := f.useOwnNamespace()
	path := "/admin/v2/namespaces/" + namespace
	f.server.MustDo(t, "POST", path+"/messageTTL", "60")
	f.server.MustDo(t, "PUT", path+"/property/dbPassword/hunter2", "")
	f.server.MustDo(t, "PUT", path+"/properties", `{"apiToken":"hunter2","team":"\u001b[31m"}`)
	f.server.MustDo(t, "GET", path, "")
	f.server.Do(t, "POST", path+"/messageTTL", "-5")
	table := f.server.Run(t, "audit", "--name", namespace, "--since", "1h", "--actor", "127.0.0.1").Succeeds()
	if strings.Count(table, "\n") != 5 || !strings.Contains(table, "value=60") || strings.Contains(table, "hunter2") || strings.Contains(table, "\x1b") {
		t.Errorf("got\n%s", table)
	}

	f.server.MustDo(t, "DELETE", "/admin/v2/geminga/policies/lock", "")
	equal(t, "our own route", f.searchTrail("--kind", "policies").Events[0].Details["route"], "DELETE /admin/v2/geminga/policies/lock")
	f.server.Run(t, "audit", "--cause", "retension").Fails("retention")
	f.server.Run(t, "audit", "--since", "yesterday").Fails("90m")
	f.server.Run(t, "audit", "--before", "x").Fails("id of an event")
}
