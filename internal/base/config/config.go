// Package config turns files, the environment and the command line into
// validated settings. One table defines each setting, its help and its
// reference page.
//
// Invariants:
//   - Every setting in the table is enforced.
//   - A key outside the table is reported, and stops the start if running
//     without it would weaken security or durability.
//   - An error is one line, and names where the value came from.
package config

import (
	"log/slog"
	"time"

	"geminga/internal/base/bundle"
)

// Unlimited is the retention time or size that keeps data for ever.
const Unlimited = -1

// WhenCaughtUp is the mode in which subscriptions with no backlog do not keep a topic.
const WhenCaughtUp = "delete_when_subscriptions_caught_up"

// LargestMessageSize is the most that maxMessageSize may be.
const LargestMessageSize = 128 << 20

// Mode is the way in which a node runs. It decides some defaults, and which
// settings have a use.
type Mode uint8

// The modes of a node.
const (
	Standalone Mode = iota
	Server
)

// Secret is a text that logs and formatted output do not show.
type Secret string

func (Secret) String() string { return "(hidden)" }

// MarshalText hides the secret from encoders, as String does from fmt.
func (s Secret) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// Settings holds every setting, converted to Go's units: sizes are in bytes.
type Settings struct {
	Auth      Auth
	TLS       TLS
	Quotas    Quotas
	Isolation Isolation
	Trash     Trash
	Offload   Offload
	Kafka     Kafka
	Web       Web

	ClusterName       string
	BindAddress       string
	AdvertisedAddress string // Empty if the operator gave none.
	PulsarPort        int
	HTTPPort          int
	KeepAlive         time.Duration
	MaxMessageSize    int
	PublishBufferSize int64
	MemoryLimit       int64 // Or 0 for none.

	AdvertisedListeners []Listener
	InternalListener    string // Empty means the first of those.
	BindAddresses       []Listener

	MetadataURL      string // Empty, or it starts with "etcd:".
	MetadataCAFile   string
	MetadataCertFile string
	MetadataKeyFile  string
	MetadataUser     string
	MetadataPassword Secret
	MetaPort         int
	MetaPeerPort     int
	BookiePort       int
	Rack             string

	AutoCreateTopics        bool
	AutoCreateTopicType     string
	DefaultPartitions       int
	AutoCreateSubscriptions bool
	TopicPolicies           bool
	DefaultBundles          int

	Balancing         bool
	Shedding          bool
	BalanceInterval   time.Duration
	TolerancePercent  int
	OverloadedPercent int
	NICGigabits       float64 // A second, or 0 if it is to be measured.

	AutoSplit             bool
	BundleMaxTopics       int // Each of these four limits is off unless it is above 0.
	BundleMaxSessions     int
	BundleMaxMessageRate  int
	BundleMaxByteRate     int64
	MaxBundles            int
	SplitAlgorithm        bundle.Algorithm
	SplitAlgorithms       []bundle.Algorithm
	SplitTolerancePercent int

	MaxUnackedPerConsumer     int
	MaxUnackedPerSubscription int
	FailoverDelay             time.Duration
	ConsistentHashing         bool

	LedgerMaxEntries  int
	LedgerMaxSize     int64
	LedgerMinAge      time.Duration
	LedgerMaxAge      time.Duration
	CacheSize         int64
	ReadsInFlightSize int64
	EnsembleSize      int
	WriteQuorum       int
	AckQuorum         int

	RetentionMinutes       int // Or Unlimited.
	RetentionMB            int // Or Unlimited.
	RetentionCheckInterval time.Duration

	MessageTTL                time.Duration // Each of these three is off at 0.
	SubscriptionExpiry        time.Duration
	TopicCompactionBytes      int64
	TTLFromDelivery           bool
	DeleteInactive            bool
	DeleteInactiveMode        string
	DeleteInactivePartitioned bool
	DeleteInactiveFallback    time.Duration // Stands for an age of 0.
	DeleteInactiveAfter       time.Duration

	Deduplication       bool
	DedupMaxProducers   int
	DedupForget         time.Duration
	EncryptionRequired  bool
	SchemaCompatibility string
	SchemaRequired      bool
	SchemaAutoUpdate    bool
	ExposeEntryMetadata bool

	JournalDirs []string // Relative to the data directory, unless absolute.
	LedgerDirs  []string // Likewise.

	JournalFileSize     int64
	JournalGroupWait    time.Duration
	EntryLogSize        int64
	FlushInterval       time.Duration
	WriteCacheSize      int64
	ReadCacheSize       int64
	CompactionThreshold float64
	DiskUsageThreshold  float64
	MaxDiskSize         int64 // Or 0 for no limit.

	LostBookieDelay time.Duration
	AuditInterval   time.Duration
	OpenLedgerGrace time.Duration
	RepairRate      int64 // Bytes a second.
	RepairWorkers   int
	SweepInterval   time.Duration
	ScrubInterval   time.Duration
	ScrubRate       int64 // Bytes a second.

	Monitoring Monitoring
	LogLevel   slog.Level
	Profiling  bool
	Console    bool

	IgnoredDynamic []string
	DeletionFrozen bool
}

// Default returns the settings of a node that was given none.
func Default(mode Mode) Settings {
	var s Settings
	for _, def := range settings() {
		if err := def.value.set(&s, def.fallbackIn(mode)); err != nil {
			panic("config: default of " + def.name + ": " + err.Error())
		}
	}
	return s
}

// DefaultText returns a setting's default, which no mode changes, as a user would write it.
func DefaultText(name string) string { return byKey[fold(name)].fallback }
