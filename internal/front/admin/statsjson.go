package admin

import (
	"cmp"
	"time"

	"geminga/internal/topics/dispatch"
	"geminga/internal/topics/topic"
)

// The types here are Pulsar's JSON. A figure that geminga does not keep is left
// out, and a list or map is never null, which Java's client cannot take.

const timeLayout = "2006-01-02T15:04:05.000Z07:00"

type trafficIn struct {
	MsgRateIn       float64 `json:"msgRateIn"`
	MsgThroughputIn float64 `json:"msgThroughputIn"`
	AverageMsgSize  float64 `json:"averageMsgSize"`
}

func describeIn(t topic.Traffic) (in trafficIn) {
	in.add(trafficIn{MsgRateIn: t.MessageRate, MsgThroughputIn: t.ByteRate})
	return in
}

func (t *trafficIn) add(other trafficIn) {
	t.MsgRateIn += other.MsgRateIn
	t.MsgThroughputIn += other.MsgThroughputIn
	if t.MsgRateIn > 0 {
		t.AverageMsgSize = t.MsgThroughputIn / t.MsgRateIn
	}
}

type trafficOut struct {
	MsgOutCounter    int64   `json:"msgOutCounter"`
	BytesOutCounter  int64   `json:"bytesOutCounter"`
	MsgRateOut       float64 `json:"msgRateOut"`
	MsgThroughputOut float64 `json:"msgThroughputOut"`
}

func describeOut(t topic.Traffic) trafficOut {
	return trafficOut{t.Messages, t.Bytes, t.MessageRate, t.ByteRate}
}

func (t *trafficOut) add(other trafficOut) {
	t.MsgOutCounter += other.MsgOutCounter
	t.BytesOutCounter += other.BytesOutCounter
	t.MsgRateOut += other.MsgRateOut
	t.MsgThroughputOut += other.MsgThroughputOut
}

type lastTimes struct {
	LastAcked    int64 `json:"lastAckedTimestamp"`
	LastConsumed int64 `json:"lastConsumedTimestamp"`
	LastFlow     int64 `json:"lastConsumedFlowTimestamp"`
}

func (t *lastTimes) add(other lastTimes) {
	*t = lastTimes{max(t.LastAcked, other.LastAcked), max(t.LastConsumed, other.LastConsumed), max(t.LastFlow, other.LastFlow)}
}

// activity is what has happened to a subscription, apart from deliveries.
type activity struct {
	MsgRateRedeliver float64 `json:"msgRateRedeliver"`
	MsgRateExpired   float64 `json:"msgRateExpired"`
	TotalMsgExpired  int64   `json:"totalMsgExpired"`
	LastExpiry       int64   `json:"lastExpireTimestamp"`
	LastAdvance      int64   `json:"lastMarkDeleteAdvancedTimestamp"`
}

func (a *activity) add(other activity) {
	a.MsgRateRedeliver += other.MsgRateRedeliver
	a.MsgRateExpired += other.MsgRateExpired
	a.TotalMsgExpired += other.TotalMsgExpired
	a.LastExpiry, a.LastAdvance = max(a.LastExpiry, other.LastExpiry), max(a.LastAdvance, other.LastAdvance)
}

// throttling counts the times that a rate limit has held a subscription's deliveries back.
type throttling struct {
	SubscriptionMessages int64 `json:"dispatchThrottledMsgEventsBySubscriptionLimit"`
	SubscriptionBytes    int64 `json:"dispatchThrottledBytesEventsBySubscriptionLimit"`
	TopicMessages        int64 `json:"dispatchThrottledMsgEventsByTopicLimit"`
	TopicBytes           int64 `json:"dispatchThrottledBytesEventsByTopicLimit"`
	BrokerMessages       int64 `json:"dispatchThrottledMsgEventsByBrokerLimit"`
	BrokerBytes          int64 `json:"dispatchThrottledBytesEventsByBrokerLimit"`
}

func describeThrottling(w topic.DispatchWaits) throttling {
	return throttling{w.Subscription.Messages, w.Subscription.Bytes, w.Topic.Messages, w.Topic.Bytes, w.Broker.Messages, w.Broker.Bytes}
}

func (t *throttling) add(other throttling) {
	t.SubscriptionMessages += other.SubscriptionMessages
	t.SubscriptionBytes += other.SubscriptionBytes
	t.TopicMessages += other.TopicMessages
	t.TopicBytes += other.TopicBytes
	t.BrokerMessages += other.BrokerMessages
	t.BrokerBytes += other.BrokerBytes
}

// quotaStats has -1 for a limit that is not set.
type quotaStats struct {
	PublishWaits   int64 `json:"publishRateLimitedTimes"`
	BacklogBytes   int64 `json:"backlogQuotaLimitSize"`
	BacklogSeconds int64 `json:"backlogQuotaLimitTime"`
	EvictedEntries int64 `json:"backlogEvictedEntries"` // Ours.
}

func describeQuota(q topic.QuotaStats) quotaStats {
	return quotaStats{q.PublishWaits, cmp.Or(q.Backlog.Bytes, -1), cmp.Or(int64(q.Backlog.Age/time.Second), -1), q.EvictedEntries}
}

// add leaves the limits as they are for each partition.
func (q *quotaStats) add(other quotaStats) {
	q.PublishWaits += other.PublishWaits
	q.EvictedEntries += other.EvictedEntries
	q.BacklogBytes, q.BacklogSeconds = other.BacklogBytes, other.BacklogSeconds
}

type keySharing struct {
	KeySharedMode string `json:"keySharedMode,omitempty"`
	OutOfOrder    bool   `json:"allowOutOfOrderDelivery"`
}

func describeKeySharing(mode dispatch.Mode) keySharing {
	switch {
	case mode.Type != dispatch.KeyShared:
		return keySharing{}
	case mode.Sticky:
		return keySharing{"STICKY", mode.OutOfOrder}
	}
	return keySharing{"AUTO_SPLIT", mode.OutOfOrder}
}

type clientInfo struct {
	Address        string            `json:"address"`
	ClientVersion  string            `json:"clientVersion"`
	ConnectedSince string            `json:"connectedSince"`
	Metadata       map[string]string `json:"metadata"`
}

func describeClient(c topic.ClientInfo) clientInfo {
	return clientInfo{c.Address, c.Version, c.Since.Format(timeLayout), orEmpty(c.Metadata)}
}

type topicStats struct {
	trafficIn
	MsgInCounter   int64 `json:"msgInCounter"`
	BytesInCounter int64 `json:"bytesInCounter"`
	trafficOut
	StorageSize         int64                        `json:"storageSize"`
	BacklogSize         int64                        `json:"backlogSize"`
	Created             int64                        `json:"topicCreationTimeStamp"`
	LastPublish         int64                        `json:"lastPublishTimeStamp"`
	Publishers          []publisherStats             `json:"publishers"`
	Subscriptions       map[string]subscriptionStats `json:"subscriptions"`
	Replication         struct{}                     `json:"replication"`
	DeduplicationStatus string                       `json:"deduplicationStatus"`
	WaitingPublishers   int                          `json:"waitingPublishers"`
	TopicEpoch          *int64                       `json:"topicEpoch,omitempty"`
	BacklogStart        int64                        `json:"earliestMsgPublishTimeInBacklogs"`
	BacklogAge          int64                        `json:"oldestBacklogMessageAgeSeconds"`
	AckedRanges         int                          `json:"nonContiguousDeletedMessagesRanges"`
	OwnerBroker         string                       `json:"ownerBroker,omitempty"`
	offloadStats
	quotaStats
}

type partitionedStats struct {
	topicStats
	Metadata   partitionedMetadata   `json:"metadata"`
	Partitions map[string]topicStats `json:"partitions"`
}

func describeTopic(stats topic.Stats, created time.Time) topicStats {
	out := topicStats{
		trafficIn: describeIn(stats.In), MsgInCounter: stats.In.Messages, BytesInCounter: stats.In.Bytes,
		trafficOut:  describeOut(stats.Out),
		StorageSize: stats.StorageBytes, BacklogSize: stats.BacklogBytes, Created: millis(created), BacklogAge: noBacklog,
		Publishers:          mapSlice(stats.Producers, describePublisher),
		Subscriptions:       map[string]subscriptionStats{},
		DeduplicationStatus: "Disabled", WaitingPublishers: stats.Admission.Waiting, quotaStats: describeQuota(stats.Quota),
	}
	if stats.Admission.Deduplicated {
		out.DeduplicationStatus = "Enabled"
	}
	if stats.Admission.Epoch != topic.NoTopicEpoch {
		out.TopicEpoch = &stats.Admission.Epoch
	}
	for _, segment := range stats.Segments {
		out.LastPublish = max(out.LastPublish, millis(segment.LastTime))
	}
	for _, sub := range stats.Subscriptions {
		out.Subscriptions[sub.Name] = describeSubscription(sub)
	}
	return out
}

type publisherStats struct {
	ProducerName string `json:"producerName"`
	ProducerID   int64  `json:"producerId"`
	AccessMode   string `json:"accessMode"`
	trafficIn
	clientInfo
}

func describePublisher(p topic.ProducerStats) publisherStats {
	return publisherStats{p.Name, int64(p.ID), p.Access.String(), describeIn(p.In), describeClient(p.ClientInfo)}
}

type subscriptionStats struct {
	Type      string `json:"type"`
	IsDurable bool   `json:"isDurable"`
	Durable   bool   `json:"durable"` // Java's client reads this spelling.
	trafficOut
	MsgBacklog          int64             `json:"msgBacklog"`
	BacklogMessages     int64             `json:"backlogMessages"` // Ours.
	StallReasons        []stallReason     `json:"stallReasons"`    // Ours.
	MsgBacklogNoDelayed int64             `json:"msgBacklogNoDelayed"`
	MsgDelayed          int64             `json:"msgDelayed"`
	BacklogSize         int64             `json:"backlogSize"`
	UnackedMessages     int64             `json:"unackedMessages"`
	Blocked             bool              `json:"blockedSubscriptionOnUnackedMsgs"`
	BacklogStart        int64             `json:"earliestMsgPublishTimeInBacklog"`
	BacklogAge          int64             `json:"oldestBacklogMessageAgeSeconds"`
	AckedRanges         int               `json:"nonContiguousDeletedMessagesRanges"`
	IsReplicated        bool              `json:"isReplicated"`
	ActiveConsumerName  string            `json:"activeConsumerName,omitempty"`
	Consumers           []consumerStats   `json:"consumers"`
	Properties          map[string]string `json:"subscriptionProperties"`
	AfterMarkDelete     struct{}          `json:"consumersAfterMarkDeletePosition"`
	lastTimes
	activity
	throttling
	keySharing
}

func describeSubscription(sub topic.SubscriptionStats) subscriptionStats {
	out := subscriptionStats{
		Type: sub.Type.String(), IsDurable: sub.Durable, Durable: sub.Durable, trafficOut: describeOut(sub.Out),
		MsgBacklog: sub.Backlog, BacklogMessages: sub.BacklogMessages, MsgBacklogNoDelayed: sub.Backlog - sub.Delayed, MsgDelayed: sub.Delayed,
		BacklogSize: sub.BacklogBytes, UnackedMessages: sub.Unacked, Blocked: sub.Blocked, BacklogAge: noBacklog,
		ActiveConsumerName: sub.ActiveConsumer, Properties: orEmpty(sub.Properties),
		Consumers: mapSlice(sub.Consumers, describeConsumer), StallReasons: describeStalls(sub.Stalls),
		activity:   activity{sub.Redelivered.MessageRate, sub.Expired.MessageRate, sub.Expired.Messages, millis(sub.LastExpiry), millis(sub.LastAdvance)},
		keySharing: describeKeySharing(sub.Mode), throttling: describeThrottling(sub.Waits),
	}
	for _, c := range out.Consumers {
		out.lastTimes.add(c.lastTimes)
	}
	return out
}

type consumerStats struct {
	ConsumerName string `json:"consumerName"`
	trafficOut
	AvailablePermits int64 `json:"availablePermits"`
	UnackedMessages  int64 `json:"unackedMessages"`
	Blocked          bool  `json:"blockedConsumerOnUnackedMsgs"`
	lastTimes
	clientInfo
}

func describeConsumer(c topic.ConsumerStats) consumerStats {
	return consumerStats{
		ConsumerName: c.Name, trafficOut: describeOut(c.Out),
		AvailablePermits: c.Permits, UnackedMessages: c.Unacked, Blocked: c.Blocked,
		lastTimes: lastTimes{millis(c.LastAck), millis(c.LastDelivery), millis(c.LastFlow)}, clientInfo: describeClient(c.ClientInfo),
	}
}

// millis gives 0 for what has not happened.
func millis(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMilli()
}
