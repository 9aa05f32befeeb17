package node

import (
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"geminga/internal/cluster/broker"
	"geminga/internal/front/pulsar"
	"geminga/internal/storage/bookie"
	"geminga/internal/topics/topic"
)

// maxScrapes bounds the scrapes under way, since each visits every loaded topic.
const maxScrapes = 4

// metrics is a node's Prometheus registry. No label holds a name that a client
// chose, so the number of series is fixed. A series has Pulsar's or
// BookKeeper's name where it means the same, and starts with geminga_ if not.
type metrics struct {
	registry *prometheus.Registry
	labels   prometheus.Labels
	syncs    prometheus.Histogram
}

func newMetrics(cluster, version string) *metrics {
	m := &metrics{registry: prometheus.NewRegistry(), labels: prometheus.Labels{"cluster": cluster}}
	m.syncs = prometheus.NewHistogram(prometheus.HistogramOpts{
		Name: "geminga_journal_sync_seconds", Help: "Time to write and sync one batch of the journal.",
		ConstLabels: m.labels, Buckets: prometheus.ExponentialBuckets(50e-6, 2, 17),
	})
	build := prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "geminga_build_info", Help: "The version of geminga, as a label.",
		ConstLabels: prometheus.Labels{"cluster": cluster, "version": version},
	})
	build.Set(1)
	m.registry.MustRegister(m.syncs, build,
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

func (m *metrics) handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes})
}

func (m *metrics) observeSync(took time.Duration) { m.syncs.Observe(took.Seconds()) }

// sample is one series at one moment.
type sample struct {
	name, help string
	kind       prometheus.ValueType
	value      float64
}

func counter(name, help string, value int64) sample {
	return sample{name, help, prometheus.CounterValue, float64(value)}
}

func gauge[T int | int64 | float64](name, help string, value T) sample {
	return sample{name, help, prometheus.GaugeValue, float64(value)}
}

func flag(name, help string, on bool) sample {
	if on {
		return gauge(name, help, 1)
	}
	return gauge(name, help, 0)
}

// watch adds series that are read from a snapshot at each scrape.
func (m *metrics) watch(snapshot func() []sample) {
	m.registry.MustRegister(prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		for _, s := range snapshot() {
			out <- prometheus.MustNewConstMetric(prometheus.NewDesc(s.name, s.help, nil, m.labels), s.kind, s.value)
		}
	}))
}

func (m *metrics) watchBookie(b *bookie.Bookie) {
	m.watch(func() []sample {
		s := b.Stats()
		return []sample{
			counter("bookie_WRITE_BYTES", "Bytes of entries written.", s.BytesAdded),
			counter("bookie_READ_BYTES", "Bytes of entries read.", s.BytesRead),
			counter("geminga_bookie_entries_written_total", "Entries written.", s.EntriesAdded),
			counter("geminga_bookie_entries_read_total", "Entries read.", s.EntriesRead),
			counter("geminga_bookie_refused_writes_total", "Writes that were refused.", s.AddsRefused),
			counter("geminga_bookie_disk_reads_total", "Reads that went to an entry log.", s.DiskReads),
			counter("geminga_bookie_damaged_reads_total", "Reads that found damaged data.", s.DamagedReads),
			counter("geminga_bookie_checkpoints_total", "Flushes of the write cache to the entry logs.", s.Checkpoints),
			counter("geminga_bookie_compacted_bytes_total", "Bytes rewritten by compaction.", s.CompactedBytes),
			counter("geminga_journal_written_bytes_total", "Bytes written to the journals.", s.JournalBytes),
			gauge("geminga_journal_queued_bytes", "Bytes waiting for the journals.", s.QueuedBytes),
			gauge("bookie_write_cache_size", "Bytes in the write cache.", s.WriteCacheBytes),
			gauge("bookie_read_cache_size", "Bytes in the read cache.", s.ReadCacheBytes),
			gauge("geminga_bookie_entry_logs", "Entry log files.", s.EntryLogs),
			gauge("geminga_bookie_entry_log_bytes", "Size of the entry logs.", s.EntryLogBytes),
			gauge("geminga_bookie_live_bytes", "The part of the entry logs that is not deleted.", s.LiveBytes),
			flag("geminga_bookie_disk_full", "1 while messages are refused for lack of space.", s.DiskFull),
			flag("geminga_bookie_data_lost", "1 if the bookie may have lost data of older ledgers.", s.LimboBelow != 0),
		}
	})
}

func (m *metrics) watchBroker(b *broker.Broker, front *pulsar.Server) {
	m.watch(func() []sample {
		t := b.Totals()
		return append(sumTopics(b.Loaded()),
			gauge("pulsar_active_connections", "Open connections of the Pulsar protocol.", front.Connections()),
			gauge("pulsar_broker_topics_count", "Loaded topics and partitions.", t.Topics),
			gauge("pulsar_broker_producers_count", "Attached producers.", t.Producers),
			gauge("pulsar_broker_consumers_count", "Attached consumers.", t.Consumers),
			gauge("pulsar_ml_cache_used_size", "Bytes of recent entries kept for consumers.", t.CacheBytes),
			counter("pulsar_broker_in_bytes_total", "Bytes published.", t.BytesIn),
			counter("pulsar_broker_out_bytes_total", "Bytes delivered.", t.BytesOut),
			counter("pulsar_in_messages_total", "Messages published.", t.MessagesIn),
			counter("pulsar_out_messages_total", "Messages delivered.", t.MessagesOut),
		)
	})
}

func sumTopics(loaded []*topic.Topic) []sample {
	var in, out topic.Traffic
	var storage, backlog, subscriptions int64
	for _, t := range loaded {
		stats, err := t.Stats()
		if err != nil {
			continue // It has been unloaded meanwhile.
		}
		in.Add(stats.In)
		out.Add(stats.Out)
		storage += stats.StorageBytes
		subscriptions += int64(len(stats.Subscriptions))
		for _, sub := range stats.Subscriptions {
			backlog += sub.Backlog
		}
	}
	return []sample{
		gauge("pulsar_broker_subscriptions_count", "Subscriptions of loaded topics.", subscriptions),
		gauge("pulsar_broker_msg_backlog", "Unacknowledged entries of loaded topics.", backlog),
		gauge("pulsar_broker_storage_size", "Bytes stored by loaded topics.", storage),
		gauge("pulsar_broker_rate_in", "Messages published per second.", in.MessageRate),
		gauge("pulsar_broker_rate_out", "Messages delivered per second.", out.MessageRate),
		gauge("pulsar_broker_throughput_in", "Bytes published per second.", in.ByteRate),
		gauge("pulsar_broker_throughput_out", "Bytes delivered per second.", out.ByteRate),
	}
}
