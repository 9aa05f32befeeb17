package admin

import (
	"context"
	"errors"
	"net/http"

	"geminga/internal/base/name"
	"geminga/internal/cluster/broker"
	"geminga/internal/topics/topic"
)

// inspect loads a topic and reads from it, again if an unload comes between.
func inspect[T any](ctx context.Context, b Broker, t name.Topic, read func(*topic.Topic) (T, error)) (result T, err error) {
	const attempts = 3
	for range attempts {
		var loaded *topic.Topic
		if loaded, err = b.Topic(ctx, t, false); err == nil {
			result, err = read(loaded)
		}
		if !errors.Is(err, topic.ErrClosed) {
			break
		}
	}
	return result, err
}

func (s *Server) stats(ctx context.Context, t name.Topic) (topic.Stats, error) {
	return inspect(ctx, s.opts.Broker, t, (*topic.Topic).Stats)
}

// statsOfOne is stats for the routes that take no partitioned topic's name.
func (s *Server) statsOfOne(ctx context.Context, t name.Topic) (topic.Stats, error) {
	stats, err := s.stats(ctx, t)
	if errors.Is(err, broker.ErrPartitioned) {
		err = fail(http.StatusNotFound, "%s is a partitioned topic; ask for its partitioned-stats, or name one partition", t)
	}
	return stats, err
}

// statsView says which lists a client wants left out.
type statsView struct{ noPublishers, noConsumers bool }

func (r *request) statsView() (statsView, error) {
	noPublishers, publishersErr := r.flag("excludePublishers", false)
	noConsumers, consumersErr := r.flag("excludeConsumers", false)
	return statsView{noPublishers, noConsumers}, errors.Join(publishersErr, consumersErr)
}

func (s *Server) getStats(ctx context.Context, r *request) (any, error) {
	view, err := r.statsView()
	if err != nil {
		return nil, err
	}
	found, err := s.opts.Catalog.ResolveFresh(ctx, r.topic)
	if err != nil {
		return nil, err
	}
	stats, err := s.statsOfOne(ctx, r.topic)
	return view.topic(stats, found.Topic.Created), err
}

func (s *Server) getPartitionedStats(ctx context.Context, r *request) (any, error) {
	view, viewErr := r.statsView()
	perPartition, flagErr := r.flag("perPartition", true)
	if err := errors.Join(viewErr, flagErr); err != nil {
		return nil, err
	}
	found, err := s.opts.Catalog.ResolveFresh(ctx, r.topic)
	if err != nil {
		return nil, err
	}
	if !found.Topic.Partitioned() || found.Partition >= 0 {
		return nil, fail(http.StatusNotFound, "Partitioned Topic not found: %s has no partitions; ask for its stats", r.topic)
	}
	partitions := mapSlice(found.Topic.Indexes(), r.topic.Partition)
	all, err := eachPartition(ctx, partitions, s.stats)
	if err != nil {
		return nil, err
	}
	result := partitionedStats{
		topicStats: view.topic(sumPartitions(all), found.Topic.Created),
		Metadata:   partitionedMetadata{len(partitions)},
		Partitions: map[string]topicStats{},
	}
	if perPartition {
		for i, stats := range all {
			result.Partitions[partitions[i].String()] = view.topic(stats, found.Topic.Created)
		}
	}
	return result, nil
}

// sumPartitions adds up partitions. A client attaches to each of them, so its
// attachments are merged by connection and name.
func sumPartitions(all []topic.Stats) (sum topic.Stats) {
	type client struct{ subscription, address, name string }
	producers, subscriptions, consumers := map[client]int{}, map[string]int{}, map[client]int{}
	for _, part := range all {
		sum.In.Add(part.In)
		sum.Out.Add(part.Out)
		sum.StorageBytes += part.StorageBytes
		sum.BacklogBytes += part.BacklogBytes
		sum.Segments = append(sum.Segments, part.Segments...)
		for _, p := range part.Producers {
			blank := topic.ProducerStats{ClientInfo: p.ClientInfo, ID: p.ID}
			findOrAdd(&sum.Producers, producers, client{"", p.Address, p.Name}, blank).In.Add(p.In)
		}
		for _, sub := range part.Subscriptions {
			blank := topic.SubscriptionStats{Name: sub.Name, Durable: sub.Durable, Properties: sub.Properties}
			total := findOrAdd(&sum.Subscriptions, subscriptions, sub.Name, blank)
			addSubscription(total, sub)
			for _, c := range sub.Consumers {
				blank := topic.ConsumerStats{ClientInfo: c.ClientInfo}
				addConsumer(findOrAdd(&total.Consumers, consumers, client{sub.Name, c.Address, c.Name}, blank), c)
			}
		}
	}
	return sum
}

// findOrAdd returns the element that index gives for key, first appending
// blank if there is none.
func findOrAdd[K comparable, V any](list *[]V, index map[K]int, key K, blank V) *V {
	if _, ok := index[key]; !ok {
		index[key] = len(*list)
		*list = append(*list, blank)
	}
	return &(*list)[index[key]]
}

func addSubscription(total *topic.SubscriptionStats, sub topic.SubscriptionStats) {
	if len(total.Consumers) == 0 {
		total.Type = sub.Type
	}
	total.Out.Add(sub.Out)
	total.Backlog += sub.Backlog
	total.BacklogBytes += sub.BacklogBytes
	total.Delayed += sub.Delayed
	total.Unacked += sub.Unacked
	total.Blocked = total.Blocked || sub.Blocked
}

func addConsumer(total *topic.ConsumerStats, c topic.ConsumerStats) {
	total.Out.Add(c.Out)
	total.Permits += c.Permits
	total.Unacked += c.Unacked
	total.Blocked = total.Blocked || c.Blocked
	if c.LastAck.After(total.LastAck) {
		total.LastAck = c.LastAck
	}
	if c.LastDelivery.After(total.LastDelivery) {
		total.LastDelivery = c.LastDelivery
	}
}

func (s *Server) getInternalStats(ctx context.Context, r *request) (any, error) {
	stats, err := s.statsOfOne(ctx, r.topic)
	return describeInternals(stats), err
}

func (s *Server) getLastMessageID(ctx context.Context, r *request) (any, error) {
	last, err := inspect(ctx, s.opts.Broker, r.topic, func(t *topic.Topic) (topic.LastMessage, error) { return t.LastMessageID(ctx) })
	_, partition := r.topic.SplitPartition()
	return map[string]int64{
		"ledgerId": last.ID.Ledger, "entryId": last.ID.Entry,
		"partitionIndex": int64(partition), "batchIndex": int64(last.BatchSize) - 1,
	}, err
}
