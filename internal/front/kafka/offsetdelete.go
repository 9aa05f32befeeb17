package kafka

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/cluster/group"
	"geminga/internal/topics/access"
	"geminga/internal/topics/catalog"
)

func (c *conn) offsetDelete(r request, req *kmsg.OffsetDeleteRequest) kmsg.Response {
	ctx, cancel := r.bounded()
	defer cancel()
	if err := c.mayUseGroup(ctx, req.Group); err != nil {
		return &kmsg.OffsetDeleteResponse{ErrorCode: coordinatorCode(err)}
	}
	resp, finder := kmsg.NewPtrOffsetDeleteResponse(), c.topicFinder(access.Consume)
	deletions, ids := map[catalog.ID]*group.TopicDeletion{}, make([]catalog.ID, len(req.Topics))
	for i, asked := range req.Topics {
		t, topicErr := finder.find(ctx, asked.Topic, [16]byte{})
		if ids[i] = t.ID; topicErr == nil && deletions[t.ID] == nil {
			deletions[t.ID] = &group.TopicDeletion{Topic: t.Topic, Partitions: map[int32]bool{}}
		}
		answer := kmsg.OffsetDeleteResponseTopic{Topic: asked.Topic}
		for _, p := range asked.Partitions {
			err := topicErr
			if err == nil {
				_, err = t.resolved(p.Partition)
			}
			if err == nil {
				deletions[t.ID].Partitions[p.Partition] = true
			}
			answer.Partitions = append(answer.Partitions, kmsg.OffsetDeleteResponseTopicPartition{Partition: p.Partition, ErrorCode: coordinatorCode(err)})
		}
		resp.Topics = append(resp.Topics, answer)
	}
	if err := c.server.opts.Broker.Groups().DeleteOffsets(ctx, c.namespace, req.Group, deletions); err != nil {
		return &kmsg.OffsetDeleteResponse{ErrorCode: coordinatorCode(err)}
	}
	for i, t := range resp.Topics {
		for j, p := range t.Partitions {
			if p.ErrorCode == 0 {
				t.Partitions[j].ErrorCode = coordinatorCode(deletions[ids[i]].Err)
			}
		}
	}
	return resp
}
