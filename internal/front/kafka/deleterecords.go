package kafka

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/base/formats"
	"geminga/internal/topics/access"
	"geminga/internal/topics/topic"
)

// deleteAllRecords stands for the high watermark.
const deleteAllRecords = -1

// deleteRecords needs what truncation does, since it takes from every subscription and group.
func (c *conn) deleteRecords(r request, req *kmsg.DeleteRecordsRequest) kmsg.Response {
	ctx, cancel := r.bounded()
	defer cancel()
	work := partitionWork{conn: c, ctx: ctx, finder: c.topicFinder(access.TenantAdmin), code: deleteRecordsCode}
	resp := kmsg.NewPtrDeleteRecordsResponse()
	for _, asked := range req.Topics {
		t, topicErr := work.find(asked.Topic)
		answers := make([]kmsg.DeleteRecordsResponseTopicPartition, len(asked.Partitions))
		for i, one := range asked.Partitions {
			answer := &answers[i]
			answer.Partition, answer.LowWatermark = one.Partition, -1
			work.add(t, topicErr, one.Partition, noLeader, &answer.ErrorCode, func(p ledPartition) error {
				if one.Offset < deleteAllRecords {
					return topic.ErrOutOfRange
				}
				start, err := p.DeleteBelow(ctx, one.Offset)
				if err == nil {
					answer.LowWatermark = start
				}
				return err
			})
		}
		resp.Topics = append(resp.Topics, kmsg.DeleteRecordsResponseTopic{Topic: asked.Topic, Partitions: answers})
	}
	work.run()
	return resp
}

func deleteRecordsCode(err error) int16 {
	switch {
	case errors.Is(err, topic.ErrCompactOnly), errors.Is(err, formats.ErrNotYet):
		return kerr.PolicyViolation.Code
	case errors.Is(err, errTimeout):
		return kerr.RequestTimedOut.Code // It may still happen.
	}
	return readCode(err)
}
