package node

import (
	"strconv"
	"strings"
	"time"

	"geminga/internal/topics/topic"
)

// This file lists the series that come from a survey of the loaded topics.

// brokerColumns have one row.
var brokerColumns = []column[breakdown]{
	{"pulsar_broker_subscriptions_count", isGauge, "Subscriptions of loaded topics.",
		func(b *breakdown) float64 { return float64(b.total.Subscriptions) }},
	{"pulsar_broker_msg_backlog", isGauge, "Unacknowledged entries of loaded topics.",
		func(b *breakdown) float64 { return float64(b.total.Backlog) }},
	{"pulsar_broker_storage_size", isGauge, "Bytes stored by loaded topics.",
		func(b *breakdown) float64 { return float64(b.total.StorageBytes) }},
	{"pulsar_broker_storage_logical_size", isGauge, "Bytes of one copy of loaded topics.",
		func(b *breakdown) float64 { return float64(b.total.StorageBytes) }},
	{"pulsar_broker_storage_write_rate", isGauge, "Entries stored per second, in the last whole minute.",
		func(b *breakdown) float64 { return writeRate(&b.total) }},
	{"pulsar_broker_rate_in", isGauge, "Messages published per second.",
		func(b *breakdown) float64 { return b.total.In.MessageRate }},
	{"pulsar_broker_rate_out", isGauge, "Messages delivered per second.",
		func(b *breakdown) float64 { return b.total.Out.MessageRate }},
	{"pulsar_broker_throughput_in", isGauge, "Bytes published per second.",
		func(b *breakdown) float64 { return b.total.In.ByteRate }},
	{"pulsar_broker_throughput_out", isGauge, "Bytes delivered per second.",
		func(b *breakdown) float64 { return b.total.Out.ByteRate }},
	{"geminga_metrics_omitted_namespaces", isGauge, "Namespaces with no series of their own: over metricsMaxSeries, or hidden until authenticateMetricsEndpoint is on.",
		func(b *breakdown) float64 { return float64(b.omittedNamespaces) }},
	{"geminga_metrics_omitted_topics", isGauge, "Topics that metricsMaxSeries left with no series of their own.",
		func(b *breakdown) float64 { return float64(b.omittedTopics) }},
	{"geminga_metrics_omitted_subscriptions", isGauge, "The subscriptions of those topics.",
		func(b *breakdown) float64 { return float64(b.omittedSubscriptions) }},
}

// summaryColumns are in the rows of topics and of namespaces.
var summaryColumns = append([]column[topic.Summary]{
	{"pulsar_producers_count", isGauge, "Attached producers.",
		func(s *topic.Summary) float64 { return float64(s.Producers) }},
	{"pulsar_consumers_count", isGauge, "Attached consumers.",
		func(s *topic.Summary) float64 { return float64(s.Consumers) }},
	{"pulsar_subscriptions_count", isGauge, "Subscriptions.",
		func(s *topic.Summary) float64 { return float64(s.Subscriptions) }},
	{"pulsar_rate_in", isGauge, "Messages published per second.",
		func(s *topic.Summary) float64 { return s.In.MessageRate }},
	{"pulsar_rate_out", isGauge, "Messages delivered per second.",
		func(s *topic.Summary) float64 { return s.Out.MessageRate }},
	{"pulsar_throughput_in", isGauge, "Bytes published per second.",
		func(s *topic.Summary) float64 { return s.In.ByteRate }},
	{"pulsar_throughput_out", isGauge, "Bytes delivered per second.",
		func(s *topic.Summary) float64 { return s.Out.ByteRate }},
	{"pulsar_msg_backlog", isGauge, "Unacknowledged entries, once for each subscription.",
		func(s *topic.Summary) float64 { return float64(s.Backlog) }},
	{"pulsar_storage_size", isGauge, "Bytes stored, times the write quorum.",
		func(s *topic.Summary) float64 { return float64(s.ReplicatedBytes) }},
	{"pulsar_storage_logical_size", isGauge, "Bytes of one copy.",
		func(s *topic.Summary) float64 { return float64(s.StorageBytes) }},
	{"pulsar_storage_backlog_size", isGauge, "Bytes from the slowest durable subscription on.",
		func(s *topic.Summary) float64 { return float64(s.BacklogBytes) }},
	{"pulsar_storage_offloaded_size", isGauge, "Bytes that are known to be in an object store.",
		func(s *topic.Summary) float64 { return float64(s.OffloadedBytes) }},
	{"pulsar_storage_write_rate", isGauge, "Entries stored per second, in the last whole minute.",
		func(s *topic.Summary) float64 { return writeRate(s) }},
	{"pulsar_storage_write_latency_count", isGauge, "Entries stored in the last whole minute.",
		func(s *topic.Summary) float64 { return float64(s.Writes.Entries) }},
	{"pulsar_storage_write_latency_sum", isGauge, "Microseconds that they took to become durable, added up.",
		func(s *topic.Summary) float64 { return float64(s.Writes.Waited.Microseconds()) }},
}, latencyColumns()...)

const delayedHelp = "Unacknowledged entries that are not yet due."

// groupColumns are only in the rows of namespaces.
var groupColumns = []column[namespaceRow]{
	{"pulsar_topics_count", isGauge, "Loaded topics and partitions.",
		func(ns *namespaceRow) float64 { return float64(ns.all.Topics) }},
	{"pulsar_subscription_delayed", isGauge, delayedHelp,
		func(ns *namespaceRow) float64 { return float64(ns.rest.Delayed) }},
}

// topicColumns are only in the rows of topics. A sum over topics that come and go would be no counter.
var topicColumns = []column[topic.Reading]{
	{"pulsar_in_bytes_total", isCounter, "Bytes published since the topic was loaded.",
		func(r *topic.Reading) float64 { return float64(r.In.Bytes) }},
	{"pulsar_out_bytes_total", isCounter, "Bytes delivered since the topic was loaded.",
		func(r *topic.Reading) float64 { return float64(r.DeliveredBytes) }},
	{"geminga_topic_in_messages_total", isCounter, "Messages published since the topic was loaded.",
		func(r *topic.Reading) float64 { return float64(r.In.Messages) }},
	{"geminga_topic_out_messages_total", isCounter, "Messages delivered since the topic was loaded.",
		func(r *topic.Reading) float64 { return float64(r.DeliveredMessages) }},
	{"pulsar_storage_backlog_quota_limit", isGauge, "The backlog quota in bytes, or -1.",
		func(r *topic.Reading) float64 { return limitOrNone(float64(r.Quota.Backlog.Bytes)) }},
	{"pulsar_storage_backlog_quota_limit_time", isGauge, "The backlog quota in seconds, or -1.",
		func(r *topic.Reading) float64 { return limitOrNone(r.Quota.Backlog.Age.Seconds()) }},
	{"pulsar_publish_rate_limit_times", isGauge, "Times that a producer began to wait for a rate limit, since the topic was loaded.",
		func(r *topic.Reading) float64 { return float64(r.Quota.PublishWaits) }},
}

// subscriptionColumns are in the rows of subscriptions.
var subscriptionColumns = []column[topic.SubscriptionReading]{
	{"pulsar_subscription_back_log", isGauge, "Unacknowledged entries.",
		func(s *topic.SubscriptionReading) float64 { return float64(s.Backlog) }},
	{"pulsar_subscription_back_log_no_delayed", isGauge, "Unacknowledged entries that are due.",
		func(s *topic.SubscriptionReading) float64 { return float64(s.Backlog - s.Delayed) }},
	{"pulsar_subscription_delayed", isGauge, delayedHelp,
		func(s *topic.SubscriptionReading) float64 { return float64(s.Delayed) }},
	{"pulsar_subscription_unacked_messages", isGauge, "Messages that consumers have and have not acknowledged.",
		func(s *topic.SubscriptionReading) float64 { return float64(s.Unacked) }},
	{"pulsar_subscription_blocked_on_unacked_messages", isGauge, "1 while the limit on those stops delivery.",
		func(s *topic.SubscriptionReading) float64 { return oneIf(s.Blocked) }},
	{"pulsar_subscription_consumers_count", isGauge, "Attached consumers.",
		func(s *topic.SubscriptionReading) float64 { return float64(s.Consumers) }},
	{"pulsar_subscription_msg_rate_out", isGauge, "Messages delivered per second.",
		func(s *topic.SubscriptionReading) float64 { return s.Out.MessageRate }},
	{"pulsar_subscription_msg_throughput_out", isGauge, "Bytes delivered per second.",
		func(s *topic.SubscriptionReading) float64 { return s.Out.ByteRate }},
	{"pulsar_subscription_msg_rate_redeliver", isGauge, "Messages per second that are to be delivered again.",
		func(s *topic.SubscriptionReading) float64 { return s.Redelivered.MessageRate }},
	{"pulsar_subscription_msg_rate_expired", isGauge, "Entries expired per second.",
		func(s *topic.SubscriptionReading) float64 { return s.Expired.MessageRate }},
	{"pulsar_subscription_total_msg_expired", isGauge, "Entries expired since the topic was loaded.",
		func(s *topic.SubscriptionReading) float64 { return float64(s.Expired.Messages) }},
	{"pulsar_subscription_last_mark_delete_advanced_timestamp", isGauge, "When the oldest entry of the backlog was last acknowledged, in Unix milliseconds, or 0.",
		func(s *topic.SubscriptionReading) float64 { return float64(max(s.LastAdvance.UnixMilli(), 0)) }},
}

// latencyColumns are no histogram of Prometheus's: as in Pulsar, an entry is in one of them only.
func latencyColumns() (columns []column[topic.Summary]) {
	for i := range len(topic.WriteBounds) + 1 {
		suffix, took := "overflow", "longer than any bound"
		if i < len(topic.WriteBounds) {
			millis := strconv.FormatFloat(float64(topic.WriteBounds[i])/float64(time.Millisecond), 'f', -1, 64)
			suffix, took = "le_"+strings.ReplaceAll(millis, ".", "_"), "up to "+millis+" ms, and longer than any lower bound"
		}
		columns = append(columns, column[topic.Summary]{
			"pulsar_storage_write_latency_" + suffix, isGauge, "Entries of the last whole minute whose write took " + took + ".",
			func(s *topic.Summary) float64 { return float64(s.Writes.Classes[i]) },
		})
	}
	return columns
}

func writeRate(s *topic.Summary) float64 {
	return float64(s.Writes.Entries) / topic.WritePeriod.Seconds()
}

func limitOrNone(limit float64) float64 {
	if limit == 0 {
		return -1
	}
	return limit
}
