package config

import (
	"log/slog"
	"math"
	"time"
)

// setting is one row of the table.
type setting struct {
	name     string
	alias    string // An older name that Pulsar's files still use.
	fallback string // The default, as a user would write it.
	value    value
	// alwaysBounded marks a memory limit that 0 or -1 turns off in Pulsar.
	// Here those leave the default in force (P7).
	alwaysBounded bool
	help          string
}

// section is a heading of the reference page, with its settings.
type section struct {
	title    string
	settings []setting
}

// These limits keep every size and time far from overflow.
const (
	maxCount     = math.MaxInt32
	maxMegabytes = 1 << 20
	maxMinutes   = 10 * 365 * 24 * 60
	maxSeconds   = 365 * 24 * 60 * 60
)

var table = []section{
	{"Network", []setting{{
		name: "clusterName", fallback: "standalone",
		value: identifier(func(s *Settings) *string { return &s.ClusterName }),
		help:  "The cluster's name in the admin API and in metrics.",
	}, {
		name: "bindAddress", fallback: "127.0.0.1",
		value: host(func(s *Settings) *string { return &s.BindAddress }),
		help:  "The address to listen on. 0.0.0.0 means every interface.",
	}, {
		name:  "advertisedAddress",
		value: host(func(s *Settings) *string { return &s.AdvertisedAddress }),
		help:  "The host that lookups send clients to. If unset, clients keep using the address that they connected to.",
	}, {
		name: "brokerServicePort", fallback: "6650",
		value: number(func(s *Settings) *int { return &s.PulsarPort }, count, 0, math.MaxUint16),
		help:  "The port of the Pulsar protocol. 0 picks a free one.",
	}, {
		name: "webServicePort", fallback: "8080",
		value: number(func(s *Settings) *int { return &s.HTTPPort }, count, 0, math.MaxUint16),
		help:  "The port of the admin API, HTTP lookup, health checks and metrics. 0 picks a free one.",
	}, {
		name: "keepAliveIntervalSeconds", fallback: "30",
		value: number(func(s *Settings) *time.Duration { return &s.KeepAlive }, seconds, 1, maxSeconds),
		help:  "A silent connection is pinged after this time, and closed if it stays silent as long again.",
	}, {
		name: "maxMessageSize", fallback: "5242880",
		value: number(func(s *Settings) *int { return &s.MaxMessageSize }, inBytes, 1024, 128<<20),
		help:  "The largest message or batch that a producer may send.",
	}, {
		name: "maxMessagePublishBufferSizeInMB", fallback: "128", alwaysBounded: true,
		value: number(func(s *Settings) *int64 { return &s.PublishBufferSize }, megabytes, 1, maxMegabytes),
		help:  "Memory for messages that are received and not yet stored. When it is full, producers wait.",
	}}},

	{"Topics and subscriptions", []setting{{
		name: "allowAutoTopicCreation", fallback: "true",
		value: boolean(func(s *Settings) *bool { return &s.AutoCreateTopics }),
		help:  "Create a topic when a client first uses it.",
	}, {
		name: "allowAutoTopicCreationType", fallback: "non-partitioned",
		value: oneOf(func(s *Settings) *string { return &s.AutoCreateTopicType }, "non-partitioned", "partitioned"),
		help:  "The kind of topic that is created automatically.",
	}, {
		name: "defaultNumPartitions", fallback: "1",
		value: number(func(s *Settings) *int { return &s.DefaultPartitions }, count, 1, 10000),
		help:  "The partitions of a partitioned topic that is created automatically.",
	}, {
		name: "allowAutoSubscriptionCreation", fallback: "true",
		value: boolean(func(s *Settings) *bool { return &s.AutoCreateSubscriptions }),
		help:  "Create a subscription when a consumer first uses it.",
	}, {
		name: "defaultNumberOfNamespaceBundles", fallback: "4",
		value: number(func(s *Settings) *int { return &s.DefaultBundles }, count, 1, 128),
		help:  "The bundles of a namespace whose request names no number. public/default starts with 16.",
	}, {
		name: "maxUnackedMessagesPerConsumer", fallback: "50000",
		value: number(func(s *Settings) *int { return &s.MaxUnackedPerConsumer }, count, 0, maxCount),
		help:  "A Shared or Key_Shared consumer gets no more while it holds this many unacknowledged messages. 0 means no limit.",
	}, {
		name: "maxUnackedMessagesPerSubscription", fallback: "200000",
		value: number(func(s *Settings) *int { return &s.MaxUnackedPerSubscription }, count, 0, maxCount),
		help:  "The same limit for all of a subscription's consumers together. 0 means no limit.",
	}, {
		name: "activeConsumerFailoverDelayTimeMillis", fallback: "1000",
		value: number(func(s *Settings) *time.Duration { return &s.FailoverDelay }, milliseconds, 0, maxCount),
		help:  "How long a Failover subscription waits before it sends to a new active consumer.",
	}, {
		name: "subscriptionKeySharedUseConsistentHashing", fallback: "true",
		value: boolean(func(s *Settings) *bool { return &s.ConsistentHashing }),
		help:  "Key_Shared gives out keys by a consistent-hash ring. If false, a new consumer takes half of the largest range.",
	}}},

	{"Ledgers and retention", []setting{{
		name: "managedLedgerMaxEntriesPerLedger", fallback: "50000",
		value: number(func(s *Settings) *int { return &s.LedgerMaxEntries }, count, 1, maxCount),
		help:  "A partition starts a new ledger after this many entries.",
	}, {
		name: "managedLedgerMaxSizePerLedgerMbytes", fallback: "2048",
		value: number(func(s *Settings) *int64 { return &s.LedgerMaxSize }, megabytes, 1, maxMegabytes),
		help:  "A partition starts a new ledger at this size.",
	}, {
		name: "managedLedgerMinLedgerRolloverTimeMinutes", fallback: "10",
		value: number(func(s *Settings) *time.Duration { return &s.LedgerMinAge }, minutes, 0, maxMinutes),
		help:  "A ledger younger than this is kept open, whatever its entries and size.",
	}, {
		name: "managedLedgerMaxLedgerRolloverTimeMinutes", fallback: "240",
		value: number(func(s *Settings) *time.Duration { return &s.LedgerMaxAge }, minutes, 1, maxMinutes),
		help:  "A partition starts a new ledger when the current one is this old.",
	}, {
		name: "managedLedgerCacheSizeMB", fallback: "64",
		value: number(func(s *Settings) *int64 { return &s.CacheSize }, megabytes, 1, maxMegabytes),
		help:  "Memory for the newest entries of all topics, which serves consumers that keep up.",
	}, {
		name: "managedLedgerMaxReadsInFlightSizeInMB", fallback: "64", alwaysBounded: true,
		value: number(func(s *Settings) *int64 { return &s.ReadsInFlightSize }, megabytes, 1, maxMegabytes),
		help:  "Memory for reads from storage, which serve consumers that are behind.",
	}, {
		name: "managedLedgerDefaultEnsembleSize", fallback: "1",
		value: number(func(s *Settings) *int { return &s.EnsembleSize }, count, 1, 64),
		help:  "The bookies that a ledger is spread over. Standalone has one, and refuses more.",
	}, {
		name: "managedLedgerDefaultWriteQuorum", fallback: "1",
		value: number(func(s *Settings) *int { return &s.WriteQuorum }, count, 1, 64),
		help:  "The copies of each entry. Standalone refuses more than one.",
	}, {
		name: "managedLedgerDefaultAckQuorum", fallback: "1",
		value: number(func(s *Settings) *int { return &s.AckQuorum }, count, 1, 64),
		help:  "The copies that are synced before a receipt. Standalone refuses more than one.",
	}, {
		name: "defaultRetentionTimeInMinutes", fallback: "0",
		value: number(func(s *Settings) *int { return &s.RetentionMinutes }, minutes.unscaled(), Unlimited, maxCount),
		help:  "How long acknowledged messages are kept. -1 means no limit. Set it together with the size.",
	}, {
		name: "defaultRetentionSizeInMB", fallback: "0",
		value: number(func(s *Settings) *int { return &s.RetentionMB }, megabytes.unscaled(), Unlimited, maxCount),
		help:  "How much acknowledged data a partition keeps. -1 means no limit. Set it together with the time.",
	}, {
		name: "retentionCheckIntervalInSeconds", fallback: "120",
		value: number(func(s *Settings) *time.Duration { return &s.RetentionCheckInterval }, seconds, 1, maxSeconds),
		help:  "How often ledgers are checked against retention.",
	}}},

	{"Bookie", []setting{{
		name: "journalDirectories", alias: "journalDirectory", fallback: "journal",
		value: directories(func(s *Settings) *[]string { return &s.JournalDirs }),
		help:  "Where journals go, best on disks of their own. A relative path starts at the data directory.",
	}, {
		name: "ledgerDirectories", fallback: "ledgers",
		value: directories(func(s *Settings) *[]string { return &s.LedgerDirs }),
		help:  "Where entry logs and their index go. A relative path starts at the data directory.",
	}, {
		name: "journalMaxSizeMB", fallback: "16",
		value: number(func(s *Settings) *int64 { return &s.JournalFileSize }, megabytes, 1, 16<<10),
		help:  "The size of one journal file.",
	}, {
		name: "journalMaxGroupWaitMSec", fallback: "0",
		value: number(func(s *Settings) *time.Duration { return &s.JournalGroupWait }, milliseconds, 0, 1000),
		help:  "Under sustained load, how long a write may wait to share a sync. A lone message never waits.",
	}, {
		name: "logSizeLimit", fallback: "268435456",
		value: number(func(s *Settings) *int64 { return &s.EntryLogSize }, inBytes, 64<<10, 2<<30),
		help:  "The size at which the bookie starts a new entry log.",
	}, {
		name: "flushInterval", fallback: "10000",
		value: number(func(s *Settings) *time.Duration { return &s.FlushInterval }, milliseconds, 1, maxCount),
		help:  "The longest that a synced entry stays only in the journal, and that a deleted ledger keeps its space.",
	}, {
		name: "dbStorage_writeCacheMaxSizeMb", fallback: "64",
		value: number(func(s *Settings) *int64 { return &s.WriteCacheSize }, megabytes, 1, maxMegabytes),
		help:  "Memory for entries on their way from the journal to the entry logs.",
	}, {
		name: "dbStorage_readAheadCacheMaxSizeMb", fallback: "32",
		value: number(func(s *Settings) *int64 { return &s.ReadCacheSize }, megabytes, 1, maxMegabytes),
		help:  "Memory for entries that are read ahead from the entry logs.",
	}, {
		name: "majorCompactionThreshold", fallback: "0.3",
		value: fraction(func(s *Settings) *float64 { return &s.CompactionThreshold }),
		help:  "An entry log is rewritten when less than this share of it is still needed.",
	}, {
		name: "diskUsageThreshold", fallback: "1",
		value: fraction(func(s *Settings) *float64 { return &s.DiskUsageThreshold }),
		help:  "Messages are refused once this share of a disk is used. At least 512 MiB is kept from them in any case, so that consumers can drain a full disk.",
	}}},

	{"Diagnostics", []setting{{
		name: "logLevel", fallback: "info",
		value: logLevel(func(s *Settings) *slog.Level { return &s.LogLevel }),
		help:  "The least severe messages that are logged.",
	}, {
		name: "enableProfiling", fallback: "false",
		value: boolean(func(s *Settings) *bool { return &s.Profiling }),
		help:  "Serve Go's profiles under /debug/pprof/ on the HTTP port.",
	}}},
}

// settings returns every row of the table, in order.
func settings() []setting {
	var all []setting
	for _, s := range table {
		all = append(all, s.settings...)
	}
	return all
}
