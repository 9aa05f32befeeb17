package agent

import (
	"context"
	"fmt"
	"math/bits"

	"geminga/internal/base/wire/pulsarbatch"
	"geminga/internal/base/wire/pulsarwire"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
)

const (
	// maxPermits is how far ahead of its client a partition may send.
	maxPermits = 100
	// openFactor covers an entry's plain bytes, and the JSON that is made of them.
	openFactor = 3
)

// Next waits for a message. wanted is how many the client could take now, for which
// partitions get permits. Passed must be called before Next is called again.
func (s *Consumer) Next(ctx context.Context, wanted int) (Received, error) {
	for ctx.Err() == nil {
		if m, ok := s.takeReady(); ok {
			return m, nil
		}
		s.Passed()
		if a, ok := s.takeArrival(); ok {
			if err := s.open(ctx, a); err != nil {
				return Received{}, err
			}
			continue
		}
		s.grant(ctx, min(wanted, maxPermits))
		select {
		case <-s.changed:
		case <-ctx.Done():
		}
	}
	return Received{}, context.Cause(ctx)
}

// Passed says that the last message is no longer in memory.
func (s *Consumer) Passed() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.ready) > 0 {
		return
	}
	if s.ready, s.busy = nil, false; s.chunks.bytes() == 0 {
		s.working.Release()
	}
}

func (s *Consumer) takeReady() (Received, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.ready) == 0 || s.ready[0].inlet.epoch != s.epoch {
		s.ready = nil
		return Received{}, false
	}
	m := s.ready[0]
	if s.ready = s.ready[1:]; m.inlet.resumes() {
		m.inlet.resume = placeAfter(m.ID)
	}
	return m, true
}

func (s *Consumer) takeArrival() (a arrival, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.queue) == 0 {
		return a, false
	}
	a, s.queue[0], s.queue, s.busy = s.queue[0], arrival{}, s.queue[1:], true
	return a, true
}

// grant brings each partition that has used half of its permits up to target.
func (s *Consumer) grant(ctx context.Context, target int) {
	flows := map[*link]int{}
	s.mu.Lock()
	for _, in := range s.inlets {
		if in.link != nil && in.permits <= target/2 {
			flows[in.link], in.permits = target-in.permits, target
		}
	}
	s.mu.Unlock()
	for l, permits := range flows {
		l.conn.send(ctx, &pb.BaseCommand{Type: pb.BaseCommand_FLOW.Enum(), Flow: &pb.CommandFlow{ConsumerId: &l.id, MessagePermits: new(uint32(permits))}})
	}
}

// open makes an entry's messages ready. One that cannot be read fails the consumer,
// since to pass over it would lose it (P8).
func (s *Consumer) open(ctx context.Context, a arrival) error {
	defer a.held.Release()
	in, id := a.inlet, entryID(a.cmd.GetMessageId())
	unreadable := func(cause error) error {
		return fmt.Errorf("the entry %s cannot be read; skip it to go on: %w", id, cause)
	}
	var outline pulsarwire.Metadata
	checked, _, err := pulsarwire.OpenBody(a.body)
	if err == nil {
		err = outline.Scan(checked)
	}
	if err != nil {
		return unreadable(err)
	}
	s.mu.Lock()
	if a.link == in.link {
		in.permits -= permitsFor(outline.Messages, a.cmd.GetAckSet())
	}
	stale, resume := a.epoch != in.epoch, in.resume
	s.mu.Unlock()
	if stale {
		return nil
	}
	metadata, payload, err := pulsarbatch.Split(checked)
	if err != nil {
		return unreadable(err)
	}
	if err := s.reserve(ctx, metadata, len(checked)); err != nil {
		return err
	}
	whole := Received{
		Ref:         Ref{ID{ID: id, Partition: in.partition, BatchIndex: -1}, in},
		PublishTime: int64(metadata.GetPublishTime()), Redeliveries: a.cmd.GetRedeliveryCount(), SchemaVersion: metadata.GetSchemaVersion(),
	}
	if s.opts.Reader && in.resumes() { // It knows its place, and the owner learns when it is at the end.
		cmd := ackCommand(a.link.id, whole.ID.entries())
		cmd.Ack.AckType = pb.CommandAck_Cumulative.Enum()
		a.link.conn.send(ctx, cmd)
	}
	if outline.Chunks > 1 {
		var complete bool
		if payload, whole.ID.EarlierChunks, complete, err = s.chunks.add(in, id, metadata, payload); err != nil {
			return unreadable(err)
		} else if !complete {
			return nil
		}
		metadata.NumChunksFromMsg = nil
	}
	first := int32(0)
	if s.opts.Reader && resume != nil && resume.ID == id {
		first = resume.index
	}
	messages, err := unpack(whole, metadata, payload, func(index int32) bool { return index >= first && isLeft(a.cmd.GetAckSet(), index) })
	if err != nil {
		return unreadable(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ready, s.epoch = messages, a.epoch
	return nil
}

// reserve takes memory for an entry that is to be opened. It first lets go of all
// that it has, since consumers that each held some and waited for more would wait for ever.
func (s *Consumer) reserve(ctx context.Context, metadata *pb.MessageMetadata, size int) (err error) {
	plain := max(int64(size), int64(metadata.GetTotalChunkMsgSize()), int64(metadata.GetUncompressedSize()))
	s.working.Release()
	s.working, err = s.client.opened.Take(ctx, s.chunks.bytes()+openFactor*plain+2*entryCost*int64(metadata.GetNumMessagesInBatch()))
	return err
}

// permitsFor is what an owner charges for an entry.
func permitsFor(messages int32, left []int64) (permits int) {
	if len(left) == 0 {
		return int(messages)
	}
	for _, word := range left {
		permits += bits.OnesCount64(uint64(word))
	}
	return max(permits, 1)
}

// isLeft reports whether a message of a batch is yet to be acknowledged.
func isLeft(left []int64, index int32) bool {
	return len(left) == 0 || int(index/64) < len(left) && left[index/64]>>(index%64)&1 == 1
}

// unpack returns those of an entry's messages that are wanted, each as a copy of whole.
func unpack(whole Received, metadata *pb.MessageMetadata, payload []byte, wanted func(index int32) bool) (messages []Received, err error) {
	if metadata.GetCompression() != pb.CompressionType_NONE {
		defer packing.Enter().Unlock()
	}
	encrypted := len(metadata.GetEncryptionKeys()) > 0
	if metadata.NumMessagesInBatch == nil || encrypted {
		if encrypted {
			whole.Encrypted = metadata
		} else {
			payload, err = pulsarbatch.Plain(metadata, payload)
		}
		if whole.Message = messageOf(metadata, metadata.PartitionKey, payload); wanted(0) {
			messages = append(messages, whole)
		}
		return messages, err
	}
	whole.ID.BatchSize = metadata.GetNumMessagesInBatch()
	err = pulsarbatch.Each(metadata, payload, func(m pulsarbatch.Message) {
		if whole.ID.BatchIndex++; wanted(whole.ID.BatchIndex) && !m.Metadata.GetCompactedOut() {
			whole.Message = messageOf(m.Metadata, m.Metadata.PartitionKey, m.Payload)
			messages = append(messages, whole)
		}
	})
	return messages, err
}

// description is what the metadata of an entry and that of a batch's message share.
type description interface {
	GetNullValue() bool
	GetNullPartitionKey() bool
	GetPartitionKeyB64Encoded() bool
	GetOrderingKey() []byte
	GetProperties() []*pb.KeyValue
	GetEventTime() uint64
}

func messageOf(d description, key *string, payload []byte) Message {
	if d.GetNullPartitionKey() {
		key = nil
	}
	return Message{
		Payload: payload, Null: d.GetNullValue(), Key: key, KeyIsBase64: d.GetPartitionKeyB64Encoded(),
		OrderingKey: d.GetOrderingKey(), Properties: d.GetProperties(), EventTime: int64(d.GetEventTime()),
	}
}
