package sim

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/test/history"
)

// These are short, so that storms outlast them. A join is answered within requestTimeout.
const (
	sessionMillis   = 6000
	rebalanceMillis = 8000
)

// stayInGeneration takes a step of the classic protocol, with eager rebalances.
func (c *kafkaConsumer) stayInGeneration(l *kafkaLink) error {
	var err error
	if c.generation == 0 {
		err = c.join(l)
	} else {
		err = c.heartbeat(l)
	}
	if isAny(err, memberErrors...) {
		c.generation = 0
		c.assign(nil)
	}
	if errors.Is(err, kerr.UnknownMemberID) {
		c.id = ""
	}
	return err
}

func (c *kafkaConsumer) heartbeat(l *kafkaLink) error {
	if c.stormy() && oneIn(c.rng, 40) {
		return kerr.RebalanceInProgress // It joins again for reasons of its own.
	}
	resp, err := (&kmsg.HeartbeatRequest{Version: 4, Group: c.group, Generation: c.generation, MemberID: c.id}).RequestWith(c.ctx, l)
	if err != nil {
		return err
	}
	return c.judge("Heartbeat", resp.ErrorCode, memberErrors...)
}

func (c *kafkaConsumer) join(l *kafkaLink) error {
	subscription := kmsg.ConsumerMemberMetadata{Topics: []string{c.topic.kafkaName()}}
	joined, err := (&kmsg.JoinGroupRequest{
		Version: 7, Group: c.group, MemberID: c.id, SessionTimeoutMillis: sessionMillis, RebalanceTimeoutMillis: rebalanceMillis,
		ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "dealt", Metadata: subscription.AppendTo(nil)}},
	}).RequestWith(c.ctx, l)
	if err != nil {
		return err
	}
	if err = c.judge("JoinGroup", joined.ErrorCode, memberErrors...); err == nil || errors.Is(err, kerr.MemberIDRequired) {
		c.id = joined.MemberID
	}
	if err != nil {
		return err
	}
	synced, err := (&kmsg.SyncGroupRequest{
		Version: 5, Group: c.group, Generation: joined.Generation, MemberID: c.id,
		ProtocolType: joined.ProtocolType, Protocol: joined.Protocol, GroupAssignment: c.deal(joined.Members),
	}).RequestWith(c.ctx, l)
	if err != nil {
		return err
	}
	if err := c.judge("SyncGroup", synced.ErrorCode, memberErrors...); err != nil {
		return err
	}
	var share kmsg.ConsumerMemberAssignment
	if err := share.ReadFrom(synced.MemberAssignment); err != nil || len(share.Topics) != 1 {
		c.cluster.history.Violate(history.Altered, "group %s gave %s the assignment %q", c.group, c.name, synced.MemberAssignment)
		return kerr.RebalanceInProgress
	}
	c.generation = joined.Generation
	c.assign(share.Topics[0].Partitions)
	return nil
}

// deal gives the partitions out at random, so that they change hands. Only a leader is told the members.
func (c *kafkaConsumer) deal(members []kmsg.JoinGroupResponseMember) (dealt []kmsg.SyncGroupRequestGroupAssignment) {
	if len(members) == 0 {
		return nil
	}
	shares := make([][]int32, len(members))
	for index := range c.topic.partitionNames() {
		i := c.rng.IntN(len(members))
		shares[i] = append(shares[i], int32(index))
	}
	for i, m := range members {
		share := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: c.topic.kafkaName(), Partitions: shares[i]}}}
		dealt = append(dealt, kmsg.SyncGroupRequestGroupAssignment{MemberID: m.MemberID, MemberAssignment: share.AppendTo(nil)})
	}
	return dealt
}

// reconcile takes a step of the protocol of KIP-848. The next one reports what it has let go.
func (c *kafkaConsumer) reconcile(l *kafkaLink) error {
	if c.id == "" {
		c.id = fmt.Sprint(c.name, "-", c.rng.Uint32())
	}
	req := kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: c.group, MemberID: c.id, MemberEpoch: c.generation, RebalanceTimeoutMillis: rebalanceMillis,
		SubscribedTopicNames: []string{c.topic.kafkaName()}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
	if len(c.owned) > 0 {
		req.Topics = append(req.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: c.topicID, Partitions: slices.Sorted(maps.Keys(c.owned))})
	}
	if c.generation > 0 && c.stormy() && oneIn(c.rng, 40) {
		req.MemberEpoch, c.generation = -1, 0 // It leaves, and comes back.
		c.assign(nil)
	}
	resp, err := req.RequestWith(c.ctx, l)
	if err != nil {
		return err
	}
	if err = c.judge("ConsumerGroupHeartbeat", resp.ErrorCode, memberErrors...); isAny(err, memberErrors...) {
		c.generation = 0
		c.assign(nil)
	}
	if err != nil || req.MemberEpoch < 0 {
		return err
	}
	if c.generation = resp.MemberEpoch; resp.Assignment != nil {
		var indexes []int32
		for _, t := range resp.Assignment.Topics {
			c.topicID, indexes = t.TopicID, append(indexes, t.Partitions...)
		}
		c.assign(indexes)
	}
	return nil
}
