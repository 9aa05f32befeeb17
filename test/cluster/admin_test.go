package cluster

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
)

func adminThroughAnyBroker(f *fixture) {
	const partitions, messages = 6, 5
	plain := f.dealtFlows("admin", 1)
	for i, n := range f.brokers() {
		// Changes go through a broker that does not own the topic.
		f, fl := f.via(f.otherThan(n)), plain[i].create(quorums{})
		f.admin("PUT", fl.path()+"/subscription/made", "")
		fl.publish(messages)
		for _, asked := range f.brokers() {
			stats := decode[topicStats](f, asked.MustDo(f, "GET", fl.path()+"/stats", ""))
			got := []int{stats.MsgInCounter, len(stats.Publishers), stats.Subscriptions["made"].MsgBacklog}
			f.ok(differs("messages, producers and backlog, says "+asked.Name, got, []int{messages, 1, messages}))
		}
		f.expectSubscriptions(fl, "made")
		f.admin("DELETE", fl.path()+"/subscription/made", "")
		f.expectSubscriptions(fl)
		f.expectDeletion(fl, "")
	}

	whole := f.flow("admin/partitioned")
	f.admin("PUT", whole.path()+"/partitions", fmt.Sprint(partitions))
	f.admin("PUT", whole.path()+"/subscription/made", "")
	var parts flows
	for i := range partitions {
		parts = append(parts, f.flow(fmt.Sprint("admin/partitioned-partition-", i)).publish(messages))
	}
	owners := slices.Compact(slices.Sorted(slices.Values(f.owners(parts))))
	f.ok(differs("brokers with a partition", len(owners), len(f.brokers())))
	for _, n := range f.brokers() {
		stats := decode[struct {
			topicStats
			Partitions map[string]topicStats
		}](f, n.MustDo(f, "GET", whole.path()+"/partitioned-stats?perPartition=true", ""))
		got := []int{stats.MsgInCounter, stats.Subscriptions["made"].MsgBacklog}
		f.ok(differs("messages and backlog, says "+n.Name, got, []int{partitions * messages, partitions * messages}))
		for _, part := range parts {
			f.ok(differs("messages of "+part.topic, stats.Partitions[part.topic].MsgInCounter, messages))
		}
	}
	f.expectSubscriptions(whole, "made")
	f.via(f.otherThan(f.broker)).admin("DELETE", whole.path()+"/subscription/made", "")
	f.expectSubscriptions(whole)

	// A producer at any one broker keeps the whole topic.
	remote := f.ownedBy(f.otherThan(f.broker), parts)[0]
	for _, part := range parts {
		if part != remote {
			part.detach()
		}
	}
	whole.producer = remote.producer
	f.expectDeletion(whole, "/partitions")
}

func (f *fixture) expectSubscriptions(fl *flow, want ...string) {
	f.Helper()
	for _, n := range f.brokers() {
		got := decode[[]string](f, n.MustDo(f, "GET", fl.path()+"/subscriptions", ""))
		f.ok(differs("subscriptions, says "+n.Name, strings.Join(got, ","), strings.Join(want, ",")))
	}
}

// expectDeletion is for a flow whose producer is attached at another broker.
func (f *fixture) expectDeletion(fl *flow, suffix string) {
	f.Helper()
	if status, answer := f.server.Do(f, "DELETE", fl.path()+suffix, ""); status != http.StatusPreconditionFailed {
		f.Fatalf("deleting %s, which has a producer, gave %d %s", fl.topic, status, answer)
	}
	fl.detach()
	f.server.MustDo(f, "DELETE", fl.path()+suffix, "")
	for _, n := range f.brokers() {
		if status, answer := n.Do(f, "GET", fl.path()+"/subscriptions", ""); status != http.StatusNotFound {
			f.Fatalf("once %s is deleted, %s says %d %s", fl.topic, n.Name, status, answer)
		}
	}
}
