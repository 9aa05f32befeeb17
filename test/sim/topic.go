package sim

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"

	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/storage/ledger"
	"geminga/internal/storage/ledger/ledgerpb"
	"geminga/test/history"
)

const namespace = "public/sim"

// topic is one topic of the workload.
type topic struct {
	topicPlan

	mu sync.Mutex
	// quorums are all that its policies may have asked for.
	quorums []ledger.Quorums
	// The subscriptions that must exist at the end, and those that were deleted, by partition.
	lasting, removed map[string][]subscriptionPlan
	// untidy says that a late request may have brought a deleted subscription back.
	untidy         bool
	producers      []*producer
	kafkaProducers []*kafkaProducer
}

func (t *topic) partitionNames() []string {
	if t.partitions == 0 {
		return []string{t.name}
	}
	names := make([]string, t.partitions)
	for i := range names {
		names[i] = fmt.Sprintf("%s-partition-%d", t.name, i)
	}
	return names
}

// adminPath turns the name of a topic or a partition into its path.
func adminPath(name string) string { return strings.Replace(name, "://", "/", 1) }

// path is where the topic is created and deleted.
func (t *topic) path() string {
	if t.partitions == 0 {
		return adminPath(t.name)
	}
	return adminPath(t.name) + "/partitions"
}

func subscriptionName(partition, name string) string {
	return "subscription " + name + " of " + partition
}

func quorumsOf(r *ledgerpb.Ledger) ledger.Quorums {
	return ledger.Quorums{Ensemble: int(r.GetEnsembleSize()), Write: int(r.GetWriteQuorum()), Ack: int(r.GetAckQuorum())}
}

// keepsAll reports whether a late subscription holds the whole log during the storms.
func (t *topic) keepsAll() bool { return t.subscriptions[len(t.subscriptions)-1].late }

func (t *topic) locked(do func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	do()
}

func (t *topic) allows(q ledger.Quorums) (allowed bool) {
	t.locked(func() { allowed = slices.Contains(t.quorums, q) })
	return allowed
}

func persistence(q ledger.Quorums) map[string]int {
	return map[string]int{"bookkeeperEnsemble": q.Ensemble, "bookkeeperWriteQuorum": q.Write, "bookkeeperAckQuorum": q.Ack}
}

// create makes a topic with its policy and subscriptions, and starts its clients,
// which run until ctx ends.
func (o operator) create(ctx context.Context, plan topicPlan) (t *topic, tidy bool) {
	t = &topic{topicPlan: plan, lasting: map[string][]subscriptionPlan{}, removed: map[string][]subscriptionPlan{}, quorums: []ledger.Quorums{o.plan.quorums[0]}}
	var count any
	if t.partitions > 0 {
		count = t.partitions
	}
	ok, tidy := o.insist(http.MethodPut, t.path(), count, http.StatusConflict)
	if !ok {
		return t, false
	}
	o.history.Created(t.name)
	if t.policy != (ledger.Quorums{}) {
		t.quorums = []ledger.Quorums{t.policy}
		o.insist(http.MethodPost, adminPath(t.name)+"/persistence", persistence(t.policy), 0)
	}
	if t.deduplicated {
		o.insist(http.MethodPost, adminPath(t.name)+"/deduplicationEnabled", true, 0)
	}
	if t.compacted {
		o.insist(http.MethodPost, adminPath(t.name)+"/compactionThreshold", 20_000, 0)
	}
	o.foundGroups(ctx, t)
	for _, partition := range t.partitionNames() {
		if t.deduplicated {
			o.history.Deduplicate(partition)
		}
		if t.compacted {
			o.history.Compact(partition)
		}
		for _, sub := range t.subscriptions {
			o.subscribe(ctx, t, partition, sub)
			t.lasting[partition] = append(t.lasting[partition], sub)
		}
		for i := range t.producersEach {
			p := &producer{client: o.newClient(t, partition, fmt.Sprint("producer", i))}
			t.producers = append(t.producers, p)
			o.clients.Go(func() { p.stayAttached(ctx, p.attachment) })
		}
	}
	o.startKafka(ctx, t)
	return t, tidy
}

func (o operator) newClient(t *topic, partition, name string) client {
	return client{cluster: o.cluster, topic: t, partition: partition, name: name, rng: fork(o.rng)}
}

// subscribe creates a subscription, and starts its consumers unless they are to come late.
func (o operator) subscribe(ctx context.Context, t *topic, partition string, sub subscriptionPlan) (tidy bool) {
	ok := true
	if !sub.reader {
		if ok, tidy = o.insist(http.MethodPut, adminPath(partition)+"/subscription/"+sub.name, nil, http.StatusConflict); !ok {
			return false
		}
		o.history.Created(subscriptionName(partition, sub.name))
	}
	if !sub.reader || o.plan.retainsAll() {
		o.history.Owe(partition, sub.name, sub.order())
	}
	if !sub.late {
		o.consume(ctx, t, partition, sub)
	}
	return ok && tidy
}

func (o operator) consume(ctx context.Context, t *topic, partition string, sub subscriptionPlan) (started []*consumer) {
	for i := range sub.consumers {
		c := &consumer{client: o.newClient(t, partition, fmt.Sprint(sub.name, "-", i)), subscriptionPlan: sub}
		started = append(started, c)
		o.clients.Go(func() { c.stayAttached(ctx, c.attachment) })
	}
	return started
}

func (s subscriptionPlan) order() history.Order {
	switch s.kind {
	case pb.CommandSubscribe_Shared:
		return history.AnyOrder
	case pb.CommandSubscribe_Key_Shared:
		return history.KeyOrder
	}
	return history.LogOrder
}

// topicStats is the part of a partition's statistics that the checks read.
type topicStats struct {
	Subscriptions map[string]struct{ MsgBacklog, UnackedMessages int64 }
}

// inspect reads a partition's statistics, which loads it, and notes what exists.
func (o operator) inspect(t *topic, partition string, subs []subscriptionPlan) (stats topicStats, err error) {
	topicExists := o.history.Seeking(t.name)
	answers := map[string]func(bool){}
	for _, sub := range subs {
		answers[sub.name] = o.history.Seeking(subscriptionName(partition, sub.name))
	}
	if err = o.get(adminPath(partition)+"/stats", &stats); hasStatus(err, http.StatusNotFound) {
		topicExists(false)
	} else if err == nil {
		for name, answer := range answers {
			_, exists := stats.Subscriptions[name]
			answer(exists)
		}
	}
	return stats, err
}
