package sim

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/test/history"
)

// kafkaPosition is where a client is in a partition.
type kafkaPosition struct {
	index int32
	// offset is negative if the client has to start at the log's beginning.
	offset int64
	// epoch is the leader epoch of the record before it, or negative.
	epoch int32
	// checkedIn is the last leader epoch whose leader has vouched for the position.
	checkedIn int32
}

// follow reads a partition with long polls, outside any group.
func (c *kafkaClient) follow(index int32) {
	at := &kafkaPosition{index: index, epoch: -1}
	c.repeat(func() (time.Duration, error) {
		if c.stormy() && oneIn(c.rng, 60) { // What it has read must still be there, unless it is trimmed.
			at.offset, at.epoch = max(0, at.offset-c.rng.Int64N(20)), -1
		}
		_, err := c.fetch(at, 5*time.Second)
		return 0, err
	})
}

// fetch reads on, as a stock client does: it asks each new leader whether the log
// has been cut short, and starts again if its offset is out of range.
func (c *kafkaClient) fetch(at *kafkaPosition, wait time.Duration) (records []history.Record, err error) {
	defer func() {
		if err != nil {
			c.doubtLeader(at.index)
		}
	}()
	l, epoch, err := c.leader(at.index)
	switch {
	case err != nil:
	case at.offset < 0:
		err = c.findStart(l, epoch, at)
	case at.epoch >= 0 && at.checkedIn != epoch:
		err = c.checkPosition(l, epoch, at)
	}
	if err != nil {
		return nil, err
	}
	req, part := kmsg.NewFetchRequest(), kmsg.NewFetchRequestTopicPartition()
	part.Partition, part.CurrentLeaderEpoch, part.FetchOffset, part.PartitionMaxBytes = at.index, epoch, at.offset, pick[int32](c.rng, 1, 4<<10, 1<<20, 1<<20)
	req.Version, req.MinBytes, req.MaxWaitMillis = 12, 1, int32(wait.Milliseconds())
	req.Topics = []kmsg.FetchRequestTopic{{Topic: c.topic.kafkaName(), Partitions: []kmsg.FetchRequestTopicPartition{part}}}
	resp, err := req.RequestWith(c.ctx, l)
	if err != nil {
		return nil, err
	}
	if err := c.judge("Fetch", resp.ErrorCode); err != nil {
		return nil, err
	}
	return c.take(at, &resp.Topics[0].Partitions[0])
}

func (c *kafkaClient) take(at *kafkaPosition, answer *kmsg.FetchResponseTopicPartition) ([]history.Record, error) {
	h, name := c.cluster.history, c.partitionName(at.index)
	if err := c.judge("Fetch", answer.ErrorCode, kerr.OffsetOutOfRange); err != nil {
		if errors.Is(err, kerr.OffsetOutOfRange) {
			h.OutOfRange(name, at.offset)
			at.offset, at.epoch = -1, -1
		}
		return nil, err
	}
	parsed, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: at.offset}, answer, kgo.DefaultDecompressor(), nil)
	if parsed.Err != nil {
		h.Violate(history.Altered, "%s: a fetch from offset %d: %v", name, at.offset, parsed.Err)
		return nil, parsed.Err
	}
	f := history.Fetch{From: at.offset, LogStart: answer.LogStartOffset, HighWatermark: answer.HighWatermark}
	for _, r := range parsed.Records {
		f.Records, at.epoch = append(f.Records, history.Record{Offset: r.Offset, Epoch: r.LeaderEpoch, Key: r.Key, Value: r.Value}), r.LeaderEpoch
	}
	h.Fetched(name, f)
	at.offset = next
	c.sawEpoch(at.index, at.epoch)
	return f.Records, nil
}

func (c *kafkaClient) findStart(l *kafkaLink, epoch int32, at *kafkaPosition) error {
	const earliest = -2
	req := kmsg.ListOffsetsRequest{Version: 7, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{{
		Topic: c.topic.kafkaName(), Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Partition: at.index, CurrentLeaderEpoch: epoch, Timestamp: earliest}},
	}}}
	resp, err := req.RequestWith(c.ctx, l)
	if err != nil {
		return err
	}
	answer := resp.Topics[0].Partitions[0]
	if err = c.judge("ListOffsets", answer.ErrorCode); err == nil {
		at.offset = answer.Offset
		c.cluster.log.Debug("client starts again", "client", c.name, "partition", c.partitionName(at.index), "offset", at.offset)
		c.cluster.history.Fetched(c.partitionName(at.index), history.Fetch{From: at.offset, LogStart: at.offset, HighWatermark: at.offset})
	}
	return err
}

// checkPosition wants no answer that would make a stock client go back, or fail.
func (c *kafkaClient) checkPosition(l *kafkaLink, epoch int32, at *kafkaPosition) error {
	req := kmsg.OffsetForLeaderEpochRequest{Version: 4, ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{
		Topic: c.topic.kafkaName(), Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{Partition: at.index, CurrentLeaderEpoch: epoch, LeaderEpoch: at.epoch}},
	}}}
	resp, err := req.RequestWith(c.ctx, l)
	if err != nil {
		return err
	}
	answer := resp.Topics[0].Partitions[0]
	if err := c.judge("OffsetForLeaderEpoch", answer.ErrorCode); err != nil {
		return err
	}
	if at.checkedIn = epoch; answer.LeaderEpoch < 0 || answer.EndOffset < at.offset {
		c.cluster.history.Violate(history.Lost, "%s: %s has read to offset %d in epoch %d, and is told that epoch %d ended at %d",
			c.partitionName(at.index), c.name, at.offset, at.epoch, answer.LeaderEpoch, answer.EndOffset)
	}
	return nil
}
