package kafka

import (
	"cmp"
	"math"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/topics/catalog"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/policy/policypb"
)

// The configs that others depend on.
const (
	retentionMsConfig    = "retention.ms"
	retentionBytesConfig = "retention.bytes"
	cleanupConfig        = "cleanup.policy"
	dirtyRatioConfig     = "min.cleanable.dirty.ratio"
	minInSyncConfig      = "min.insync.replicas"
)

// topicConfig is one of Kafka's topic configs, as it maps onto policies.
type topicConfig struct {
	name string
	// ofBroker is the name of the broker's config that gives its default.
	ofBroker string
	kind     kmsg.ConfigType
	about    string

	// get returns the value in force, and whether the topic itself sets it.
	get func(*configView) (value string, own bool)
	// set stores a number, or for nil stops overriding. Numbers start at least.
	set   func(own *policy.Overrides, n *int64)
	least int64

	// fixed is the only value of a config that has no get. A bound that is met with room
	// to spare may be set to anything from there up, which changes nothing.
	fixed   string
	isBound bool
	// allows is a value that permits what never happens here, and so changes nothing either.
	allows string
	// follows stands for fixed where only Pulsar's policies can change the value.
	follows func(*configView) string
}

const noLongLimit = "9223372036854775807"

// topicConfigs is sorted by name.
var topicConfigs = []topicConfig{{
	name: cleanupConfig, ofBroker: "log.cleanup.policy", kind: kmsg.ConfigTypeList,
	about: "Whether old records are deleted, compacted, or both.",
	get: func(v *configView) (string, bool) {
		value := policy.CleanupDelete
		if c := v.inForce.Cleanup; c.Expire {
			value = policy.CleanupBoth
		} else if c.Compact {
			value = policy.CleanupCompact
		}
		return value, v.own.CleanupPolicy != nil
	},
}, {
	name: "compression.type", ofBroker: "compression.type", kind: kmsg.ConfigTypeString, fixed: "producer",
	about: "Batches are stored as their producer compressed them.",
}, {
	name: "delete.retention.ms", ofBroker: "log.cleaner.delete.retention.ms", kind: kmsg.ConfigTypeLong,
	about: "How long compaction keeps a tombstone.",
	get: func(v *configView) (string, bool) {
		return ownOr(v.own.DeleteRetentionMs, policy.KafkaTombstonesAge.Milliseconds())
	},
	set: func(own *policy.Overrides, n *int64) { own.KafkaConfigs.DeleteRetentionMs = n },
}, {
	name: "flush.messages", ofBroker: "log.flush.interval.messages", kind: kmsg.ConfigTypeLong, fixed: "1", isBound: true, least: 1,
	about: "Every batch is synced before it is acknowledged.",
}, {
	name: "flush.ms", ofBroker: "log.flush.interval.ms", kind: kmsg.ConfigTypeLong, fixed: "0", isBound: true,
	about: "Every batch is synced before it is acknowledged.",
}, {
	name: "max.compaction.lag.ms", ofBroker: "log.cleaner.max.compaction.lag.ms", kind: kmsg.ConfigTypeLong, fixed: noLongLimit,
	about: "Compaction has no deadline.",
}, {
	name: "max.message.bytes", ofBroker: "message.max.bytes", kind: kmsg.ConfigTypeInt, least: 1,
	about: "The largest batch, within the broker's maxMessageSize.",
	get: func(v *configView) (string, bool) {
		return strconv.Itoa(min(cmp.Or(v.inForce.Limits.MessageSize, v.messageSize), v.messageSize)), v.sets(policy.MaxMessageSize)
	},
	set: func(own *policy.Overrides, n *int64) { own.MaxMessageSize = narrowed(n) },
}, {
	name: "message.timestamp.after.max.ms", ofBroker: "log.message.timestamp.after.max.ms", kind: kmsg.ConfigTypeLong, fixed: noLongLimit,
	about: "Any timestamp is accepted.",
}, {
	name: "message.timestamp.before.max.ms", ofBroker: "log.message.timestamp.before.max.ms", kind: kmsg.ConfigTypeLong, fixed: noLongLimit,
	about: "Any timestamp is accepted.",
}, {
	name: "message.timestamp.difference.max.ms", ofBroker: "log.message.timestamp.difference.max.ms", kind: kmsg.ConfigTypeLong, fixed: noLongLimit,
	about: "Any timestamp is accepted.",
}, {
	name: "message.timestamp.type", ofBroker: "log.message.timestamp.type", kind: kmsg.ConfigTypeString, fixed: "CreateTime",
	about: "Records keep their producer's timestamps.",
}, {
	name: dirtyRatioConfig, ofBroker: "log.cleaner.min.cleanable.ratio", kind: kmsg.ConfigTypeDouble,
	about: "The share of a partition's batches that must be new to start a compaction.",
	get: func(v *configView) (string, bool) {
		return strconv.FormatFloat(v.own.GetMinCleanableDirtyRatio(), 'f', -1, 64), v.own.MinCleanableDirtyRatio != nil
	},
}, {
	name: "min.compaction.lag.ms", ofBroker: "log.cleaner.min.compaction.lag.ms", kind: kmsg.ConfigTypeLong,
	about: "How long after its arrival a record is safe from compaction.",
	get:   func(v *configView) (string, bool) { return ownOr(v.own.MinCompactionLagMs, 0) },
	set:   func(own *policy.Overrides, n *int64) { own.KafkaConfigs.MinCompactionLagMs = n },
}, {
	name: minInSyncConfig, ofBroker: minInSyncConfig, kind: kmsg.ConfigTypeInt, least: 1,
	about: "The ack quorum: the bookies that sync a batch before it is acknowledged.",
	get: func(v *configView) (string, bool) {
		return strconv.Itoa(v.inForce.Quorums.Ack), v.sets(policy.Persistence)
	},
}, {
	name: "preallocate", ofBroker: "log.preallocate", kind: kmsg.ConfigTypeBoolean, fixed: "false",
	about: "Topics have no files of their own.",
}, {
	name: "remote.storage.enable", kind: kmsg.ConfigTypeBoolean,
	about:   "Whether a threshold offloads the topic, which its offload policies decide.",
	follows: func(v *configView) string { return strconv.FormatBool(v.inForce.Offload.Automatic()) },
}, {
	name: retentionBytesConfig, ofBroker: "log.retention.bytes", kind: kmsg.ConfigTypeLong, least: -1,
	about: "The bytes that a partition keeps, or -1 for no limit.",
	get: func(v *configView) (string, bool) {
		return v.retentionLimit(v.own.RetentionBytes, func(r policy.Retention) int64 { return cmp.Or(r.Bytes, -1) })
	},
	set: func(own *policy.Overrides, n *int64) { own.KafkaConfigs.RetentionBytes = n },
}, {
	name: retentionMsConfig, ofBroker: "log.retention.ms", kind: kmsg.ConfigTypeLong, least: -1,
	about: "How long a partition keeps a record, or -1 for no limit.",
	get:   func(v *configView) (string, bool) { return v.retentionLimit(v.own.RetentionMs, retentionMillis) },
	set:   func(own *policy.Overrides, n *int64) { own.KafkaConfigs.RetentionMs = n },
}, {
	name: "segment.bytes", ofBroker: "log.segment.bytes", kind: kmsg.ConfigTypeInt, least: policy.LeastSegmentBytes,
	about: "The size at which a partition moves on to a new ledger.",
	get: func(v *configView) (string, bool) {
		return strconv.FormatInt(min(v.inForce.Rollover.MaxBytes, math.MaxInt32), 10), v.own.SegmentBytes != nil
	},
	set: func(own *policy.Overrides, n *int64) { own.KafkaConfigs.SegmentBytes = narrowed(n) },
}, {
	name: "segment.jitter.ms", ofBroker: "log.roll.jitter.ms", kind: kmsg.ConfigTypeLong, fixed: "0",
	about: "Nothing is taken off segment.ms.",
}, {
	name: "segment.ms", ofBroker: "log.roll.ms", kind: kmsg.ConfigTypeLong, least: 1,
	about: "The age at which a partition moves on to a new ledger.",
	get: func(v *configView) (string, bool) {
		return ownOr(v.own.SegmentMs, v.inForce.Rollover.MaxAge.Milliseconds())
	},
	set: func(own *policy.Overrides, n *int64) { own.KafkaConfigs.SegmentMs = n },
}, {
	name: "unclean.leader.election.enable", ofBroker: "unclean.leader.election.enable", kind: kmsg.ConfigTypeBoolean, fixed: "false", allows: "true",
	about: "A new leader always has every acknowledged record.",
}}

func ownOr(own *int64, otherwise int64) (string, bool) {
	if own != nil {
		otherwise = *own
	}
	return strconv.FormatInt(otherwise, 10), own != nil
}

func narrowed(n *int64) *int32 {
	if n == nil {
		return nil
	}
	return new(int32(*n))
}

func retentionMillis(r policy.Retention) int64 {
	switch {
	case r.Bytes == 0: // Nothing is kept, whatever the age.
		return 0
	case r.Age < 0:
		return -1
	}
	return r.Age.Milliseconds()
}

// configView is a topic's policies, seen as Kafka's configs. It does no I/O.
type configView struct {
	layers catalog.Layers
	// inherited are the policies without the last layer.
	inherited, inForce policy.Policies
	// own is never nil.
	own *policypb.KafkaConfigs
	// messageSize is the broker's limit, and copies the most that the cluster can keep.
	messageSize, copies int
}

func (c *conn) configView(layers catalog.Layers) *configView {
	opts := &c.server.opts
	return newConfigView(layers, opts.Broker.Policies, opts.MaxMessageSize, opts.Broker.MostCopies())
}

func newConfigView(layers catalog.Layers, resolve func(catalog.Layers) policy.Policies, messageSize, copies int) *configView {
	return &configView{
		layers: layers, inherited: resolve(layers[:len(layers)-1]), inForce: resolve(layers),
		own: cmp.Or(layers.Own().GetKafkaConfigs(), &policypb.KafkaConfigs{}), messageSize: messageSize, copies: copies,
	}
}

// sets reports whether the topic itself sets a policy.
func (v *configView) sets(kind policy.Kind) bool { return kind.SetIn(v.layers.Own()) }

func (v *configView) retentionLimit(own *int64, of func(policy.Retention) int64) (string, bool) {
	r := v.inForce.Retention
	switch c := v.inForce.Cleanup; {
	case v.sets(policy.RetentionKind): // Pulsar's policy wins.
		return strconv.FormatInt(of(r), 10), true
	case c.Compact && !c.Expire: // As in Kafka, it is shown though it has no effect.
		r = policy.KafkaRetention(v.own, v.inherited.Retention)
	}
	return ownOr(own, of(r))
}

// describe returns the configs with the given names, or all for none.
func (v *configView) describe(names []string) (all []kmsg.DescribeConfigsResponseResourceConfig) {
	for i := range topicConfigs {
		if config := &topicConfigs[i]; len(names) == 0 || slices.Contains(names, config.name) {
			all = append(all, v.describeOne(config))
		}
	}
	return all
}

func (v *configView) describeOne(config *topicConfig) kmsg.DescribeConfigsResponseResourceConfig {
	value, own := config.fixed, false
	if config.get != nil {
		value, own = config.get(v)
	} else if config.follows != nil {
		value = config.follows(v)
	}
	out := kmsg.DescribeConfigsResponseResourceConfig{
		Name: config.name, Value: &value, ReadOnly: config.get == nil, IsDefault: !own, Source: kmsg.ConfigSourceDefaultConfig,
		ConfigType: config.kind, Documentation: &config.about,
	}
	if own {
		out.Source = kmsg.ConfigSourceDynamicTopicConfig
	}
	return out
}

func configsCost(resources int) int64 {
	return int64(resources) * int64(listedTopicBytes+len(topicConfigs)*listedConfigBytes)
}
