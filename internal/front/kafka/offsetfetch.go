package kafka

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/cluster/group"
	"geminga/internal/topics/access"
	"geminga/internal/topics/catalog"
)

// notCommitted is the answer for a partition on which a group has no offset.
var notCommitted = group.Offset{Next: -1, LeaderEpoch: -1}

// offsetFetch answers once for a group or a partition that is named twice, so that no
// reply is larger than what is stored and what was asked.
func (c *conn) offsetFetch(r request, req *kmsg.OffsetFetchRequest) kmsg.Response {
	ctx, cancel := r.bounded()
	defer cancel()
	const firstBatched = 8
	resp, judge, finder := kmsg.NewPtrOffsetFetchResponse(), c.groupJudge(), c.topicFinder(access.Consume)
	groups, seen := req.Groups, map[string]bool{}
	if r.version < firstBatched {
		groups = []kmsg.OffsetFetchRequestGroup{onlyGroupOf(req)}
	}
	for _, asked := range groups {
		if seen[asked.Group] {
			continue
		}
		seen[asked.Group] = true
		answer, err := kmsg.OffsetFetchResponseGroup{Group: asked.Group}, judge.mayUse(ctx, asked.Group)
		switch {
		case err != nil:
		case asked.Topics == nil:
			answer.Topics, err = c.allOffsets(ctx, &finder, asked)
		default:
			answer.Topics, err = c.namedOffsets(ctx, &finder, asked)
		}
		answer.ErrorCode = coordinatorCode(err)
		resp.Groups = append(resp.Groups, answer)
	}
	if r.version < firstBatched {
		answerOnlyGroup(r, req, resp)
	}
	return resp
}

func onlyGroupOf(req *kmsg.OffsetFetchRequest) kmsg.OffsetFetchRequestGroup {
	only := kmsg.OffsetFetchRequestGroup{Group: req.Group, MemberEpoch: -1}
	if req.Topics != nil {
		only.Topics = make([]kmsg.OffsetFetchRequestGroupTopic, len(req.Topics))
	}
	for i, t := range req.Topics {
		only.Topics[i].Topic, only.Topics[i].Partitions = t.Topic, t.Partitions
	}
	return only
}

func answerOnlyGroup(r request, req *kmsg.OffsetFetchRequest, resp *kmsg.OffsetFetchResponse) {
	const firstWithGroupError = 2
	only := resp.Groups[0]
	if resp.ErrorCode = only.ErrorCode; only.ErrorCode != 0 && r.version < firstWithGroupError {
		for _, t := range req.Topics {
			answer := kmsg.OffsetFetchResponseGroupTopic{Topic: t.Topic}
			for _, p := range t.Partitions {
				answer.Partitions = append(answer.Partitions, fetchedOffset(p, notCommitted, only.ErrorCode))
			}
			only.Topics = append(only.Topics, answer)
		}
	}
	for _, t := range only.Topics {
		answer := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			answer.Partitions = append(answer.Partitions, kmsg.OffsetFetchResponseTopicPartition(p))
		}
		resp.Topics = append(resp.Topics, answer)
	}
}

func fetchedOffset(partition int32, o group.Offset, code int16) kmsg.OffsetFetchResponseGroupTopicPartition {
	return kmsg.OffsetFetchResponseGroupTopicPartition{Partition: partition, Offset: o.Next, LeaderEpoch: o.LeaderEpoch, Metadata: new(o.Metadata), ErrorCode: code}
}

// allOffsets leaves out topics that are deleted, or that the caller may not read.
func (c *conn) allOffsets(ctx context.Context, finder *topicFinder, asked kmsg.OffsetFetchRequestGroup) (topics []kmsg.OffsetFetchResponseGroupTopic, _ error) {
	stored, err := c.server.opts.Broker.Groups().Fetch(ctx, c.namespace, asked.Group, asked.MemberID, asked.MemberEpoch, nil)
	for id, offsets := range stored {
		t, err := finder.find(ctx, "", id)
		if err != nil {
			continue
		}
		answer := kmsg.OffsetFetchResponseGroupTopic{Topic: t.Name.Local, TopicID: id}
		for _, partition := range slices.Sorted(maps.Keys(offsets)) {
			answer.Partitions = append(answer.Partitions, fetchedOffset(partition, offsets[partition], 0))
		}
		topics = append(topics, answer)
	}
	slices.SortFunc(topics, func(a, b kmsg.OffsetFetchResponseGroupTopic) int { return cmp.Compare(a.Topic, b.Topic) })
	return topics, err
}

// namedOffsets fails if it cannot tell which topic a name stands for. A client that
// heard of no offset would start afresh.
func (c *conn) namedOffsets(ctx context.Context, finder *topicFinder, asked kmsg.OffsetFetchRequestGroup) ([]kmsg.OffsetFetchResponseGroupTopic, error) {
	ids, codes, wanted := make([]catalog.ID, len(asked.Topics)), make([]int16, len(asked.Topics)), map[catalog.ID]bool{}
	for i, named := range asked.Topics {
		switch t, err := finder.find(ctx, named.Topic, named.TopicID); {
		case err == nil:
			ids[i], wanted[t.ID] = t.ID, true
		case errors.Is(err, kerr.NotLeaderForPartition):
			return nil, errCatalogAway
		case !errors.Is(err, kerr.UnknownTopicOrPartition) && !errors.Is(err, kerr.InvalidTopicException):
			codes[i] = coordinatorCode(err)
		}
	}
	stored, err := c.server.opts.Broker.Groups().Fetch(ctx, c.namespace, asked.Group, asked.MemberID, asked.MemberEpoch, wanted)
	if err != nil {
		return nil, err
	}
	type place struct {
		topic     catalog.ID
		partition int32
	}
	topics, answered := make([]kmsg.OffsetFetchResponseGroupTopic, len(asked.Topics)), map[place]bool{}
	for i, named := range asked.Topics {
		topics[i].Topic, topics[i].TopicID = named.Topic, named.TopicID
		for _, partition := range named.Partitions {
			o, found := stored[ids[i]][partition]
			switch at := (place{ids[i], partition}); {
			case !found:
				o = notCommitted
			case answered[at]:
				continue
			default:
				answered[at] = true
			}
			topics[i].Partitions = append(topics[i].Partitions, fetchedOffset(partition, o, codes[i]))
		}
	}
	return topics, nil
}
