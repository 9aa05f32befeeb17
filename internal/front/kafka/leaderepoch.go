package kafka

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/topics/access"
)

// offsetForLeaderEpoch is how a client finds out whether a new leader has cut records that it
// had read. None ever does (P2), so no answer may lie below where a client can be.
func (c *conn) offsetForLeaderEpoch(r request, req *kmsg.OffsetForLeaderEpochRequest) kmsg.Response {
	ctx, cancel := r.bounded()
	defer cancel()
	work := partitionWork{conn: c, ctx: ctx, finder: c.topicFinder(access.Lookup), code: readCode}
	resp := kmsg.NewPtrOffsetForLeaderEpochResponse()
	for _, asked := range req.Topics {
		t, topicErr := work.find(asked.Topic)
		answers := make([]kmsg.OffsetForLeaderEpochResponseTopicPartition, len(asked.Partitions))
		for i, one := range asked.Partitions {
			answer := &answers[i]
			answer.Partition, answer.LeaderEpoch, answer.EndOffset = one.Partition, -1, -1
			work.add(t, topicErr, one.Partition, one.CurrentLeaderEpoch, &answer.ErrorCode, func(p ledPartition) error {
				if one.LeaderEpoch < 0 {
					return nil
				}
				if one.LeaderEpoch > p.epoch { // A later owner may have a longer log.
					if err := p.Vouch(ctx); err != nil {
						return notServed(err)
					}
				}
				end, err := p.EpochEnd(one.LeaderEpoch)
				if err == nil {
					answer.LeaderEpoch, answer.EndOffset = min(one.LeaderEpoch, p.epoch), end
				}
				return err
			})
		}
		resp.Topics = append(resp.Topics, kmsg.OffsetForLeaderEpochResponseTopic{Topic: asked.Topic, Partitions: answers})
	}
	work.run()
	return resp
}
