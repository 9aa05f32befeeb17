package kafka

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/base/formats"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/base/wire/kafkabatch"
	"geminga/internal/topics/schema"
	"geminga/internal/topics/sequence"
	"geminga/internal/topics/topic"
)

// maxExplained limits the errors of one reply that have a message.
const maxExplained = 256

var errUnacknowledged = errors.New("a batch with acks=0 has failed")

// produceCodes are for the errors that have none. Any other is NOT_LEADER_OR_FOLLOWER, which all clients retry.
var produceCodes = []coding{
	{topic.ErrInDoubt, kerr.NotEnoughReplicasAfterAppend},
	{sequence.ErrOutOfOrder, kerr.OutOfOrderSequenceNumber},
	{sequence.ErrOldEpoch, kerr.InvalidProducerEpoch},
	{kafkabatch.ErrCorrupt, kerr.CorruptMessage},
	{kafkabatch.ErrInvalid, kerr.InvalidRecord},
	{kafkabatch.ErrMagic, kerr.InvalidRecord},
	{kafkabatch.ErrCodec, kerr.UnsupportedCompressionType},
	{kafkabatch.ErrTimestamp, kerr.InvalidTimestamp},
	{kafkabatch.ErrTooLarge, kerr.MessageTooLarge},
	{topic.ErrBatchTooLarge, kerr.MessageTooLarge},
	{topic.ErrKeyless, kerr.InvalidRecord},
	{schema.ErrIncompatible, kerr.InvalidRecord},
	{topic.ErrBacklogHold, kerr.KafkaStorageError},
	{bookiewire.ErrFull, kerr.KafkaStorageError},
	{topic.ErrBacklogExceeded, kerr.PolicyViolation},
	{topic.ErrTopicBusy, kerr.PolicyViolation},
	{topic.ErrProducerFenced, kerr.PolicyViolation},
	{topic.ErrTerminated, kerr.PolicyViolation},
	{topic.ErrEncryptionRequired, kerr.PolicyViolation},
	{formats.ErrNotYet, kerr.PolicyViolation},
}

func produceCode(err error) int16 { return codeOf(err, kerr.NotLeaderForPartition, produceCodes...) }

// produceRetriable leaves out CORRUPT_MESSAGE, whose batch would be no better the next time.
func produceRetriable(err error) bool {
	code := kerr.TypedErrorForCode(produceCode(err))
	return code.Retriable && code != kerr.CorruptMessage
}

// produceReply gathers the outcomes of a request's batches. Each starts as
// REQUEST_TIMED_OUT, which stands if the reply's time comes first.
type produceReply struct {
	kmsg.ProduceResponse
	conn    *conn
	slot    *replySlot // Nil for acks=0.
	request uint64
	parts   []producePart

	// Nothing that this guards, the response included, changes once sent is set.
	mu       sync.Mutex
	owed     int // Outcomes, and the end of the handler.
	failures int
	sent     bool
	timer    *time.Timer
}

func (c *conn) newProduceReply(r request, req *kmsg.ProduceRequest, parts int) *produceReply {
	reply := &produceReply{conn: c, request: c.producing.requests, parts: make([]producePart, parts), owed: parts + 1}
	reply.Version, reply.Topics = r.version, make([]kmsg.ProduceResponseTopic, len(req.Topics))
	results, next := make([]kmsg.ProduceResponseTopicPartition, parts), 0
	for i, asked := range req.Topics {
		reply.Topics[i] = kmsg.ProduceResponseTopic{Topic: asked.Topic, TopicID: asked.TopicID, Partitions: results[next:][:len(asked.Partitions)]}
		for _, partition := range asked.Partitions {
			result := &results[next]
			result.Default()
			result.Partition, result.ErrorCode, result.BaseOffset = partition.Partition, kerr.RequestTimedOut.Code, -1
			reply.parts[next].reply, reply.parts[next].result = reply, result
			next++
		}
	}
	if req.Acks != 0 {
		reply.slot = c.replies.reserve(r)
	}
	return reply
}

// Stored implements topic.BatchSender.
func (part *producePart) Stored(offset, logStart int64, err error) {
	c := part.reply.conn
	part.buffer.Release(part.credit)
	c.producing.sending.Release(part.credit)
	part.settle(offset, logStart, err)
	if part.lane.inFlight.Add(-1) == 0 || err != nil {
		c.producing.raise()
	}
}

// refuse settles a batch that never reached its topic.
func (part *producePart) refuse(err error) {
	if part.refused, part.records = true, nil; part.lane != nil {
		part.lane.rest()
	}
	part.settle(0, 0, err)
}

func (part *producePart) settle(offset, logStart int64, err error) {
	reply := part.reply
	reply.mu.Lock()
	defer reply.mu.Unlock()
	if err != nil && part.lane != nil && (!reply.sent || part.claim.idempotent) {
		part.lane.fail(part.claim, reply.request, err)
	}
	if reply.sent {
		return
	}
	if result := part.result; err == nil {
		result.ErrorCode, result.BaseOffset, result.LogStartOffset = 0, offset, logStart
	} else {
		reply.record(result, err)
	}
	if reply.owed--; reply.owed == 0 {
		reply.send()
	}
}

func (reply *produceReply) record(result *kmsg.ProduceResponseTopicPartition, err error) {
	if result.ErrorCode = produceCode(err); result.ErrorCode == kerr.KafkaStorageError.Code && reply.Version < 4 {
		result.ErrorCode = kerr.NotLeaderForPartition.Code // Its client would not know to retry.
	}
	if reply.failures++; reply.failures <= maxExplained {
		result.ErrorMessage = messageOf(err)
	}
}

// handled is called when no batch is left with the handler. The reply then goes by the deadline.
func (reply *produceReply) handled(deadline time.Time, paced time.Duration) {
	reply.mu.Lock()
	defer reply.mu.Unlock()
	reply.ThrottleMillis = int32((paced + time.Millisecond - 1).Milliseconds())
	if reply.owed--; reply.owed == 0 {
		reply.send()
	}
	if reply.sent || reply.slot == nil {
		return
	}
	reply.timer = time.AfterFunc(time.Until(deadline), func() {
		reply.mu.Lock()
		defer reply.mu.Unlock()
		if !reply.sent {
			reply.send()
		}
	})
}

// send needs mu.
func (reply *produceReply) send() {
	if reply.sent = true; reply.timer != nil {
		reply.timer.Stop()
	}
	if reply.slot != nil {
		reply.slot.finish(reply)
	} else if c := reply.conn; reply.failures > 0 && c.ctx.Err() == nil {
		// Nothing else tells the client to ask for metadata again. Closing TLS may take a moment.
		c.cancel(errUnacknowledged)
		go c.close(errUnacknowledged)
	}
}

// AppendTo is called as the reply goes out, off any topic's loop.
func (reply *produceReply) AppendTo(dst []byte) []byte {
	for i := 0; i < len(reply.parts) && reply.failures > 0; i++ {
		part := &reply.parts[i]
		if part.lane != nil && part.result.ErrorCode != 0 {
			part.lane.answered(reply.request)
		}
		if part.topic != nil && part.result.ErrorCode == kerr.NotLeaderForPartition.Code && reply.Version >= 10 {
			reply.nameLeader(part)
		}
	}
	return reply.ProduceResponse.AppendTo(dst)
}

// nameLeader spares the client a request for metadata, and its back-off.
func (reply *produceReply) nameLeader(part *producePart) {
	leader, elsewhere := reply.conn.leaderOf(*part.topic, part.result.Partition)
	if !elsewhere {
		return
	}
	part.result.CurrentLeader.LeaderID, part.result.CurrentLeader.LeaderEpoch = leader.id, leader.epoch
	if !slices.ContainsFunc(reply.Brokers, func(b kmsg.ProduceResponseBroker) bool { return b.NodeID == leader.id }) {
		reply.Brokers = append(reply.Brokers, kmsg.ProduceResponseBroker{NodeID: leader.id, Host: leader.host, Port: leader.port})
	}
}
