package kafka

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/base/wire/kafkabatch"
	"geminga/internal/front/admission"
	"geminga/internal/topics/access"
	"geminga/internal/topics/sequence"
	"geminga/internal/topics/throttle"
	"geminga/internal/topics/topic"
)

// A Produce's handler returns once each of its batches is with its topic or refused, and
// the reply follows when they are durable. So a connection's batches reach a partition in
// their order, and what has to wait, for a load, a rate or memory, stops the connection
// being read, as in Kafka. The waits of one request overlap.

const (
	// maxProduceWait limits how long one request keeps its connection from being read.
	maxProduceWait = time.Minute
	// maxAttaching limits the producers that one request is attaching at a time.
	maxAttaching = 256
	// maxUnanswered limits the topics and partitions in a connection's owed replies, unless they are one request's.
	maxUnanswered = 1 << 14
	// pacedPatience is how long a request that waits for a rate keeps memory that others want.
	pacedPatience = 250 * time.Millisecond
)

var (
	errProduceTimeout = refusal{kerr.RequestTimedOut, "the request's time ran out before the batch was taken, so it is not stored; send it again"}
	errNamedTwice     = refusal{kerr.InvalidRequest, "the request names the partition twice; send one batch for each"}
)

func produceAPIs() []api {
	return []api{on(0, 13, (*conn).produce), on(0, 5, (*conn).initProducerID), on(0, 0, (*conn).describeProducers)}
}

// produceRun is what the connection's goroutine knows of the request that it is handling.
type produceRun struct {
	*conn
	request
	reply    *produceReply
	arrived  time.Time
	deadline time.Time
	finder   topicFinder
	// unpacking is how many more bytes the request's batches may decompress to.
	unpacking int

	// waits is nil until something has to wait. Few requests need the timer.
	waits     context.Context
	endWaits  context.CancelFunc
	attached  chan attachResult
	attaching int
	// pacedSince is when a rate first held a batch back, and paced how long that has gone on.
	pacedSince time.Time
	paced      time.Duration
}

// producePart is one partition's batch.
type producePart struct {
	topic.Batch
	reply  *produceReply
	result *kmsg.ProduceResponseTopicPartition
	topic  *kafkaTopic  // Nil if it was not found.
	lane   *produceLane // Nil if it was refused before it had one.
	claim  batchClaim
	credit int64
	buffer *admission.Credit // The part of the publish buffer that credit is from.

	// These belong to the connection's goroutine.
	records            []byte
	attaching, refused bool
}

// batchClaim is what a batch's header says, before any check.
type batchClaim struct {
	checksum   uint32
	place      sequence.Batch
	idempotent bool
}

func claimOf(records []byte) (claim batchClaim) {
	if len(records) >= kafkabatch.HeaderSize && !kafkabatch.IsLegacy(records) {
		claim.checksum = kafkabatch.Batch(records).Checksum()
		claim.place, claim.idempotent = sequence.Of(records)
	}
	return claim
}

func (c *conn) produce(r request, req *kmsg.ProduceRequest) kmsg.Response {
	c.producing.count(c.server.opts.Limits)
	parts := 0
	for i := range req.Topics {
		parts += len(req.Topics[i].Partitions)
	}
	if r.own != nil {
		c.producing.severalBatches = parts > 1
	}
	if c.awaitRoomForReply(len(req.Topics)+parts) != nil {
		return nil // The connection is ending.
	}
	timeout := time.Duration(req.TimeoutMillis) * time.Millisecond
	if timeout <= 0 || req.Acks == 0 {
		timeout = maxProduceWait // Kafka's clients expect these to be served, and nobody awaits an answer in time.
	}
	now := time.Now()
	run := produceRun{
		conn: c, request: r, reply: c.newProduceReply(r, req, parts), arrived: now, deadline: now.Add(min(timeout, maxProduceWait)),
		finder: c.topicFinder(access.Produce), unpacking: unpackingAllowance,
	}
	if waiting := run.start(req); len(waiting) > 0 {
		run.await(waiting)
	}
	if run.waits != nil {
		run.endWaits()
	}
	run.reply.handled(now.Add(timeout), run.paced)
	return nil
}

func (c *conn) awaitRoomForReply(elements int) error {
	p := &c.producing
	if p.unanswered += elements; p.unanswered <= maxUnanswered {
		return nil
	}
	p.unanswered = elements
	c.flushProduced()
	if c.in.stepAside(); c.in.held != nil {
		return c.replies.awaitAllHolding(c.in.held)
	}
	return c.replies.awaitBelow(c.ctx, 1)
}

// patience returns the context of the request's waits.
func (run *produceRun) patience() context.Context {
	if run.waits == nil {
		run.waits, run.endWaits = context.WithDeadlineCause(run.request.ctx, run.deadline, errProduceTimeout)
	}
	return run.waits
}

// start takes each batch as far as it goes with no wait, and returns those that are left.
func (run *produceRun) start(req *kmsg.ProduceRequest) (waiting []*producePart) {
	parts := run.reply.parts
	for i := range req.Topics {
		asked := &req.Topics[i]
		found, findErr := run.findProduced(asked, req.Acks)
		for j, partition := range asked.Partitions {
			part := &parts[j]
			part.topic, part.records, part.claim = found, partition.Records, claimOf(partition.Records)
			err := findErr
			if err == nil {
				_, err = found.resolved(partition.Partition)
			}
			if err = run.joinLane(part, laneKey{asked.Topic, asked.TopicID, partition.Partition}, err); err != nil {
				part.refuse(err)
			} else if !run.advance(part) {
				waiting = append(waiting, part)
			}
		}
		parts = parts[len(asked.Partitions):]
	}
	return waiting
}

func (run *produceRun) findProduced(asked *kmsg.ProduceRequestTopic, acks int16) (*kafkaTopic, error) {
	if acks < -1 || acks > 1 {
		return nil, refusal{kerr.InvalidRequiredAcks, fmt.Sprintf("acks is %d; use 0, 1 or -1", acks)}
	}
	if found, err := run.finder.shared(asked.Topic, asked.TopicID); err == nil {
		return found, nil
	}
	run.flushProduced()
	run.in.stepAside()
	found, err := run.finder.find(run.patience(), asked.Topic, asked.TopicID)
	if err != nil {
		return nil, err
	}
	return &found, nil
}

// advance reports whether a batch is now with its topic, or refused. If not, a token in
// wake or a result in attached says when to try again.
func (run *produceRun) advance(part *producePart) bool {
	lane := part.lane
	// In this order, a batch that has failed is seen by one or the other.
	settled, overtaking := lane.inFlight.Load() == 0, lane.overtakes(part.claim, run.arrived)
	switch {
	case part.attaching:
		return false
	case overtaking && !part.claim.idempotent:
		part.refuse(topic.ErrOvertaking)
		return true
	}
	to := lane.attachment.Load()
	if !to.serves(part) {
		// What was sent before must have its outcome, or this could overtake a failure.
		if settled && run.attaching < maxAttaching {
			run.startAttach(part)
		}
		return false
	}
	paced := to.pass.Limited()
	if paced && !to.pass.Ready(throttle.Cost{Bytes: int64(len(part.records))}) {
		if run.pacedSince.IsZero() {
			run.pacedSince = time.Now()
		}
		return false
	}
	part.Overtaking = overtaking
	err := run.admitBatch(part)
	if err == nil && paced {
		to.pass.Spend(throttle.Cost{Messages: int64(part.Entry.Messages()), Bytes: int64(len(part.Entry.Body()))})
	}
	if to.pass.Rest(); err != nil {
		part.refuse(err)
	} else {
		run.gather(part, to.producer)
	}
	return true
}

// await returns once no batch is left waiting, and no attach is under way.
func (run *produceRun) await(waiting []*producePart) {
	ctx, check := run.patience(), time.NewTicker(pacedPatience)
	defer check.Stop()
	for len(waiting) > 0 && ctx.Err() == nil {
		if run.flushProduced(); run.attaching > 0 {
			run.in.stepAside()
		}
		select {
		case result := <-run.attached:
			for run.endAttach(result); len(run.attached) > 0; {
				run.endAttach(<-run.attached)
			}
		case <-run.producing.wake:
		case <-ctx.Done():
		case <-check.C:
			if run.inOthersWay() {
				run.endWaits()
			}
		}
		left := waiting[:0]
		for _, part := range waiting {
			if !part.refused && !run.advance(part) {
				left = append(left, part)
			}
		}
		waiting = left
	}
	for run.flushProduced(); run.attaching > 0; {
		run.endAttach(<-run.attached)
	}
	for _, part := range waiting {
		if !part.refused {
			part.refuse(errProduceTimeout)
		}
	}
	if !run.pacedSince.IsZero() {
		run.paced = time.Since(run.pacedSince)
	}
}

// inOthersWay reports whether the request has had a large frame's memory for too long (P7).
func (run *produceRun) inOthersWay() bool {
	return run.in.held != nil && run.in.held.Wanted() &&
		(!run.pacedSince.IsZero() || time.Since(run.arrived) >= admission.Grace)
}
