package ops

import "geminga/internal/base/meta/etcdstore"

// Caller is who a request comes from.
type Caller struct {
	// Role is empty without authentication.
	Role string `json:"role"`
	// Superuser says that the caller may do everything, as anyone may without authorization.
	Superuser      bool   `json:"superuser"`
	Authentication bool   `json:"authentication"`
	Authorization  bool   `json:"authorization"`
	Cluster        string `json:"cluster"`
	Version        string `json:"version"`
	Standalone     bool   `json:"standalone"`
}

// The grades of health.
const (
	Healthy = "ok"
	// Degraded means that clients are served, and something needs attention.
	Degraded = "degraded"
	// Failing means that some clients cannot be served, or data is lost.
	Failing = "failing"
)

// Status is the whole cluster at one moment, as far as one broker can see it.
type Status struct {
	// Time is when it was gathered, in milliseconds since 1970.
	Time       int64  `json:"time"`
	Cluster    string `json:"cluster"`
	Version    string `json:"version"`
	Standalone bool   `json:"standalone"`
	// Health is the worst severity among the problems, or Healthy.
	Health   string    `json:"health"`
	Problems []Problem `json:"problems"`
	// Leader is a broker's name, or empty.
	Leader   string         `json:"leader"`
	Brokers  []BrokerStatus `json:"brokers"`
	Bookies  []Bookie       `json:"bookies"`
	Metadata MetadataStatus `json:"metadata"`
	// Repair is nil if it could not be read.
	Repair *RepairSummary `json:"repair"`
	Counts Counts         `json:"counts"`
	// Traffic is the sum over the brokers that answered.
	Traffic Traffic `json:"traffic"`
	Disk    Disk    `json:"disk"`
}

// Problem is a reason why a cluster is not healthy.
type Problem struct {
	// Severity is Degraded or Failing.
	Severity string `json:"severity"`
	Code     string `json:"code"`
	// Detail is a sentence for people.
	Detail string `json:"detail"`
}

// BrokerStatus is a broker with its traffic, which is nil unless it answered.
type BrokerStatus struct {
	Broker
	Traffic *Traffic `json:"traffic"`
}

// MetadataStatus describes etcd.
type MetadataStatus struct {
	Reachable bool `json:"reachable"`
	// Members is empty if they could not be listed.
	Members []etcdstore.Member `json:"members"`
}

// RepairSummary is the gist of a repair.Status.
type RepairSummary struct {
	// Current means that the auditor has looked at the bookies as they now are.
	Current                bool  `json:"current"`
	UnderReplicatedLedgers int64 `json:"underReplicatedLedgers"`
	WaitingForBookies      int64 `json:"waitingForBookies"`
	LostLedgers            int64 `json:"lostLedgers"`
}

// Counts says what the catalog holds. A plain topic is one partition.
type Counts struct {
	Tenants    int `json:"tenants"`
	Namespaces int `json:"namespaces"`
	Topics     int `json:"topics"`
	Partitions int `json:"partitions"`
}

// Traffic is the work of the partitions that are loaded. Rates are per second.
type Traffic struct {
	RateIn       float64 `json:"rateIn"`
	RateOut      float64 `json:"rateOut"`
	BytesRateIn  float64 `json:"bytesRateIn"`
	BytesRateOut float64 `json:"bytesRateOut"`
	// PublishLatency is nil if nothing was published.
	PublishLatency *Latency `json:"publishLatency"`
	// Backlog counts entries.
	Backlog   int64 `json:"backlog"`
	Loaded    int   `json:"loaded"`
	Producers int64 `json:"producers"`
	Consumers int64 `json:"consumers"`
}

// Latency is in milliseconds, estimated from a histogram.
type Latency struct {
	P50 float64 `json:"p50"`
	P99 float64 `json:"p99"`
}

// Disk is the sum over the live bookies.
type Disk struct {
	StoredBytes int64 `json:"storedBytes"`
	FreeBytes   int64 `json:"freeBytes"`
	TotalBytes  int64 `json:"totalBytes"`
}
