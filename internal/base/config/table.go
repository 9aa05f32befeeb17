package config

import (
	"log/slog"
	"math"
	"time"

	"geminga/internal/base/bundle"
)

// setting is one row of the table.
type setting struct {
	name     string
	alias    string // An older name that Pulsar's files still use.
	fallback string // The default, as a user would write it.
	// serverFallback, if set, is the default of geminga server.
	serverFallback string
	value          value
	// serverOnly marks a setting that standalone has no use for.
	serverOnly bool
	// alwaysBounded marks a memory limit that 0 or -1 turns off in Pulsar.
	// Here those leave the default in force (P7).
	alwaysBounded bool
	// dynamic marks a setting that can be changed while brokers run.
	dynamic bool
	help    string
}

func (def setting) fallbackIn(mode Mode) string {
	if mode == Server && def.serverFallback != "" {
		return def.serverFallback
	}
	return def.fallback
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
	maxRate      = 1 << 40
	maxSeconds   = 365 * 24 * 60 * 60
)

var table = []section{
	{"Network", []setting{{
		name: "clusterName", fallback: "standalone", serverFallback: "geminga",
		value: identifier(func(s *Settings) *string { return &s.ClusterName }),
		help:  "The cluster's name in the admin API and in metrics.",
	}, {
		name: "bindAddress", fallback: "127.0.0.1",
		value: host(func(s *Settings) *string { return &s.BindAddress }),
		help:  "The address to listen on. 0.0.0.0 means every interface.",
	}, {
		name:  "advertisedAddress",
		value: host(func(s *Settings) *string { return &s.AdvertisedAddress }),
		help:  "The host at which clients and other nodes reach this one. If unset, clients keep using the address that they connected to, and nodes use bindAddress.",
	}, {
		name: "brokerServicePort", fallback: "6650",
		value: number(func(s *Settings) *int { return &s.PulsarPort }, count, 0, math.MaxUint16),
		help:  "The port of the Pulsar protocol. 0 picks a free one.",
	}, {
		name: "webServicePort", fallback: "8080",
		value: number(func(s *Settings) *int { return &s.HTTPPort }, count, 0, math.MaxUint16),
		help:  "The port of the admin API, HTTP lookup, health checks and metrics. 0 picks a free one.",
	}, {
		name:  "advertisedListeners",
		value: advertisedListeners(func(s *Settings) *[]Listener { return &s.AdvertisedListeners }),
		help:  "This broker's address on each of several networks. A client chooses one by its listener name, or by connecting to one of bindAddresses.",
	}, {
		name:  "internalListenerName",
		value: listenerName(func(s *Settings) *string { return &s.InternalListener }),
		help:  "The listener of clients that choose none. If unset, it is the first of advertisedListeners. A name that is not among those stands for advertisedAddress and brokerServicePort.",
	}, {
		name:  "bindAddresses",
		value: boundListeners(func(s *Settings) *[]Listener { return &s.BindAddresses }),
		help:  "More ports for the Pulsar protocol. A client of one is sent to each broker's advertised listener of the same name.",
	}, {
		name: "keepAliveIntervalSeconds", fallback: "30",
		value: number(func(s *Settings) *time.Duration { return &s.KeepAlive }, seconds, 1, maxSeconds),
		help:  "A silent connection is pinged after this time, and closed if it stays silent as long again.",
	}, {
		name: "maxMessageSize", fallback: "5242880",
		value: number(func(s *Settings) *int { return &s.MaxMessageSize }, inBytes, 1024, LargestMessageSize),
		help:  "The largest message or batch that a producer may send.",
	}, {
		name: "maxMessagePublishBufferSizeInMB", fallback: "128", alwaysBounded: true,
		value: number(func(s *Settings) *int64 { return &s.PublishBufferSize }, megabytes, 1, maxMegabytes),
		help:  "Memory for messages that are received and not yet stored. When it is full, producers wait.",
	}}},

	{"Cluster", []setting{{
		name:  "metadataStoreUrl",
		value: metadataURL(func(s *Settings) *string { return &s.MetadataURL }),
		help:  "The cluster's etcd. A node without the meta role needs it, and standalone refuses it. ZooKeeper and Oxia are not supported.",
	}, {
		name: "metadataStoreTlsTrustCertsFilePath", serverOnly: true,
		value: freeText(func(s *Settings) *string { return &s.MetadataCAFile }, "a PEM file"),
		help:  "The authorities that sign etcd's certificates. Setting it turns TLS on. The meta role then admits only clients and peers with a certificate that they signed.",
	}, {
		name: "metadataStoreTlsCertificateFilePath", serverOnly: true,
		value: freeText(func(s *Settings) *string { return &s.MetadataCertFile }, "a PEM file"),
		help:  "The certificate that this node shows to etcd, and with the meta role, to etcd's clients and peers.",
	}, {
		name: "metadataStoreTlsKeyFilePath", serverOnly: true,
		value: freeText(func(s *Settings) *string { return &s.MetadataKeyFile }, "a PEM file"),
		help:  "The private key of that certificate.",
	}, {
		name: "metadataStoreUser", serverOnly: true,
		value: freeText(func(s *Settings) *string { return &s.MetadataUser }, "a name"),
		help:  "The user of an external etcd that has authentication on.",
	}, {
		name: "metadataStorePassword", serverOnly: true,
		value: freeText(func(s *Settings) *Secret { return &s.MetadataPassword }, "any text"),
		help:  "That user's password, which is never logged. Give it in a file or as GEMINGA_METADATA_STORE_PASSWORD, since other users can see a command line.",
	}, {
		name: "metaPort", fallback: "2379", serverOnly: true,
		value: number(func(s *Settings) *int { return &s.MetaPort }, count, 0, math.MaxUint16),
		help:  "The port on which the meta role serves other nodes. 0 picks a free one.",
	}, {
		name: "metaPeerPort", fallback: "2380", serverOnly: true,
		value: number(func(s *Settings) *int { return &s.MetaPeerPort }, count, 0, math.MaxUint16),
		help:  "The port on which members of the meta role talk to each other. 0 picks a free one.",
	}, {
		name: "bookiePort", fallback: "3181", serverOnly: true,
		value: number(func(s *Settings) *int { return &s.BookiePort }, count, 0, math.MaxUint16),
		help:  "The port on which the bookie serves other nodes. 0 picks a free one.",
	}, {
		name: "bookieRack", serverOnly: true,
		value: rack(func(s *Settings) *string { return &s.Rack }),
		help:  "The rack or zone of this node's bookie. An entry's copies are spread over as many racks as there are.",
	}}},

	{"Topics and subscriptions", []setting{{
		name: "allowAutoTopicCreation", fallback: "true", dynamic: true,
		value: boolean(func(s *Settings) *bool { return &s.AutoCreateTopics }),
		help:  "Create a topic when a client first uses it.",
	}, {
		name: "allowAutoTopicCreationType", fallback: "non-partitioned", dynamic: true,
		value: oneOf(func(s *Settings) *string { return &s.AutoCreateTopicType }, "non-partitioned", "partitioned"),
		help:  "The kind of topic that is created automatically.",
	}, {
		name: "defaultNumPartitions", fallback: "1", dynamic: true,
		value: number(func(s *Settings) *int { return &s.DefaultPartitions }, count, 1, 10000),
		help:  "The partitions of a partitioned topic that is created automatically.",
	}, {
		name: "allowAutoSubscriptionCreation", fallback: "true", dynamic: true,
		value: boolean(func(s *Settings) *bool { return &s.AutoCreateSubscriptions }),
		help:  "Create a subscription when a consumer first uses it.",
	}, {
		name: "defaultNumberOfNamespaceBundles", fallback: "4",
		value: number(func(s *Settings) *int { return &s.DefaultBundles }, count, 1, 128),
		help:  "The bundles of a namespace whose request names no number. public/default starts with 16.",
	}, {
		name: "maxUnackedMessagesPerConsumer", fallback: "50000", dynamic: true,
		value: number(func(s *Settings) *int { return &s.MaxUnackedPerConsumer }, count, 0, maxCount),
		help:  "A Shared or Key_Shared consumer gets no more while it holds this many unacknowledged messages. 0 means no limit.",
	}, {
		name: "maxUnackedMessagesPerSubscription", fallback: "200000", dynamic: true,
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

	{"Balancing", []setting{{
		name: "loadBalancerEnabled", fallback: "true", dynamic: true,
		value: boolean(func(s *Settings) *bool { return &s.Balancing }),
		help:  "If false, no bundle is moved or split because of its load. Bundles still get owners, and leave a broker that stops or is drained.",
	}, {
		name: "loadBalancerSheddingEnabled", fallback: "true", dynamic: true,
		value: boolean(func(s *Settings) *bool { return &s.Shedding }),
		help:  "Move bundles from brokers with more than their share to those with less.",
	}, {
		name: "loadBalancerIntervalMillis", fallback: "10000",
		value: number(func(s *Settings) *time.Duration { return &s.BalanceInterval }, milliseconds, 20, 3_600_000),
		help:  "The time between rounds of balancing. A load must last 5 rounds to be acted on, and a bundle that has moved rests for 30.",
	}, {
		name: "loadBalancerBrokerThresholdShedderPercentage", fallback: "10", dynamic: true,
		value: number(func(s *Settings) *int { return &s.TolerancePercent }, count, 1, 100),
		help:  "How far a broker's load may be from an even share, in percent of that share.",
	}, {
		name: "loadBalancerBrokerOverloadedThresholdPercentage", fallback: "85", dynamic: true,
		value: number(func(s *Settings) *int { return &s.OverloadedPercent }, count, 1, 100),
		help:  "A broker that uses more of its CPU or bandwidth is overloaded, and is given less than an even share.",
	}, {
		name:  "loadBalancerOverrideBrokerNicSpeedGbps",
		value: gigabits(func(s *Settings) *float64 { return &s.NICGigabits }),
		help:  "The speed of the broker's network in each direction. If unset, it is what the machine's physical interfaces report, and with none, bandwidth is not judged.",
	}}},

	{"Splitting bundles", []setting{{
		name: "loadBalancerAutoBundleSplitEnabled", fallback: "true", dynamic: true,
		value: boolean(func(s *Settings) *bool { return &s.AutoSplit }),
		help:  "Split a bundle of two or more topics that stays above any of the next four limits.",
	}, {
		name: "loadBalancerNamespaceBundleMaxTopics", fallback: "1000", dynamic: true,
		value: number(func(s *Settings) *int { return &s.BundleMaxTopics }, count, Unlimited, maxCount),
		help:  "A bundle's loaded topics and partitions. 0 and -1 mean no limit.",
	}, {
		name: "loadBalancerNamespaceBundleMaxSessions", fallback: "1000", dynamic: true,
		value: number(func(s *Settings) *int { return &s.BundleMaxSessions }, count, Unlimited, maxCount),
		help:  "A bundle's producers and consumers. 0 and -1 mean no limit.",
	}, {
		name: "loadBalancerNamespaceBundleMaxMsgRate", fallback: "30000", dynamic: true,
		value: number(func(s *Settings) *int { return &s.BundleMaxMessageRate }, count, Unlimited, maxCount),
		help:  "A bundle's messages a second, in and out. 0 and -1 mean no limit.",
	}, {
		name: "loadBalancerNamespaceBundleMaxBandwidthMbytes", fallback: "100", dynamic: true,
		value: number(func(s *Settings) *int64 { return &s.BundleMaxByteRate }, megabytes, Unlimited, maxCount),
		help:  "A bundle's traffic a second, in and out. 0 and -1 mean no limit.",
	}, {
		name: "loadBalancerNamespaceMaximumBundles", fallback: "128", dynamic: true,
		value: number(func(s *Settings) *int { return &s.MaxBundles }, count, 1, bundle.MaxBundles),
		help:  "A namespace with this many bundles is split only on request.",
	}, {
		name: "defaultNamespaceBundleSplitAlgorithm", fallback: string(bundle.RangeEquallyDivide), dynamic: true,
		value: oneOf(func(s *Settings) *bundle.Algorithm { return &s.SplitAlgorithm },
			bundle.RangeEquallyDivide, bundle.TopicCountEquallyDivide, bundle.FlowOrQPSEquallyDivide),
		help: "Where automatic splits cut, and requests that name no algorithm.",
	}, {
		name: "supportedNamespaceBundleSplitAlgorithms", fallback: join(bundle.Algorithms(), ","), dynamic: true,
		value: someOf(func(s *Settings) *[]bundle.Algorithm { return &s.SplitAlgorithms }, bundle.Algorithms()...),
		help:  "The algorithms that a request may name. The default algorithm must be one of them.",
	}, {
		name: "flowOrQpsDifferenceThresholdPercentage", fallback: "10", dynamic: true,
		value: number(func(s *Settings) *int { return &s.SplitTolerancePercent }, count, 0, 10000),
		help:  "How far a bundle must exceed its limit of messages or traffic for flow_or_qps_equally_divide to cut it.",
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
		name: "managedLedgerDefaultEnsembleSize", fallback: "1", serverFallback: "3",
		value: number(func(s *Settings) *int { return &s.EnsembleSize }, count, 1, 64),
		help:  "The bookies that a ledger is spread over. Standalone has one, and refuses more.",
	}, {
		name: "managedLedgerDefaultWriteQuorum", fallback: "1", serverFallback: "3",
		value: number(func(s *Settings) *int { return &s.WriteQuorum }, count, 1, 64),
		help:  "The copies of each entry: at most the ensemble size. Standalone refuses more than one.",
	}, {
		name: "managedLedgerDefaultAckQuorum", fallback: "1", serverFallback: "2",
		value: number(func(s *Settings) *int { return &s.AckQuorum }, count, 1, 64),
		help:  "The copies that are synced before a receipt: from half the write quorum to all of it. Standalone refuses more than one.",
	}, {
		name: "defaultRetentionTimeInMinutes", fallback: "0", dynamic: true,
		value: number(func(s *Settings) *int { return &s.RetentionMinutes }, minutes.unscaled(), Unlimited, maxCount),
		help:  "How long acknowledged messages are kept. -1 means no limit. Set it together with the size.",
	}, {
		name: "defaultRetentionSizeInMB", fallback: "0", dynamic: true,
		value: number(func(s *Settings) *int { return &s.RetentionMB }, megabytes.unscaled(), Unlimited, maxCount),
		help:  "How much acknowledged data a partition keeps. -1 means no limit. Set it together with the time.",
	}, {
		name: "retentionCheckIntervalInSeconds", fallback: "120",
		value: number(func(s *Settings) *time.Duration { return &s.RetentionCheckInterval }, seconds, 1, maxSeconds),
		help:  "How often topics are checked for retention, TTL, expired subscriptions, inactivity and compaction.",
	}}},

	webSection,
	memorySection,
	lifetimeSection,
	offloadSection,
	trashSection,
	safetySection,
	admissionSection,
	quotaSection,
	isolationSection,
	authSection,
	tlsSection,
	kafkaSection,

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
		name: "journalMaxGroupWaitMSec", fallback: "1",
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
		help:  "Messages are refused once this share of a disk is used. A fifth of the disk, up to 512 MiB, is kept from them in any case, so that consumers can drain a full disk.",
	}, {
		name: "bookieMaxDiskSizeMB", fallback: "0",
		value: number(func(s *Settings) *int64 { return &s.MaxDiskSize }, megabytes, 0, maxCount),
		help:  "The bookie acts as if its disks had this size in all, for a disk that it shares. 0 means no limit.",
	}}},

	{"Repair", []setting{{
		name: "lostBookieRecoveryDelay", fallback: "15",
		value: number(func(s *Settings) *time.Duration { return &s.LostBookieDelay }, seconds, 0, maxSeconds),
		help:  "How long a bookie may be down before its copies are made anew on others.",
	}, {
		name: "auditorPeriodicCheckInterval", fallback: "3600",
		value: number(func(s *Settings) *time.Duration { return &s.AuditInterval }, seconds, 1, maxSeconds),
		help:  "How often every ledger's copies are counted, besides whenever a bookie comes, goes or finds damage.",
	}, {
		name: "openLedgerRereplicationGracePeriod", fallback: "30000",
		value: number(func(s *Settings) *time.Duration { return &s.OpenLedgerGrace }, milliseconds, 1, maxCount),
		help:  "How long a ledger's writer has to move off a lost bookie, before repair closes the ledger.",
	}, {
		name: "replicationRateByBytes", fallback: "67108864",
		value: number(func(s *Settings) *int64 { return &s.RepairRate }, inBytes, 1, maxRate),
		help:  "The most that repair copies in a second.",
	}, {
		name: "replicationWorkers", fallback: "8",
		value: number(func(s *Settings) *int { return &s.RepairWorkers }, count, 1, 256),
		help:  "The ledgers that are repaired at a time.",
	}, {
		name: "gcWaitTime", fallback: "600000",
		value: number(func(s *Settings) *time.Duration { return &s.SweepInterval }, milliseconds, 1, maxCount),
		help:  "How often a bookie looks for copies that it need not keep: those of ledgers that were deleted or moved while it was away.",
	}, {
		name: "localScrubInterval", fallback: "604800",
		value: number(func(s *Settings) *time.Duration { return &s.ScrubInterval }, seconds, 1, maxSeconds),
		help:  "How often a bookie reads all that it stores, to find damage.",
	}, {
		name: "localScrubRateByBytes", fallback: "8388608",
		value: number(func(s *Settings) *int64 { return &s.ScrubRate }, inBytes, 1, maxRate),
		help:  "The most that a scrub reads in a second.",
	}}},

	monitoringSection,

	{"Diagnostics", []setting{{
		name: "logLevel", fallback: "info", dynamic: true,
		value: logLevel(func(s *Settings) *slog.Level { return &s.LogLevel }),
		help:  "The least severe messages that are logged.",
	}, {
		name: "consoleEnabled", fallback: "true",
		value: boolean(func(s *Settings) *bool { return &s.Console }),
		help:  "Serve the web console under /console/ on the HTTP port.",
	}, {
		name: "enableProfiling", fallback: "false",
		value: boolean(func(s *Settings) *bool { return &s.Profiling }),
		help:  "Serve Go's profiles under /debug/pprof/ on the HTTP port.",
	}, {
		name: "ignoredDynamicSettings",
		value: typed(func(s *Settings) *[]string { return &s.IgnoredDynamic }, "names separated by commas",
			func(text string) ([]string, bool) { return items(text), true }),
		help: "Settings whose dynamic values this broker does not take. That lets it start despite one that it cannot use.",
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
