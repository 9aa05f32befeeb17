package kafka

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/base/formats"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/policy/policypb"
)

// byDefault asks for the default count of partitions or replicas.
const byDefault = -1

// kafkaDefaults are the policies that every topic made through Kafka starts from.
func kafkaDefaults() *policy.Overrides {
	return &policy.Overrides{KafkaConfigs: &policypb.KafkaConfigs{Native: true}}
}

// isKafkasOwn reports whether clients and tools take a name for one of Kafka's own logs.
func isKafkasOwn(kafkaName string) bool {
	switch kafkaName {
	case "__consumer_offsets", "__transaction_state", "__share_group_state", "__cluster_metadata":
		return true
	}
	return false
}

// newTopicLayers returns the layers that a topic made now would have.
func (c *conn) newTopicLayers() (catalog.Layers, error) {
	ns, err := c.server.opts.Catalog.CachedNamespace(c.namespace)
	if err != nil {
		return nil, err
	}
	layers, err := c.server.opts.Catalog.CachedPolicies(ns.Scope())
	return append(layers, nil, kafkaDefaults()), err
}

func defaultPartitionCount(p policy.Policies) int { return max(p.AutoCreation.Partitions, 1) }

// createOnUse makes a missing topic for a caller that may use it, if the policy allows.
func (c *conn) createOnUse(ctx context.Context, kafkaName string) (kafkaTopic, error) {
	opts, t := &c.server.opts, c.topicName(kafkaName)
	layers, err := c.newTopicLayers()
	p := opts.Broker.Policies(layers)
	if err != nil || !p.AutoCreation.Allowed || isKafkasOwn(kafkaName) {
		return kafkaTopic{}, kerr.UnknownTopicOrPartition
	}
	if err = opts.Broker.RequireFormat(ctx, formats.Kafka); err == nil {
		_, err = opts.Catalog.CreateTopicWith(ctx, t, catalog.TopicSpec{Partitions: defaultPartitionCount(p)}, catalog.Creation{Policies: layers.Own()})
	}
	var found catalog.Resolved
	if err == nil || errors.Is(err, catalog.ErrExists) {
		found, err = opts.Catalog.Resolve(ctx, t)
	}
	switch {
	case err == nil:
		return kafkaTopic{found.Topic, found.Namespace}, nil
	case errors.Is(err, catalog.ErrLimit), errors.Is(err, formats.ErrNotYet):
		if c.server.complaints.Allow() { // The answer has no room for the cause.
			c.log.Warn("cannot create a topic for a Kafka client", "topic", t.String(), "cause", err)
		}
		return kafkaTopic{}, kerr.PolicyViolation
	}
	return kafkaTopic{}, kerr.LeaderNotAvailable
}

// createdTopic is a topic as CreateTopics has made it, or would.
type createdTopic struct {
	id         catalog.ID
	partitions int
	layers     catalog.Layers
}

func (c *conn) createTopics(r request, req *kmsg.CreateTopicsRequest) kmsg.Response {
	changes, created := make([]*topicChange, len(req.Topics)), map[*topicChange]*createdTopic{}
	for i := range req.Topics {
		t, result := &req.Topics[i], &createdTopic{}
		changes[i] = &topicChange{asked: topicRef{name: t.Topic}, apply: func(ctx context.Context, _ kafkaTopic) (value any, err error) {
			*result, value, err = c.createTopic(ctx, t, req.ValidateOnly)
			return value, err
		}}
		created[changes[i]] = result
	}
	changes = topicAdmin{why: "Create a partitioned topic", creates: true, validateOnly: req.ValidateOnly, timeoutMillis: req.TimeoutMillis}.run(c, r, changes)

	build := func() kmsg.Response {
		resp := kmsg.NewPtrCreateTopicsResponse()
		for _, change := range changes {
			out := kmsg.NewCreateTopicsResponseTopic()
			out.Topic, out.ErrorCode, out.ErrorMessage = change.asked.name, topicAdminCode(change.err), messageOf(change.err)
			if result := created[change]; change.err == nil {
				view := c.configView(result.layers)
				out.TopicID, out.NumPartitions, out.ReplicationFactor = result.id, int32(result.partitions), int16(view.inForce.Quorums.Write)
				for _, config := range view.describe(nil) {
					out.Configs = append(out.Configs, kmsg.CreateTopicsResponseTopicConfig{
						Name: config.Name, Value: config.Value, ReadOnly: config.ReadOnly, Source: int8(config.Source),
					})
				}
			}
			resp.Topics = append(resp.Topics, out)
		}
		return resp
	}
	return c.withinCredit(r, func() (int64, func() kmsg.Response) { return configsCost(len(changes)), build })
}

// createTopic also returns what the audit trail shows.
func (c *conn) createTopic(ctx context.Context, t *kmsg.CreateTopicsRequestTopic, check bool) (result createdTopic, value any, err error) {
	switch {
	case isKafkasOwn(t.Topic):
		return result, nil, refuseAs(kerr.InvalidTopicException, "%q is the name of one of Kafka's own logs; choose another", t.Topic)
	case len(t.ReplicaAssignment) > 0:
		return result, nil, errAssignedReplicas
	case t.NumPartitions < 1 && t.NumPartitions != byDefault:
		return result, nil, refuseAs(kerr.InvalidPartitions, "the number of partitions must be at least 1, or -1 for the default, not %d", t.NumPartitions)
	case t.ReplicationFactor < 1 && t.ReplicationFactor != byDefault:
		return result, nil, refuseAs(kerr.InvalidReplicationFactor, "the replication factor must be at least 1, or -1 for the default, not %d", t.ReplicationFactor)
	}
	edits := make([]configEdit, len(t.Configs))
	for i, config := range t.Configs {
		edits[i] = configEdit{name: config.Name, op: kmsg.IncrementalAlterConfigOpSet, value: config.Value}
	}
	if result.layers, err = c.newTopicLayers(); err != nil {
		return result, nil, err
	}
	view := c.configView(result.layers)
	own, err := view.edited(edits, int(t.ReplicationFactor))
	if err != nil {
		return result, nil, err
	}
	if result.partitions = int(t.NumPartitions); t.NumPartitions == byDefault {
		result.partitions = defaultPartitionCount(view.inForce)
	}
	made, err := c.server.opts.Catalog.CreateTopicWith(ctx, c.topicName(t.Topic), catalog.TopicSpec{Partitions: result.partitions},
		catalog.Creation{Policies: own, Chosen: view.differs(own), Check: check})
	if result.layers[len(result.layers)-1] = own; !check {
		result.id = made.ID
	}
	return result, map[string]any{"partitions": result.partitions, "replicationFactor": t.ReplicationFactor, "configs": showEdits(edits)}, err
}
