package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/cluster/group/membership"
	"geminga/internal/topics/access"
)

// consumerMemberType marks a member that follows the consumer protocol.
const consumerMemberType = 1

func (c *conn) consumerGroupDescribe(r request, req *kmsg.ConsumerGroupDescribeRequest) kmsg.Response {
	ctx, cancel := r.bounded()
	defer cancel()
	resp, describer := kmsg.NewPtrConsumerGroupDescribeResponse(), groupDescriber{judge: c.groupJudge()}
	for _, id := range req.Groups {
		out := kmsg.NewConsumerGroupDescribeResponseGroup()
		d, err := describer.describeConsumers(ctx, id)
		out.Group, out.ErrorCode, out.ErrorMessage = id, coordinatorCode(err), messageOf(err)
		out.State, out.Epoch, out.AssignmentEpoch, out.AssignorName = d.State, d.Epoch, d.Epoch, d.Protocol
		if err == nil && req.IncludeAuthorizedOperations {
			out.AuthorizedOperations = groupOperations
		}
		for _, m := range d.Roll {
			out.Members = append(out.Members, kmsg.ConsumerGroupDescribeResponseGroupMember{
				MemberID: m.Member, InstanceID: nullIfEmpty(m.Instance), RackID: nullIfEmpty(m.Rack), MemberEpoch: m.Epoch,
				ClientID: m.Client.ID, ClientHost: m.Client.Host, MemberType: consumerMemberType,
				SubscribedTopics: m.Subscription.Names, SubscribedTopicRegex: nullIfEmpty(m.Subscription.Regex),
				Assignment:       kmsg.Assignment{TopicPartitions: namedPartitions(m.Assigned, d.Topics)},
				TargetAssignment: kmsg.Assignment{TopicPartitions: namedPartitions(m.Target, d.Topics)},
			})
		}
		resp.Groups = append(resp.Groups, out)
	}
	return resp
}

func (d *groupDescriber) describeConsumers(ctx context.Context, id string) (none membership.Description, _ error) {
	described, err := d.describe(ctx, id)
	if err != nil {
		return none, err
	}
	if described.Type != membership.TypeConsumer {
		// At this code clients turn to DescribeGroups.
		return none, refusal{kerr.GroupIDNotFound, "the group follows the classic protocol; use DescribeGroups"}
	}
	for _, t := range described.Topics {
		if d.judge.conn.hidesTopic(t.Name) {
			return none, refusal{kerr.TopicAuthorizationFailed, "the group reads a topic that this role may not describe"}
		}
	}
	return described, nil
}

func (c *conn) hidesTopic(kafkaName string) bool {
	return c.judgeTopic(kafkaName, access.Lookup) != nil
}

// namedPartitions leaves out those of topics that nobody subscribes to any more.
func namedPartitions(partitions []membership.Partition, topics map[membership.TopicID]membership.Topic) (named []kmsg.AssignmentTopicPartition) {
	for id, indexes := range membership.ByTopic(partitions) {
		if t, known := topics[id]; known {
			named = append(named, kmsg.AssignmentTopicPartition{TopicID: id, Topic: t.Name, Partitions: indexes})
		}
	}
	return named
}
