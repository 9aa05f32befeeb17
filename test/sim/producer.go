package sim

import (
	"context"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/test/history"
)

const maxPending = 24

// producer never gives a message up: after a reconnection, it sends again all
// that have no receipt.
type producer struct {
	client
	epoch    uint64
	sequence uint64
	pending  []outgoing
	// settled is the last phase in which it sent an entry and got all its receipts.
	settled atomic.Int64
	sentIn  int64
}

type outgoing struct {
	sequence uint64
	highest  *uint64 // As Java gives it for a batch, and Go does not.
	sends    []*history.Send
	body     []byte
}

func (p *producer) attachment(ctx context.Context) error {
	p.epoch++
	p.link.send(&pb.BaseCommand{Type: pb.BaseCommand_PRODUCER.Enum(), Producer: &pb.CommandProducer{
		RequestId: p.nextRequest(), ProducerId: new(uint64(1)), Topic: &p.partition, ProducerName: &p.name, Epoch: &p.epoch,
	}}, nil)
	if _, err := p.link.expect(ctx, pb.BaseCommand_PRODUCER_SUCCESS); err != nil {
		return err
	}
	for _, out := range p.pending {
		p.transmit(out)
	}
	tick := time.NewTimer(time.Nanosecond)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case f, open := <-p.link.frames:
			if !open {
				return io.ErrUnexpectedEOF
			}
			if err := p.handle(f); err != nil {
				return err
			}
		case <-tick.C:
			switch phase := p.cluster.phase.Load(); {
			case isStorm(phase) && oneIn(p.rng, 200):
				return io.EOF
			case isStorm(phase):
				for range min(1+p.rng.IntN(p.cluster.plan.burst), maxPending-len(p.pending)) {
					p.produce(phase)
				}
				tick.Reset(upTo(p.rng, p.cluster.plan.pace))
			case p.sentIn != phase:
				p.produce(phase)
				fallthrough
			default:
				tick.Reset(time.Second)
			}
		}
	}
}

func (p *producer) produce(phase int64) {
	out, key := outgoing{sequence: p.sequence}, fmt.Sprint("key", p.rng.IntN(6))
	var payloads [][]byte
	for range pick(p.rng, 1, 1, 1, 2, 5) {
		send := p.cluster.history.Send(p.partition, p.name, key, p.rng.IntN(pick(p.rng, 40, 40, 400, 3000)))
		out.sends, payloads = append(out.sends, send), append(payloads, send.Payload())
	}
	metadata := &pb.MessageMetadata{ProducerName: &p.name, SequenceId: &out.sequence, PublishTime: new(uint64(time.Now().UnixMilli())), PartitionKey: &key}
	if len(payloads) > 1 && oneIn(p.rng, 2) {
		out.highest = new(out.sequence + uint64(len(payloads)) - 1)
		metadata.HighestSequenceId = out.highest
	}
	if len(payloads) == 1 && p.topic.delays && oneIn(p.rng, 3) {
		metadata.DeliverAtTime = new(time.Now().Add(upTo(p.rng, 12*time.Second)).UnixMilli())
		out.sends[0].Delay()
	}
	out.body = encodeBody(metadata, payloads)
	p.pending, p.sequence, p.sentIn = append(p.pending, out), p.sequence+uint64(len(payloads)), phase
	p.transmit(out)
}

func (p *producer) transmit(out outgoing) {
	for _, send := range out.sends {
		send.Transmitting()
	}
	p.link.send(&pb.BaseCommand{Type: pb.BaseCommand_SEND.Enum(), Send: &pb.CommandSend{
		ProducerId: new(uint64(1)), SequenceId: &out.sequence, HighestSequenceId: out.highest, NumMessages: new(int32(len(out.sends))),
	}}, out.body)
}

func (p *producer) handle(f frame) error {
	switch {
	case f.CloseProducer != nil:
		p.assigned = f.CloseProducer.GetAssignedBrokerServiceUrl()
		return errDetached
	case f.SendError != nil:
		return refusal{f.SendError.GetError(), f.SendError.GetMessage()}
	case f.SendReceipt == nil:
		return nil
	case len(p.pending) == 0 || f.SendReceipt.GetSequenceId() != p.pending[0].sequence:
		p.cluster.history.Violate(history.Reordered, "%s: %s got a receipt out of turn, for sequence id %d", p.partition, p.name, f.SendReceipt.GetSequenceId())
		return io.EOF
	}
	id := idOf(f.SendReceipt.GetMessageId())
	if id.Ledger >= 0 {
		p.cluster.witness.checkShown(p.topic, id)
	}
	for i, send := range p.pending[0].sends {
		id.Batch = int32(i)
		send.Confirmed(id)
	}
	if p.pending = p.pending[1:]; len(p.pending) == 0 {
		p.settled.Store(p.sentIn)
	}
	return nil
}

func idOf(id *pb.MessageIdData) history.ID {
	return history.ID{Ledger: int64(id.GetLedgerId()), Entry: int64(id.GetEntryId())}
}
