package kafka

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"google.golang.org/protobuf/proto"

	"geminga/internal/topics/policy"
	"geminga/internal/topics/policy/policypb"
)

// configEdit is one change to a topic's configs.
type configEdit struct {
	name  string
	op    kmsg.IncrementalAlterConfigOp
	value *string
}

func (e configEdit) deletes() bool { return e.op == kmsg.IncrementalAlterConfigOpDelete }

// showEdits is for the audit trail.
func showEdits(edits []configEdit) map[string]*string {
	shown := map[string]*string{}
	for _, e := range edits {
		switch {
		case e.deletes():
			shown[e.name] = nil
		case e.op == kmsg.IncrementalAlterConfigOpSet:
			shown[e.name] = e.value
		default:
			shown[e.name+" "+strings.ToLower(e.op.String())] = e.value
		}
	}
	return shown
}

// differs reports whether own is other than what the topic sets now.
func (v *configView) differs(own *policy.Overrides) bool {
	return !proto.Equal(own, cmp.Or(v.layers.Own(), &policy.Overrides{}))
}

// withResets turns a full list of a topic's configs into edits. It spares what only
// Pulsar's policies say of retention and quorums, since a caller that leaves them
// out need not know that it would lose data by that.
func (v *configView) withResets(edits []configEdit) []configEdit {
	all := slices.Clone(edits)
	for _, config := range topicConfigs {
		spared := config.name == minInSyncConfig || isRetentionConfig(config.name) && v.sets(policy.RetentionKind)
		if !spared && config.get != nil && !slices.ContainsFunc(edits, func(e configEdit) bool { return e.name == config.name }) {
			all = append(all, configEdit{name: config.name, op: kmsg.IncrementalAlterConfigOpDelete})
		}
	}
	return all
}

func isRetentionConfig(configName string) bool {
	return configName == retentionMsConfig || configName == retentionBytesConfig
}

// withoutEchoes leaves out edits of retention if they only repeat what is shown of the
// topic's Pulsar policy. Tools write back what they have read, and as Kafka's the same
// limits would remove what groups have yet to read.
func (v *configView) withoutEchoes(edits []configEdit) []configEdit {
	ofRetention := func(e configEdit) bool { return isRetentionConfig(e.name) }
	changes := func(e configEdit) bool {
		return ofRetention(e) && (e.op != kmsg.IncrementalAlterConfigOpSet || e.value == nil || *e.value != *v.describe([]string{e.name})[0].Value)
	}
	if !v.sets(policy.RetentionKind) || slices.ContainsFunc(edits, changes) {
		return edits
	}
	return slices.DeleteFunc(slices.Clone(edits), ofRetention)
}

// edited returns what the topic sets after some edits. replicas may be byDefault.
func (v *configView) edited(edits []configEdit, replicas int) (*policy.Overrides, error) {
	own := &policy.Overrides{}
	proto.Merge(own, v.layers.Own())
	own.KafkaConfigs = cmp.Or(own.KafkaConfigs, &policypb.KafkaConfigs{})
	edits = v.withoutEchoes(edits)
	if slices.ContainsFunc(edits, func(e configEdit) bool { return isRetentionConfig(e.name) }) {
		adoptRetention(own)
	}
	inSync := keepInSync
	for i, e := range edits {
		at := slices.IndexFunc(topicConfigs, func(config topicConfig) bool { return config.name == e.name })
		var err error
		switch {
		case at < 0:
			err = refuseAs(kerr.InvalidConfig, "the topic config %.100q is not supported; describing a topic's configs lists those that are", e.name)
		case slices.ContainsFunc(edits[:i], func(earlier configEdit) bool { return earlier.name == e.name }):
			err = refuseAs(kerr.InvalidRequest, "the request names %s more than once", e.name)
		case e.op < kmsg.IncrementalAlterConfigOpSet || e.op > kmsg.IncrementalAlterConfigOpSubtract:
			err = refuseAs(kerr.InvalidRequest, "%d is no operation on a config", e.op)
		case e.value == nil && !e.deletes():
			err = refuseAs(kerr.InvalidConfig, "%s needs a value", e.name)
		case e.name == cleanupConfig:
			err = v.editCleanup(own, e)
		default:
			err = topicConfigs[at].edit(v, own, e, &inSync)
		}
		if err != nil {
			return nil, err
		}
	}
	if err := v.editQuorums(own, replicas, inSync); err != nil {
		return nil, err
	}
	if proto.Size(own.KafkaConfigs) == 0 {
		own.KafkaConfigs = nil
	}
	if v.inForce.TopicLevelOff && v.differs(own) {
		return nil, refuseAs(kerr.PolicyViolation, "topics cannot have configs of their own while topicLevelPoliciesEnabled is off")
	}
	return own, nil
}

// What edits may say of min.insync.replicas, besides a count.
const keepInSync, resetInSync = 0, byDefault

// edit takes any config but cleanup.policy. It leaves min.insync.replicas in inSync.
func (config *topicConfig) edit(v *configView, own *policy.Overrides, e configEdit, inSync *int) error {
	var n *int64
	var ratio *float64
	switch {
	case e.deletes():
	case e.op != kmsg.IncrementalAlterConfigOpSet:
		return refuseAs(kerr.InvalidConfig, "%s is not a list, so it can only be set or deleted", e.name)
	case config.follows != nil:
		if now := config.follows(v); !strings.EqualFold(strings.TrimSpace(*e.value), now) {
			return refuseAs(kerr.InvalidConfig, "%s=%.100s is not supported; it is %s until pulsar-admin changes that. %s", e.name, *e.value, now, config.about)
		}
	case config.get == nil && !config.isBound:
		if value := strings.TrimSpace(*e.value); !strings.EqualFold(value, config.fixed) && !strings.EqualFold(value, cmp.Or(config.allows, config.fixed)) {
			return refuseAs(kerr.InvalidConfig, "%s=%.100s is not supported; it is always %s. %s", e.name, *e.value, config.fixed, config.about)
		}
	case config.name == dirtyRatioConfig:
		number, err := strconv.ParseFloat(strings.TrimSpace(*e.value), 64)
		if err != nil || !policy.IsRatio(number) {
			return refuseAs(kerr.InvalidConfig, "%s must be a number from 0 to 1, not %.100q", e.name, *e.value)
		}
		ratio = &number
	default:
		bits := 64
		if config.kind == kmsg.ConfigTypeInt {
			bits = 32
		}
		number, err := strconv.ParseInt(strings.TrimSpace(*e.value), 10, bits)
		if err != nil || number < config.least {
			return refuseAs(kerr.InvalidConfig, "%s must be a %d-bit integer of at least %d, not %.100q", e.name, bits, config.least, *e.value)
		}
		n = &number
	}
	switch {
	case config.set != nil:
		config.set(own, n)
	case config.name == dirtyRatioConfig:
		own.KafkaConfigs.MinCleanableDirtyRatio = ratio
	case config.name == minInSyncConfig && n == nil:
		*inSync = resetInSync
	case config.name == minInSyncConfig:
		*inSync = int(*n)
	}
	return nil
}

// adoptRetention restates a topic's own Pulsar retention as Kafka's, which it would win over.
// Pulsar's way to keep nothing, 0 for both limits, would void a limit that is set next.
func adoptRetention(own *policy.Overrides) {
	if own.GetRetention() == nil {
		return
	}
	k, r := own.KafkaConfigs, policy.NewRetention(int64(own.GetRetention().GetMinutes()), own.GetRetention().GetMegabytes())
	if own.Retention, k.RetentionMs, k.RetentionBytes = nil, nil, nil; r.Bytes != 0 {
		k.RetentionMs, k.RetentionBytes = new(retentionMillis(r)), new(r.Bytes)
	}
}

func (v *configView) editCleanup(own *policy.Overrides, e configEdit) error {
	if e.deletes() {
		own.KafkaConfigs.CleanupPolicy = nil
		return nil
	}
	var compact, expire bool
	if e.op != kmsg.IncrementalAlterConfigOpSet {
		compact, expire = v.inForce.Cleanup.Compact, !v.inForce.Cleanup.Compact || v.inForce.Cleanup.Expire
	}
	wanted := e.op != kmsg.IncrementalAlterConfigOpSubtract
	for word := range strings.SplitSeq(*e.value, ",") {
		switch strings.TrimSpace(word) {
		case policy.CleanupCompact:
			compact = wanted
		case policy.CleanupDelete:
			expire = wanted
		default:
			return refuseAs(kerr.InvalidConfig, "%s must be delete, compact or both, not %.100q", e.name, *e.value)
		}
	}
	switch {
	case compact && expire:
		own.KafkaConfigs.CleanupPolicy = new(policy.CleanupBoth)
		adoptRetention(own)
	case compact:
		own.KafkaConfigs.CleanupPolicy = new(policy.CleanupCompact)
	case expire:
		own.KafkaConfigs.CleanupPolicy = new(policy.CleanupDelete)
	default:
		return refuseAs(kerr.InvalidConfig, "%s cannot be empty; to keep everything, set retention.ms to -1", e.name)
	}
	return nil
}

// editQuorums maps replicas to the write quorum and inSync to the ack quorum, as far
// as the cluster has bookies. What comes to the inherited quorums is not stored, so
// that the topic gains copies when its namespace or cluster does.
func (v *configView) editQuorums(own *policy.Overrides, replicas, inSync int) error {
	if replicas == byDefault && inSync == keepInSync {
		return nil
	}
	q, inherited := v.inForce.Quorums, v.inherited.Quorums
	if write := min(replicas, v.copies); replicas != byDefault && write != q.Write {
		q.Ensemble, q.Write, inSync = write, write, cmp.Or(inSync, resetInSync)
	}
	switch {
	case inSync > q.Write && q.Write < v.copies:
		return refuseAs(kerr.InvalidConfig, "%s cannot exceed the topic's %d copies", minInSyncConfig, q.Write)
	case inSync > 0:
		q.Ack = min(max(inSync, (q.Write+1)/2), q.Write) // Recovery needs half.
	case inSync == resetInSync && q.Write == inherited.Write:
		q.Ack = inherited.Ack
	case inSync == resetInSync:
		q.Ack = q.Write/2 + 1
	}
	if own.Persistence = nil; q != inherited || v.inForce.AckSaveRate != v.inherited.AckSaveRate {
		own.Persistence = &policypb.Persistence{
			Ensemble: int32(q.Ensemble), WriteQuorum: int32(q.Write), AckQuorum: int32(q.Ack), AckSaveRate: v.inForce.AckSaveRate,
		}
	}
	return nil
}
