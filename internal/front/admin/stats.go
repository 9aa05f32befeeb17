package admin

import (
	"context"
	"errors"
	"net"
	"net/http"
	"slices"
	"strconv"
	"time"

	"geminga/internal/topics/access"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/topic"
)

var statsFlags = []string{"getEarliestTimeInBacklog", "excludePublishers", "excludeConsumers"}

var statsRoutes = slices.Concat([]route{
	on("GET", topicPath+"/stats", access.Lookup, (*Server).getStats, "Get a topic's statistics").query(statsFlags...).gives(topicStats{}),
	on("GET", topicPath+"/partitioned-stats", access.Lookup, (*Server).getPartitionedStats, "Get a partitioned topic's statistics").
		query(slices.Concat(statsFlags, []string{"perPartition"})...).gives(partitionedStats{}),
}, internalsRoutes)

// briefStats is for a partition's subscriptions and consumers, and may leave out costly figures.
func briefStats() errand[topicStats] {
	return errand[topicStats]{
		method: http.MethodGet, path: "/stats",
		here: func(_ context.Context, t *topic.Topic) (topicStats, error) {
			stats, err := t.Stats()
			return describeTopic(stats, time.Time{}), err
		},
	}
}

// fullStats reads a partition's statistics, with every list.
func (s *Server) fullStats(found catalog.Resolved, view statsView) errand[topicStats] {
	return errand[topicStats]{
		method: http.MethodGet, path: "/stats?getEarliestTimeInBacklog=" + strconv.FormatBool(view.backlogTimes),
		here: func(ctx context.Context, t *topic.Topic) (topicStats, error) {
			stats, err := t.DetailedStats(ctx)
			if err != nil {
				return topicStats{}, err
			}
			out := describeTopic(stats, found.Topic.Created)
			out.offloadStats, _ = s.describeOffload(t.Name(), stats)
			out.OwnerBroker = brokerID(s.opts.WebURL)
			if err = out.countGaps(t); err == nil && view.backlogTimes {
				err = out.dateBacklogs(ctx, t)
			}
			return out, err
		},
	}
}

func (s *topicStats) countGaps(t *topic.Topic) error {
	acked, err := t.AckedRanges(0)
	for subName, sub := range s.Subscriptions {
		sub.AckedRanges = acked[subName].Count
		s.Subscriptions[subName], s.AckedRanges = sub, s.AckedRanges+sub.AckedRanges
	}
	return err
}

// noBacklog is the start and the age of a backlog that is empty. If they were not asked
// for, Pulsar gives it for the age, and 0 for the start.
const noBacklog = -1

func (s *topicStats) dateBacklogs(ctx context.Context, t *topic.Topic) error {
	s.BacklogStart = noBacklog
	for subName, sub := range s.Subscriptions {
		start, err := t.BacklogStart(ctx, subName)
		if err != nil {
			return err
		}
		if sub.BacklogStart = noBacklog; !start.IsZero() {
			sub.BacklogStart, sub.BacklogAge = start.UnixMilli(), int64(max(0, time.Since(start)/time.Second))
		}
		s.Subscriptions[subName] = sub
		s.BacklogStart, s.BacklogAge = earlier(s.BacklogStart, sub.BacklogStart), max(s.BacklogAge, sub.BacklogAge)
	}
	return nil
}

// earlier prefers a time to noBacklog, and that to 0.
func earlier(a, b int64) int64 {
	if a > 0 && b > 0 || a <= 0 && b <= 0 {
		return min(a, b)
	}
	return max(a, b)
}

// resolveWhole is for the routes that need a partitioned topic's name.
func (s *Server) resolveWhole(ctx context.Context, r *request) (catalog.Resolved, error) {
	found, err := s.resolveForReading(ctx, r.topic)
	if err == nil && !isWhole(found) {
		err = fail(http.StatusNotFound, "Partitioned Topic not found: %s has no partitions; use the route for a plain topic", r.topic)
	}
	return found, err
}

// resolveOne is for the routes that answer a partitioned topic's name with a refusal.
func (s *Server) resolveOne(ctx context.Context, r *request, refusal int) (catalog.Resolved, error) {
	found, err := s.resolveForReading(ctx, r.topic)
	if err == nil && isWhole(found) {
		err = fail(refusal, "%s is a partitioned topic; ask for its partitioned-stats, or name one partition", r.topic)
	}
	return found, err
}

// statsView says what a client wants left out, or added. Backlogs are always precise
// and have their sizes, so the flags for that need no heed.
type statsView struct{ noPublishers, noConsumers, backlogTimes bool }

func (r *request) statsView() (statsView, error) {
	noPublishers, publishersErr := r.flag("excludePublishers", false)
	noConsumers, consumersErr := r.flag("excludeConsumers", false)
	backlogTimes, timesErr := r.flag("getEarliestTimeInBacklog", false)
	return statsView{noPublishers, noConsumers, backlogTimes}, errors.Join(publishersErr, consumersErr, timesErr)
}

// trim changes its argument's subscriptions.
func (v statsView) trim(stats topicStats) topicStats {
	if v.noPublishers {
		stats.Publishers = []publisherStats{}
	}
	if v.noConsumers {
		for subName, sub := range stats.Subscriptions {
			sub.Consumers = []consumerStats{}
			stats.Subscriptions[subName] = sub
		}
	}
	return stats
}

func (s *Server) getStats(ctx context.Context, r *request) (any, error) {
	view, err := r.statsView()
	if err != nil {
		return nil, err
	}
	found, err := s.resolveOne(ctx, r, http.StatusNotFound)
	if err != nil {
		return nil, err
	}
	stats, err := s.fullStats(found, view).run(ctx, s, r, r.topic)
	return view.trim(stats), err
}

func (s *Server) getPartitionedStats(ctx context.Context, r *request) (any, error) {
	view, viewErr := r.statsView()
	perPartition, flagErr := r.flag("perPartition", true)
	if err := errors.Join(viewErr, flagErr); err != nil {
		return nil, err
	}
	found, err := s.resolveWhole(ctx, r)
	if err != nil {
		return nil, err
	}
	partitions := partitionsOf(found)
	all, err := s.fullStats(found, view).runAll(ctx, s, r, partitions)
	if err != nil {
		return nil, err
	}
	result := partitionedStats{
		topicStats: view.trim(sumPartitions(all, found.Topic.Created)),
		Metadata:   describeLayout(found.Topic),
		Partitions: map[string]topicStats{},
	}
	if perPartition {
		result.Partitions = byPartition(partitions, mapSlice(all, view.trim))
	}
	return result, nil
}

// attachment identifies a producer or consumer across partitions. Its client has
// another port at each broker, so namesakes on one host are told apart by rank.
type attachment struct {
	subscription, host, name string
	rank                     int
}

// namesakes counts those of one partition.
type namesakes map[attachment]int

func (n namesakes) next(subscription, clientName string, c clientInfo) attachment {
	host, _, _ := net.SplitHostPort(c.Address) // Without one, the name alone counts.
	first := attachment{subscription, host, clientName, 0}
	n[first]++
	return attachment{subscription, host, clientName, n[first]}
}

// sumPartitions adds up partitions.
func sumPartitions(all []topicStats, created time.Time) topicStats {
	sum := describeTopic(topic.Stats{Admission: topic.Admission{Epoch: topic.NoTopicEpoch}}, created)
	publishers, consumers := map[attachment]int{}, map[attachment]int{}
	for partition, part := range all {
		sum.trafficIn.add(part.trafficIn)
		sum.trafficOut.add(part.trafficOut)
		sum.offloadStats.add(part.offloadStats)
		sum.quotaStats.add(part.quotaStats)
		sum.MsgInCounter += part.MsgInCounter
		sum.BytesInCounter += part.BytesInCounter
		sum.StorageSize += part.StorageSize
		sum.BacklogSize += part.BacklogSize
		sum.AckedRanges += part.AckedRanges
		sum.BacklogStart, sum.BacklogAge = earlier(sum.BacklogStart, part.BacklogStart), max(sum.BacklogAge, part.BacklogAge)
		sum.WaitingPublishers += part.WaitingPublishers
		sum.DeduplicationStatus = part.DeduplicationStatus
		sum.LastPublish = max(sum.LastPublish, part.LastPublish)
		here := namesakes{}
		for _, p := range part.Publishers {
			blank := p
			blank.trafficIn = trafficIn{}
			findOrAdd(&sum.Publishers, publishers, here.next("", p.ProducerName, p.clientInfo), blank).add(p.trafficIn)
		}
		for subName, sub := range part.Subscriptions {
			total, seen := sum.Subscriptions[subName]
			if !seen {
				total = subscriptionStats{IsDurable: sub.IsDurable, Durable: sub.Durable, Properties: sub.Properties, BacklogAge: noBacklog, Consumers: []consumerStats{}}
			}
			total.StallReasons = addStalls(total.StallReasons, sub.StallReasons, partition)
			addSubscription(&total, sub)
			for _, c := range sub.Consumers {
				blank := consumerStats{ConsumerName: c.ConsumerName, clientInfo: c.clientInfo}
				addConsumer(findOrAdd(&total.Consumers, consumers, here.next(subName, c.ConsumerName, c.clientInfo), blank), c)
			}
			sum.Subscriptions[subName] = total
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

func addSubscription(total *subscriptionStats, sub subscriptionStats) {
	if len(total.Consumers) == 0 {
		total.Type, total.keySharing = sub.Type, sub.keySharing
	}
	total.trafficOut.add(sub.trafficOut)
	total.activity.add(sub.activity)
	total.throttling.add(sub.throttling)
	total.AckedRanges += sub.AckedRanges
	total.BacklogStart, total.BacklogAge = earlier(total.BacklogStart, sub.BacklogStart), max(total.BacklogAge, sub.BacklogAge)
	total.MsgBacklog += sub.MsgBacklog
	if total.BacklogMessages == topic.Unknown || sub.BacklogMessages == topic.Unknown {
		total.BacklogMessages = topic.Unknown
	} else {
		total.BacklogMessages += sub.BacklogMessages
	}
	total.MsgBacklogNoDelayed += sub.MsgBacklogNoDelayed
	total.MsgDelayed += sub.MsgDelayed
	total.BacklogSize += sub.BacklogSize
	total.UnackedMessages += sub.UnackedMessages
	total.Blocked = total.Blocked || sub.Blocked
	total.lastTimes.add(sub.lastTimes)
}

func addConsumer(total *consumerStats, c consumerStats) {
	total.trafficOut.add(c.trafficOut)
	total.AvailablePermits += c.AvailablePermits
	total.UnackedMessages += c.UnackedMessages
	total.Blocked = total.Blocked || c.Blocked
	total.lastTimes.add(c.lastTimes)
}
