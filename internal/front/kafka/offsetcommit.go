package kafka

import (
	"cmp"
	"errors"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/cluster/group"
	"geminga/internal/topics/access"
	"geminga/internal/topics/catalog"
)

func (c *conn) offsetCommit(r request, req *kmsg.OffsetCommitRequest) kmsg.Response {
	ctx, cancel := r.bounded()
	defer cancel()
	resp, finder := kmsg.NewPtrOffsetCommitResponse(), c.topicFinder(access.Consume)
	refused := c.mayUseGroup(ctx, req.Group)
	var commits []*group.TopicCommit
	byID := map[catalog.ID]*group.TopicCommit{}
	commitOf := make([]*group.TopicCommit, len(req.Topics))
	for i, asked := range req.Topics {
		t, topicErr := kafkaTopic{}, refused
		if topicErr == nil {
			t, topicErr = finder.find(ctx, asked.Topic, asked.TopicID)
		}
		answer := kmsg.OffsetCommitResponseTopic{Topic: asked.Topic, TopicID: asked.TopicID}
		for _, p := range asked.Partitions {
			o, err := group.Offset{}, topicErr
			if err == nil {
				o, err = offsetIn(t, p)
			}
			if err == nil {
				if byID[t.ID] == nil {
					byID[t.ID] = &group.TopicCommit{Topic: t.Topic, Offsets: map[int32]group.Offset{}}
					commits = append(commits, byID[t.ID])
				}
				commitOf[i] = byID[t.ID]
				commitOf[i].Offsets[p.Partition] = o
			}
			answer.Partitions = append(answer.Partitions, kmsg.OffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: coordinatorCode(err)})
		}
		resp.Topics = append(resp.Topics, answer)
	}
	if len(commits) == 0 {
		return resp
	}
	by := group.Committer{Member: req.MemberID, Instance: req.InstanceID, Generation: req.Generation, Version: r.version}
	err := c.server.opts.Broker.Groups().Commit(ctx, c.namespace, req.Group, by, commits)
	if errors.Is(err, group.ErrFull) {
		err = kerr.InvalidCommitOffsetSize
	}
	for i, commit := range commitOf {
		for j, p := range resp.Topics[i].Partitions {
			if p.ErrorCode == 0 {
				resp.Topics[i].Partitions[j].ErrorCode = coordinatorCode(cmp.Or(err, commit.Err))
			}
		}
	}
	return resp
}

func offsetIn(t kafkaTopic, p kmsg.OffsetCommitRequestTopicPartition) (group.Offset, error) {
	o := group.Offset{Next: p.Offset, LeaderEpoch: p.LeaderEpoch}
	if _, err := t.resolved(p.Partition); err != nil || p.Metadata == nil {
		return o, err
	}
	if len(*p.Metadata) > group.MaxMetadataBytes {
		return o, kerr.OffsetMetadataTooLarge
	}
	o.Metadata = strings.Clone(*p.Metadata)
	return o, nil
}
