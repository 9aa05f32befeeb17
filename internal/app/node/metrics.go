package node

import (
	"maps"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// maxScrapes bounds the scrapes under way, since each visits every loaded topic.
const maxScrapes = 4

// metrics is a node's Prometheus registry. Only the series of lag, of which there is a
// bounded number, have labels that clients chose. A series has Pulsar's or BookKeeper's
// name where it means the same, and starts with geminga_ if not.
type metrics struct {
	registry *prometheus.Registry
	labels   prometheus.Labels
	// These share their buckets, so that what a confirmed add costs above its sync can be read off.
	syncs, confirms prometheus.Histogram
}

func newMetrics(cluster, version string, roles Roles) *metrics {
	m := &metrics{registry: prometheus.NewRegistry(), labels: prometheus.Labels{"cluster": cluster}}
	m.syncs = m.latency(roles.Has(Bookie), "geminga_journal_sync_seconds", "Time to write and sync one batch of the journal.")
	m.confirms = m.latency(roles.Has(Broker), "geminga_ledger_confirm_seconds", "Time from an add to its confirmation, for a sample of adds.")
	build := prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "geminga_build_info", Help: "The version of geminga, as a label.",
		ConstLabels: prometheus.Labels{"cluster": cluster, "version": version},
	})
	build.Set(1)
	m.registry.MustRegister(build, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

func (m *metrics) latency(exported bool, name, help string) prometheus.Histogram {
	h := prometheus.NewHistogram(prometheus.HistogramOpts{
		Name: name, Help: help, ConstLabels: m.labels, Buckets: prometheus.ExponentialBuckets(50e-6, 2, 17),
	})
	if exported {
		m.registry.MustRegister(h)
	}
	return h
}

func (m *metrics) handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes})
}

func observer(h prometheus.Histogram) func(time.Duration) {
	return func(took time.Duration) { h.Observe(took.Seconds()) }
}

// sample is one series at one moment.
type sample struct {
	name, help string
	kind       prometheus.ValueType
	value      float64
	labels     prometheus.Labels
}

func counter(name, help string, value int64) sample {
	return sample{name: name, help: help, kind: prometheus.CounterValue, value: float64(value)}
}

func gauge[T int | int64 | float64](name, help string, value T) sample {
	return sample{name: name, help: help, kind: prometheus.GaugeValue, value: float64(value)}
}

func flag(name, help string, on bool) sample {
	if on {
		return gauge(name, help, 1)
	}
	return gauge(name, help, 0)
}

// watch adds series that are read from a snapshot at each scrape.
func (m *metrics) watch(snapshot func() []sample) {
	m.registry.MustRegister(snapshotCollector{snapshot, m.labels})
}

type snapshotCollector struct {
	snapshot func() []sample
	labels   prometheus.Labels
}

// Describe promises nothing, since series come and go.
func (snapshotCollector) Describe(chan<- *prometheus.Desc) {}

func (c snapshotCollector) Collect(out chan<- prometheus.Metric) {
	for _, s := range c.snapshot() {
		labels := maps.Clone(c.labels)
		maps.Copy(labels, s.labels)
		desc := prometheus.NewDesc(s.name, s.help, nil, labels)
		metric, err := prometheus.NewConstMetric(desc, s.kind, s.value)
		if err != nil {
			metric = prometheus.NewInvalidMetric(desc, err)
		}
		out <- metric
	}
}
