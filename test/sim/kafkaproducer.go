package sim

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/test/history"
)

// maxInFlight is as many batches as Kafka remembers of a producer.
const maxInFlight = 5

// kafkaProducer never gives a batch up. What it wrote to a
// connection that it has left may still arrive, after the repeats.
type kafkaProducer struct {
	kafkaClient
	index int32
	// identity is nil until it has asked, and negative if it is not idempotent.
	identity *kmsg.InitProducerIDResponse
	sequence int32
	pending  []kafkaBatch
	// settled is the last phase in which it sent a batch and had all acknowledged.
	settled atomic.Int64
	sentIn  int64
}

type kafkaBatch struct {
	sends []*history.Send
	bytes []byte
}

func (p *kafkaProducer) step() (rest time.Duration, _ error) {
	if p.identity == nil {
		return 0, p.identify()
	}
	rest = time.Second
	if phase := p.cluster.phase.Load(); isStorm(phase) {
		for range min(1+p.rng.IntN(p.cluster.plan.burst), maxPending-len(p.pending)) {
			p.produce(phase)
		}
		rest = upTo(p.rng, p.cluster.plan.pace)
	} else if p.sentIn != phase {
		p.produce(phase)
	}
	if len(p.pending) == 0 {
		return rest, nil
	}
	if err := p.flush(); err != nil {
		p.doubtLeader(p.index)
		return 0, err
	}
	p.settled.Store(p.sentIn)
	return rest, nil
}

func (p *kafkaProducer) idempotent() bool { return p.identity.ProducerID >= 0 }

func (p *kafkaProducer) identify() error {
	l, err := p.anyBroker()
	if err != nil {
		return err
	}
	resp, err := (&kmsg.InitProducerIDRequest{Version: 4, ProducerID: -1, ProducerEpoch: -1}).RequestWith(p.ctx, l)
	if err != nil {
		return err
	}
	if err = p.judge("InitProducerId", resp.ErrorCode); err == nil {
		p.identity = resp
	}
	return err
}

func (p *kafkaProducer) produce(phase int64) {
	var out kafkaBatch
	key, now, count := fmt.Sprint("key", p.rng.IntN(6)), time.Now().UnixMilli(), pick[int32](p.rng, 1, 1, 1, 2, 5)
	batch := kmsg.RecordBatch{
		PartitionLeaderEpoch: -1, Magic: 2, LastOffsetDelta: count - 1, FirstTimestamp: now, MaxTimestamp: now,
		ProducerID: p.identity.ProducerID, ProducerEpoch: p.identity.ProducerEpoch, FirstSequence: p.sequence, NumRecords: count,
	}
	if !p.idempotent() {
		batch.FirstSequence = -1
	}
	for i := range count {
		send := p.cluster.history.Send(p.partitionName(p.index), p.name, key, p.rng.IntN(pick(p.rng, 40, 40, 400, 3000)))
		send.ThroughKafka(p.idempotent())
		record := kmsg.Record{OffsetDelta: i, Key: []byte(key), Value: send.Payload()}
		record.Length = int32(len(record.AppendTo(nil)) - 1) // A length of 0 takes one byte.
		out.sends, batch.Records = append(out.sends, send), record.AppendTo(batch.Records)
	}
	const lengthEnd, checksumEnd = 12, 21
	out.bytes = batch.AppendTo(nil)
	binary.BigEndian.PutUint32(out.bytes[lengthEnd-4:], uint32(len(out.bytes)-lengthEnd))
	binary.BigEndian.PutUint32(out.bytes[checksumEnd-4:], crc32.Checksum(out.bytes[checksumEnd:], crc32.MakeTable(crc32.Castagnoli)))
	p.pending, p.sequence, p.sentIn = append(p.pending, out), p.sequence+count, phase
}

func (p *kafkaProducer) request(b kafkaBatch) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Version: 9, Acks: -1, TimeoutMillis: 10_000, Topics: []kmsg.ProduceRequestTopic{{
		Topic: p.topic.kafkaName(), Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: p.index, Records: b.bytes}},
	}}}
}

// flush sends until nothing is pending. After a refusal it hears the other
// answers out, and leaves all from the refused batch on for the next try.
func (p *kafkaProducer) flush() error {
	l, _, err := p.leader(p.index)
	if err != nil {
		return err
	}
	batches, sent, window := p.pending, 0, maxInFlight
	if !p.idempotent() {
		window = 1 // Nothing else keeps its order.
	}
	var refused error
	for answered := 0; answered < sent || refused == nil && sent < len(batches); answered++ {
		for ; refused == nil && sent < min(len(batches), answered+window); sent++ {
			for _, send := range batches[sent].sends {
				send.Transmitting()
			}
			if err := l.send(p.request(batches[sent])); err != nil {
				return err
			}
		}
		if p.stormy() && oneIn(p.rng, 20) {
			l.close() // So repeats follow what is stored, with or without a fault between.
		}
		resp, err := l.receive(p.request(batches[answered]))
		if err != nil {
			return err
		}
		if err := p.hear(batches[answered], resp.(*kmsg.ProduceResponse).Topics[0].Partitions[0], refused == nil); err != nil || refused != nil {
			refused = cmp.Or(refused, err)
			continue
		}
		p.pending = p.pending[1:]
	}
	return refused
}

// hear takes an answer. next says that every earlier batch is acknowledged.
func (p *kafkaProducer) hear(b kafkaBatch, answer kmsg.ProduceResponseTopicPartition, next bool) error {
	gap := []error{kerr.OutOfOrderSequenceNumber, kerr.UnknownProducerID}
	err := p.judge("Produce", answer.ErrorCode, gap...)
	if next && isAny(err, gap...) {
		p.cluster.history.Violate(history.Lost, "%s: all before %s is acknowledged, and it got %v", p.partitionName(p.index), b.sends[0], errors.Unwrap(err))
	}
	if err == nil {
		for i, send := range b.sends {
			send.ConfirmedAt(answer.BaseOffset + int64(i))
		}
	}
	return err
}
