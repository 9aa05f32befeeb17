package kafka

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/topics/access"
)

// maxPagePartitions is Kafka's max.request.partition.size.limit.
const maxPagePartitions = 2000

func (c *conn) describeTopicPartitions(r request, req *kmsg.DescribeTopicPartitionsRequest) kmsg.Response {
	var from kmsg.DescribeTopicPartitionsRequestCursor
	if req.Cursor != nil {
		from = *req.Cursor
	}
	names := make([]string, len(req.Topics))
	for i, t := range req.Topics {
		names[i] = t.Topic
	}
	slices.Sort(names)
	names = slices.Compact(names)
	start, named := slices.BinarySearch(names, from.Topic)
	valid := req.Cursor == nil || from.Partition >= 0 && (named || len(names) == 0)
	limit := min(max(req.ResponsePartitionLimit, 1), maxPagePartitions)

	return c.withinCredit(r, func() (int64, func() kmsg.Response) {
		var topics []listedTopic
		switch {
		case !valid:
			for _, kafkaName := range names {
				topics = append(topics, listedTopic{asked: topicRef{name: kafkaName}, err: kerr.InvalidRequest})
			}
		case len(names) == 0:
			all, listed := c.allTopics(access.Lookup)
			if !listed {
				return 0, func() kmsg.Response { return nil }
			}
			topics = slices.DeleteFunc(all, func(t listedTopic) bool { return t.asked.name < from.Topic })
		default:
			// Each topic takes some of the page, so those beyond these are for a later one.
			var asked []topicRef
			for _, kafkaName := range names[start:min(len(names), start+int(limit)+1)] {
				asked = append(asked, topicRef{name: kafkaName})
			}
			topics = c.namedTopics(r, asked, false)
		}
		var next *kmsg.DescribeTopicPartitionsResponseNextCursor
		if valid {
			topics, next = pageOf(topics, from, limit)
		}
		return listingCost(topics), func() kmsg.Response { return c.describePage(r, topics, next) }
	})
}

// pageOf cuts sorted topics to a number of partitions. One that has none counts as one.
func pageOf(topics []listedTopic, from kmsg.DescribeTopicPartitionsRequestCursor, room int32) ([]listedTopic, *kmsg.DescribeTopicPartitionsResponseNextCursor) {
	for i := range topics {
		t := &topics[i]
		if room == 0 {
			return slices.Clone(topics[:i]), &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: t.asked.name}
		}
		if t.asked.name == from.Topic {
			t.first = min(from.Partition, t.end)
		}
		if t.end-t.first > room {
			t.end = t.first + room
			return slices.Clone(topics[:i+1]), &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: t.asked.name, Partition: t.end}
		}
		room -= max(t.end-t.first, 1)
	}
	return topics, nil
}

func (c *conn) describePage(r request, topics []listedTopic, next *kmsg.DescribeTopicPartitionsResponseNextCursor) kmsg.Response {
	resp, leaders := kmsg.NewPtrDescribeTopicPartitionsResponse(), c.leadersOf(r.ctx, topics)
	for i := range topics {
		t, out := &topics[i], kmsg.NewDescribeTopicPartitionsResponseTopic()
		out.ErrorCode, out.Topic, out.TopicID = codeOf(t.err, kerr.LeaderNotAvailable), new(t.asked.name), t.asked.id
		if t.err == nil {
			out.AuthorizedOperations = c.topicOperations(t.Name.Local)
		}
		for index := t.first; index < t.end; index++ {
			l := leaders.next(t)
			out.Partitions = append(out.Partitions, kmsg.DescribeTopicPartitionsResponseTopicPartition{
				ErrorCode: l.code(), Partition: index, LeaderID: l.id, LeaderEpoch: l.epoch, Replicas: l.replicas, ISR: l.replicas,
				// These two may be null, but Java's client fails on that.
				EligibleLeaderReplicas: []int32{}, LastKnownELR: []int32{},
			})
		}
		resp.Topics = append(resp.Topics, out)
	}
	resp.NextCursor = next
	return resp
}
