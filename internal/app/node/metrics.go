package node

import (
	"maps"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"
)

// maxScrapes bounds the scrapes under way, since each visits every loaded topic.
const maxScrapes = 4

// metrics is a node's Prometheus registry. The series with labels that clients chose,
// those of topics and of lag, are bounded in number. A series has Pulsar's or BookKeeper's
// name where it means the same, and starts with geminga_ if not.
type metrics struct {
	registry *prometheus.Registry
	cluster  string
	labels   prometheus.Labels
	// topics is nil on a node with no broker, and gives nil unless that is serving.
	topics atomic.Pointer[func() *table]
	// These share their buckets, so that what a confirmed add costs above its sync can be read off.
	syncs, confirms prometheus.Histogram
}

func newMetrics(cluster, version string, roles Roles) *metrics {
	m := &metrics{registry: prometheus.NewRegistry(), cluster: cluster, labels: prometheus.Labels{"cluster": cluster}}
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
	return promhttp.HandlerFor(m, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes})
}

// Gather makes one scrape.
func (m *metrics) Gather() ([]*dto.MetricFamily, error) {
	families, err := m.registry.Gather()
	if survey := m.topics.Load(); survey != nil {
		if t := (*survey)(); t != nil {
			families = t.mergeInto(families)
		}
	}
	return families, err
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

func flag(name, help string, on bool) sample { return gauge(name, help, oneIf(on)) }

func oneIf(on bool) float64 {
	if on {
		return 1
	}
	return 0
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
