package kafka

import (
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/cluster/group"
	"geminga/internal/cluster/group/membership"
)

func (c *conn) consumerGroupHeartbeat(r request, req *kmsg.ConsumerGroupHeartbeatRequest) kmsg.Response {
	resp := kmsg.NewPtrConsumerGroupHeartbeatResponse()
	reply, err := c.beatAsConsumer(r, req)
	if err != nil {
		resp.ErrorCode, resp.ErrorMessage = coordinatorCode(err), messageOf(err)
		return resp
	}
	resp.ErrorCode, resp.ErrorMessage, resp.MemberID = int16(reply.Code), nullIfEmpty(reply.Message), nullIfEmpty(reply.Member)
	resp.MemberEpoch, resp.HeartbeatIntervalMillis = reply.Epoch, int32(reply.Interval.Milliseconds())
	if reply.Assignment != nil {
		resp.Assignment = &kmsg.ConsumerGroupHeartbeatResponseAssignment{}
		for id, indexes := range membership.ByTopic(reply.Assignment) {
			resp.Assignment.Topics = append(resp.Assignment.Topics, kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic{TopicID: id, Partitions: indexes})
		}
	}
	return resp
}

// beatAsConsumer resolves the member's subscription here, with the caller's rights
// and off the coordinator's loop. So each heartbeat brings the group news of its topics.
func (c *conn) beatAsConsumer(r request, req *kmsg.ConsumerGroupHeartbeatRequest) (none membership.ConsumerReply, err error) {
	ctx, cancel := r.bounded()
	defer cancel()
	if err := c.mayUseGroup(ctx, req.Group); err != nil {
		return none, err
	}
	if r.version >= 1 && req.MemberID == "" {
		return none, refusal{kerr.InvalidRequest, "from version 1 on, a member makes up its own id and always sends it"}
	}
	beat := c.consumerRequest(r, req)
	if refused := beat.Check(); refused.Code != membership.OK {
		return refused, nil
	}
	var known membership.Resolved
	if beat.Epoch > 0 {
		known, err = readGroup(ctx, c, req.Group, func(g *membership.Group) membership.Resolved { return g.Subscription(req.MemberID) })
		if err != nil && !errors.Is(err, group.ErrNotFound) {
			return none, err
		}
	}
	if !beat.NamesSent {
		beat.Subscription.Names = known.Names
	}
	if !beat.RegexSent {
		beat.Subscription.Regex = known.Regex
	}
	grows := false
	if beat.Epoch >= 0 {
		if beat.Topics, err = c.resolveSubscription(ctx, beat.Subscription, known.Subscription); err != nil {
			return none, err
		}
		grows = beat.Epoch == membership.EpochJoin || membership.Resolved{Subscription: beat.Subscription, Topics: beat.Topics}.Bytes() > known.Bytes()
	}
	return askGroup(c, r, req.Group, grows, func(now time.Time, g *membership.Group, reply func(membership.ConsumerReply)) {
		g.ConsumerHeartbeat(now, beat, reply)
	})
}

func (c *conn) consumerRequest(r request, req *kmsg.ConsumerGroupHeartbeatRequest) membership.ConsumerRequest {
	beat := membership.ConsumerRequest{
		Identity: memberIdentity(req.MemberID, req.InstanceID), Client: c.groupClient(r), Role: c.caller().Role,
		Epoch: req.MemberEpoch, Rack: req.RackID, Assignor: req.ServerAssignor,
		NamesSent: req.SubscribedTopicNames != nil, RegexSent: req.SubscribedTopicRegex != nil,
		Subscription: membership.Subscription{
			Names: slices.Clone(slices.Compact(slices.Sorted(slices.Values(req.SubscribedTopicNames)))),
			Regex: emptyIfNull(req.SubscribedTopicRegex),
		},
	}
	if req.RebalanceTimeoutMillis >= 0 {
		beat.RebalanceTimeout = new(time.Duration(req.RebalanceTimeoutMillis) * time.Millisecond)
	}
	if req.Topics != nil {
		beat.Owned = []membership.Partition{}
	}
	for _, t := range req.Topics {
		for _, index := range t.Partitions {
			beat.Owned = append(beat.Owned, membership.Partition{Topic: t.TopicID, Index: index})
		}
	}
	return beat
}
