package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/topics/access"
)

// maxDescribedProducers limits a reply, but for one partition's.
const maxDescribedProducers = 100_000

var errTooManyProducers = refusal{kerr.PolicyViolation, "the reply has too many producers; ask about fewer partitions"}

func (c *conn) describeProducers(r request, req *kmsg.DescribeProducersRequest) kmsg.Response {
	ctx, cancel := r.bounded()
	defer cancel()
	resp, finder, described := kmsg.NewPtrDescribeProducersResponse(), c.topicFinder(access.Consume), 0
	for _, asked := range req.Topics {
		t, findErr := finder.find(ctx, asked.Topic, [16]byte{})
		for i := 0; i < len(asked.Partitions) && findErr == nil; i++ {
			_, _, _ = c.warm(t, asked.Partitions[i]) // The loads overlap, and each error comes again below.
		}
		answer := kmsg.DescribeProducersResponseTopic{Topic: asked.Topic}
		for _, index := range asked.Partitions {
			result, err := kmsg.DescribeProducersResponseTopicPartition{Partition: index}, findErr
			if err == nil && described >= maxDescribedProducers {
				err = errTooManyProducers
			} else if err == nil {
				result.ActiveProducers, err = c.activeProducers(ctx, t, index)
			}
			if result.ErrorCode = codeOf(err, kerr.NotLeaderForPartition); len(answer.Partitions) < maxExplained && len(resp.Topics) < maxExplained {
				result.ErrorMessage = messageOf(err)
			}
			answer.Partitions, described = append(answer.Partitions, result), described+len(result.ActiveProducers)
		}
		resp.Topics = append(resp.Topics, answer)
	}
	return resp
}

func (c *conn) activeProducers(ctx context.Context, t kafkaTopic, index int32) ([]kmsg.DescribeProducersResponseTopicPartitionActiveProducer, error) {
	led, err := c.partition(ctx, t, index)
	if err != nil {
		return nil, err
	}
	known, err := led.IdempotentProducers()
	active := make([]kmsg.DescribeProducersResponseTopicPartitionActiveProducer, len(known))
	for i, last := range known {
		active[i] = kmsg.DescribeProducersResponseTopicPartitionActiveProducer{
			ProducerID: last.Producer, ProducerEpoch: int32(last.Epoch), LastSequence: last.Last, LastTimestamp: last.Time,
			CoordinatorEpoch: -1, CurrentTxnStartOffset: -1,
		}
	}
	return active, err
}
